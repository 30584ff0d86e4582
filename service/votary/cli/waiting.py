"""What the commands that start an experiment share: its estimate, and waiting for its outcome."""

from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from votary.cli.output import note, print_json, print_table, say, without_empty_columns
from votary.cli.remote import connect

if TYPE_CHECKING:
    from votary.replies import Estimate

# Exit statuses. 1 is that of any error, and 2 that of a mistake in the command line.
STOPPED, OUT_OF_TIME = 3, 4
STATUS_HELP = f"Exits with 0 if an arm is promoted, {STOPPED} if not, and {OUT_OF_TIME} at the deadline."

WaitOption = Annotated[bool, Option("--wait", help=f"Wait for the outcome. {STATUS_HELP}")]


def print_estimate(estimate: "Estimate") -> None:
    say(estimate.summary)
    rows = [
        {"arm": name, "mode": mode, **{key.replace("_", " "): count for key, count in need}}
        for name, arm in estimate.arms.items()
        for mode in ("shadow", "queue", "split", "canary")
        if (need := getattr(arm, mode))
    ]
    print_table(without_empty_columns(rows))


def wait_and_exit(
    url: str | None, ensemble: str, experiment: str, as_json: bool, timeout: float | None = None
) -> None:
    """Print the last report's summary, or the report, and exit with the status that tells the outcome."""
    with connect(url, progress=note) as client:
        report = client.wait(ensemble, experiment, timeout=timeout)
    if as_json:
        print_json(report)
    else:
        say(report.summary)
    if report.status == "running":
        note("The time to wait is up, and the experiment goes on.")
    elif not report.promoted and not any(each.action == "stop" for each in report.actions):
        note("Somebody stopped the experiment or rolled back, so no arm was promoted.")
    if report.status == "promoted" and report.promoted != "control":
        return
    late = report.status == "running" or any(action.cause == "deadline" for action in report.actions)
    raise Exit(OUT_OF_TIME if late else STOPPED)
