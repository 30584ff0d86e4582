"""`votary list`, `apply`, `swap`, `versions` and `rollback`, which all call a running server."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ensembles.errors import VotaryError
from votary.cli.output import JsonOption, note, print_json, print_table, say, without_empty_columns
from votary.cli.remote import UrlOption, connect, difference_cells, print_outcome
from votary.cli.waiting import WaitOption, wait_and_exit
from votary.cli.yaml_options import parse_yaml_option

if TYPE_CHECKING:
    from votary.replies import HistoryEntry, Outcome

Name = Annotated[str, Argument(metavar="ENSEMBLE", help="The ensemble's name.")]
Allow = Annotated[
    list[str] | None, Option(metavar="GUARD", help="Let a guard pass, such as weak_member. Repeatable.")
]
DryRun = Annotated[bool, Option("--dry-run", help="Only report what would happen.")]
IfMatch = Annotated[int | None, Option(metavar="VERSION", help="Refuse unless this version is live.")]
NoWorse = Annotated[
    str | None,
    Option(metavar="METRIC", help="Refuse if this metric is worse beyond chance, or cannot be compared."),
]
Note = Annotated[str | None, Option("--note", metavar="TEXT", help="A note to keep in the history.")]
Canary = Annotated[
    str | None,
    Option(
        metavar="METRIC",
        help="Give the version a rising share of the traffic, until this metric is shown no worse.",
    ),
]
Margin = Annotated[
    float | None,
    Option(help="How much worse the canary may be. Default: a tenth of the live version's error"),
]
Deadline = Annotated[
    str | None,
    Option(
        metavar="TIME",
        help="When to stop an undecided canary, like 3d. Default: 7d plus 4 times `label_delay`",
    ),
]

MAIN_SCORES = ("accuracy", "rmse")
SHOWN_FILES = 5


def list_ensembles(url: UrlOption = None, as_json: JsonOption = False) -> None:
    """List the ensembles that a server serves.

    Example: votary list --url http://127.0.0.1:8000
    """
    with connect(url) as client:
        listing = client.ensembles_json()
    for name, problem in listing["problems"].items():
        note(f"Problem with {name}: {problem}")
    if as_json:
        print_json(listing)
    elif listing["ensembles"]:
        print_table([_summary(ensemble) for ensemble in listing["ensembles"]])
    else:
        say("No ensemble is served. Add a definition to the models folder, or use `votary apply`.")


def apply(
    file: Annotated[Path, Argument(metavar="FILE", help="A definition or a bundle.")],
    name: Annotated[str | None, Option(help="The ensemble's name. Default: the file's name")] = None,
    allow: Allow = None,
    dry_run: DryRun = False,
    if_match: IfMatch = None,
    no_worse: NoWorse = None,
    remark: Note = None,
    canary: Canary = None,
    margin: Margin = None,
    deadline: Deadline = None,
    wait: WaitOption = False,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Upload a bundle, or a definition with its files, and make it live as a whole.

    Example: votary apply models/tumour.yaml --dry-run
    """
    trial = _canary_options(canary, margin, deadline, wait)
    with connect(url) as client:
        outcome = client.apply(
            name or file.stem,
            file,
            allow=allow or (),
            dry_run=dry_run,
            if_match=if_match,
            no_worse=no_worse,
            note=remark,
            **trial,
        )
    _finish(outcome, wait, url, as_json)


