"""`votary compare`."""

from pathlib import Path
from typing import Annotated

import typer

from votary.cli.building import (
    DefinitionArgument,
    ImportOption,
    NoPickleOption,
    TrustOption,
    loading_of,
    showing_steps,
)
from votary.cli.output import JsonOption, note, print_json, print_table, say
from votary.cli.yaml_options import parse_yaml_option

MAX_PAIRS = 10


def compare(
    file: DefinitionArgument,
    metric: Annotated[
        str | None,
        typer.Option(
            help="For classes: accuracy (default), balanced_accuracy, auc, average_precision, log_loss, "
            "brier, precision, recall, cost (the default under `costs`) or '{cost: {no: 1, yes: 5}}'. "
            "For numbers: rmse (default), mae, mse or r2."
        ),
    ] = None,
    html: Annotated[Path | None, typer.Option(help="Also write a report with plots to this file.")] = None,
    as_json: JsonOption = False,
    imports: ImportOption = None,
    no_pickle: NoPickleOption = False,
    trust: TrustOption = None,
) -> None:
    """Cross-validate every member and combiner on `data`, and recommend one.

    Example: votary compare models/wine.yaml --metric log_loss --html report.html
    """
    from ensembles.builds.builder import Builder
    from ensembles.bundles.supply import supplying
    from ensembles.compare import comparison, display
    from ensembles.compare.page import page
    from ensembles.definition.yaml_file import read_definition

    wanted = None if metric is None else parse_yaml_option("--metric", metric)
    loading = loading_of(imports, no_pickle, trust)
    with showing_steps() as progress, supplying(loading, progress) as supply:
        builder = Builder(loading, progress=progress, prebuilt=supply)
        report = comparison.compare(*builder.prepare(read_definition(file)), wanted, progress)
    for warning in report["warnings"]:
        note(f"Warning: {warning}")
    if as_json:
        print_json(report)
    else:
        say(display.legend(report))
        for rows in (
            display.ranking(report, "members"),
            display.pairs(report)[:MAX_PAIRS],
            display.ranking(report, "strategies"),
        ):
            if rows:
                say()
                print_table([{key: cell for key, cell in row.items() if key != "line"} for row in rows])
        say()
        for name, why in report["skipped"].items():
            say(f"Not tried: {name}. {why}")
        say(report["recommendation"]["why"])
        say(report["recommendation"]["line"])
    if html:
        html.write_text(page(file.stem, report), encoding="utf-8")
        note(f"Wrote {html}.")
