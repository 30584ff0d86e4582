"""`votary train`: trains members on a labelled table, and writes their definition."""

import re
import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from ensembles.errors import VotaryError
from votary.cli.output import JsonOption, note, print_table


class Task(StrEnum):
    CLASSIFICATION = "classification"
    REGRESSION = "regression"


def train(
    table: Annotated[Path, typer.Argument(help="A CSV, Parquet or Arrow file.", metavar="TABLE")],
    target: Annotated[str, typer.Option(help="The column to predict.", metavar="COLUMN")],
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="The definition to write. [default: models/TABLE.yaml]")
    ] = None,
    stack: Annotated[bool, typer.Option("--stack", help="Also fit a meta-learner, out of fold.")] = False,
    task: Annotated[Task | None, typer.Option(help="By default, inferred from the target's values.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an earlier result.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Train diverse members on a labelled table, and write their definition.

    Example: votary train churn.csv --target Churn
    """
    from ensembles.definition.yaml_file import SUFFIXES
    from ensembles.tables import read_frame
    from ensembles.train import training
    from ensembles.train.columns import training_table

    name = re.sub(r"[^A-Za-z0-9_-]+", "-", table.name.partition(".")[0]).strip("-_")[:100] or "ensemble"
    out = out or Path("models", f"{name}.yaml")
    if out.suffix not in SUFFIXES:
        raise VotaryError(f"--out names the definition to write, so it must end in .yaml, unlike {out}.")
    for path in (out, out.with_suffix("")):
        if path.exists() and not force:
            raise VotaryError(f"{path} exists. Choose another --out, or replace it with --force.")
    rows = training_table(read_frame(table, wanted=[target]), target, task.value if task else None, note)
    members = training.train(rows, out, stack=stack, say=note)
    metric = "accuracy" if rows.classified else "rmse"
    print_table(
        [{"member": n, metric: m.score, "about": m.about} for n, m in members.items()], as_json=as_json
    )
    file, folder = shlex.quote(str(out)), shlex.quote(str(out.parent))
    note(f"Wrote {out}. Next: `votary compare {file}`, then `votary serve {folder}`.")