def swap(
    name: Name,
    member: Annotated[str, Argument(metavar="MEMBER", help="The member's name.")],
    file: Annotated[
        str | None,
        Argument(
            metavar="[FILE]",
            help="A saved model, a bundle or models:/NAME@ALIAS. Default: keep the member's model",
        ),
    ] = None,
    weight: Annotated[float | None, Option(help="The member's weight in the vote.")] = None,
    data: Annotated[Path | None, Option(metavar="FILE", help="New labelled rows for the ensemble.")] = None,
    target: Annotated[str | None, Option(metavar="COLUMN", help="The labels' column in --data.")] = None,
    classes: Annotated[
        str | None,
        Option(metavar="LIST", help="Names for the classes 0, 1, …, like no,yes. Or a LabelEncoder's file."),
    ] = None,
    columns: Annotated[
        str | None,
        Option(metavar="LIST", help="The column names, for a model that was trained on a bare array."),
    ] = None,
    dummies: Annotated[
        str | None, Option(metavar="LIST", help="The columns that went through pandas.get_dummies.")
    ] = None,
    before: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="A fitted transformer to apply before the model. Repeatable."),
    ] = None,
    key: Annotated[
        str | None, Option(help="The model's key or position, if the file holds a dict or a tuple.")
    ] = None,
    output: Annotated[
        str | None, Option(help="exp or expm1, for a regressor that was trained on a logarithm.")
    ] = None,
    dtype: Annotated[str | None, Option(help="float32 or float64: what the model was fed.")] = None,
    types: Annotated[
        str | None, Option(metavar="MAP", help="Column types, like 'postcode: text, at: datetime'.")
    ] = None,
    sparse: Annotated[
        str | None, Option(metavar="BOOL", help="Whether XGBoost was trained on a sparse matrix.")
    ] = None,
    rounds: Annotated[str | None, Option(help="best or all, for an early-stopped booster.")] = None,
    missing: Annotated[
        str | None, Option(help="nan or absent: how a DictVectorizer gets a missing value.")
    ] = None,
    expect: Annotated[
        Path | None,
        Option(metavar="FILE", help="Rows with your own code's answers, which the member must reproduce."),
    ] = None,
    folds: Annotated[
        list[str] | None,
        Option(metavar="PATTERN", help="In place of FILE: fold models, like 'cv/lgb*.txt'. Repeatable."),
    ] = None,
    oof: Annotated[
        Path | None, Option(metavar="FILE", help="The member's out-of-fold answers for `data`.")
    ] = None,
    fold: Annotated[str | None, Option(metavar="COLUMN", help="The folds' column in --data.")] = None,
    unset: Annotated[
        list[str] | None, Option(metavar="KEY", help="Remove a member key, such as output. Repeatable.")
    ] = None,
    allow: Allow = None,
    dry_run: DryRun = False,
    if_match: IfMatch = None,
    no_worse: NoWorse = None,
    remark: Note = None,
    canary: Canary = None,
    margin: Margin = None,
    deadline: Deadline = None,
    wait: WaitOption = False,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Replace a member, without dropping a request.

    The member keeps the keys that you do not give, except that a new model drops `expect` and `oof`.

    To add a member, give --allow new_member.

    Example: votary swap tumour forest models/tumour/spare.joblib
    """
    keys: dict[str, Any] = {"columns": columns, "dummies": dummies, "before": before or None, "key": key}
    keys |= {"output": output, "dtype": dtype, "types": types, "sparse": sparse, "rounds": rounds}
    keys |= {"missing": missing}
    keys |= {"classes": classes, "expect": expect, "folds": folds or None, "oof": oof, "fold": fold}
    if classes and "," in classes:  # otherwise it names a file
        keys["classes"] = parse_yaml_option("--classes", classes if classes[0] == "[" else f"[{classes}]")
    keys = {name: value for name, value in keys.items() if value is not None} | dict.fromkeys(unset or ())
    trial = _canary_options(canary, margin, deadline, wait)
    with connect(url) as client:
        outcome = client.swap(
            name,
            member,
            file,
            weight=weight,
            data=data,
            target=target,
            keys=keys,
            allow=allow or (),
            dry_run=dry_run,
            if_match=if_match,
            no_worse=no_worse,
            note=remark,
            **trial,
        )
    _finish(outcome, wait, url, as_json)


def versions(name: Name, url: UrlOption = None, as_json: JsonOption = False) -> None:
    """Show an ensemble's history, newest first.

    Example: votary versions tumour
    """
    with connect(url) as client:
        history = client.versions(name)
    if as_json:
        print_json(history)
    else:
        print_table(without_empty_columns([_entry(entry) for entry in history.versions]))


def rollback(
    name: Name,
    version: Annotated[
        int | None, Argument(metavar="[VERSION]", help="A kept version. Default: one step further back")
    ] = None,
    dry_run: DryRun = False,
    if_match: IfMatch = None,
    no_worse: NoWorse = None,
    remark: Note = None,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Return to an earlier version. This ends a running experiment. From a canary, it returns to control.

    Example: votary rollback tumour
    """
    with connect(url) as client:
        outcome = client.rollback(
            name, version, dry_run=dry_run, if_match=if_match, no_worse=no_worse, note=remark
        )
    print_outcome(outcome, as_json)


def _canary_options(
    canary: str | None, margin: float | None, deadline: str | None, wait: bool
) -> dict[str, Any]:
    if wait and canary is None:
        raise VotaryError("--wait waits for a canary's outcome. Add --canary METRIC, or leave it out.")
    metric = parse_yaml_option("--canary", canary) if canary and canary.startswith("{") else canary
    return {"canary": metric, "margin": margin, "deadline": deadline}


def _finish(outcome: "Outcome", wait: bool, url: str | None, as_json: bool) -> None:
    canary = outcome.canary
    waits = wait and not outcome.dry_run
    if not (canary and waits and as_json):  # The report is then the one JSON document.
        print_outcome(outcome, as_json)
    if canary and canary.estimate and not as_json:
        say(f"It is promoted once it is shown to be no worse by more than {canary.margin:.3g}.")
        say(canary.estimate.summary)
    if canary and waits:
        wait_and_exit(url, outcome.ensemble, canary.name, as_json)


def _summary(ensemble: dict[str, Any]) -> dict[str, Any]:
    return {
        "ensemble": ensemble["name"],
        "version": ensemble["version"],
        "task": ensemble["task"],
        "combiner": ensemble["combiner"]["kind"],
        "members": list(ensemble["members"]),
        **_main_score(ensemble["scores"]),
        **({"experiment": ensemble["experiment"]} if ensemble["experiment"] else {}),
    }


def _entry(entry: "HistoryEntry") -> dict[str, Any]:
    marks = {"live": entry.live, "rolled back": entry.rolled_back}
    marks["cleaned up"] = bool(entry.version) and not entry.kept
    differences = entry.comparison.differences if entry.comparison else {}
    main = next((differences[name] for name in MAIN_SCORES if name in differences), None)
    files = [f"{file.name or file.digest[:19]} ({file.type})" for file in entry.files]
    if (more := len(files) - SHOWN_FILES) > 1:
        files[SHOWN_FILES:] = [f"and {more} more"]
    return {
        "version": entry.version,
        "state": [mark for mark, holds in marks.items() if holds],
        "when (UTC)": f"{entry.at:%Y-%m-%d %H:%M:%S}",
        "route": entry.route,
        **dict.fromkeys(MAIN_SCORES),
        **_main_score(entry.scores),
        **difference_cells(main),
        "changes": " ".join(entry.changes),
        "files": files,
        "note": entry.note,
    }


def _main_score(scores: dict[str, Any] | None) -> dict[str, Any]:
    return {name: score for name, score in (scores or {}).items() if name in MAIN_SCORES}
