"""`votary demo --traffic`: the examples' held-out rows as live traffic, with an experiment and a recovery.

A row always goes under the same id, so however often it is replayed, an experiment counts it once.
"""

import csv
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import count, cycle
from pathlib import Path

from ensembles.definition.yaml_file import read_definition
from ensembles.errors import VotaryError
from votary.client import Client
from votary.demo import recovery
from votary.demo.examples import EXAMPLES

# An experiment blocks other changes, so it runs on a copy of an example. That example's forest is as accurate
# as the other members but underconfident, so a vote that favours it has poor probabilities.
SOURCE, TRIAL = "digits", "digits-trial"
CONTROL = {"kind": "vote", "weights": {"linear": 1, "network": 1, "forest": 8}}
ARMS = {"stacked": {"combiner": {"kind": "stack"}}}
STEP_SECONDS, STEP_ROWS, STEPS_PER_REPORT = 0.25, 6, 12

Row = dict[str, str]
Say = Callable[[str], None]


def replay(url: str, token: str, folder: Path, names: Sequence[str], say: Say) -> None:
    """Send these examples' rows until the server stops. `say` gets each line for the user."""
    with Client(url, token) as client:
        streams = {name: _stream(client, name, _read(folder, name)) for name in names}
        if SOURCE in names:
            streams[TRIAL] = _trial(client, url, folder, say)
        if recovery.SOURCE in names:
            rows = _read(folder, recovery.SOURCE)
            streams[recovery.NAME] = recovery.recovery(client, url, folder, rows, say)
        while True:
            began = time.monotonic()
            for name, stream in streams.items():
                try:
                    next(stream, None)
                except VotaryError as error:
                    if error.code == "unreachable":
                        return
                    say(f"No more traffic for {name}: {error}")
            time.sleep(max(0, began + STEP_SECONDS - time.monotonic()))


def _read(folder: Path, name: str) -> list[Row]:
    target = next(example.target for example in EXAMPLES if example.name == name)
    with (folder / name / "test.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    return [row | {"id": f"row-{number}", "label": row[target]} for number, row in enumerate(rows)]


def _send(client: Client, name: str, rows: list[Row]) -> None:
    client.predict(name, rows, id_column="id")
    labels = [{"id": row["id"], "label": row["label"]} for row in rows]
    client.feedback(name, labels)


def _stream(client: Client, name: str, rows: list[Row]) -> Iterator[None]:
    """Send one row at each step, for ever."""
    for row in cycle(rows):
        _send(client, name, [row])
        yield


def _trial(client: Client, url: str, folder: Path, say: Say) -> Iterator[None]:
    """Start the experiment, then send a few rows at each step, reporting until there is a winner."""
    name = _start(client, folder)
    say(f"Experiment {name} on {TRIAL}: does a stack beat a vote that leans on the forest?")
    say(f"Watch it at {url}/console/#/{TRIAL}/experiments")
    rows, winner = _read(folder, SOURCE), None
    for step, start in enumerate(range(0, len(rows), STEP_ROWS), 1):
        _send(client, TRIAL, rows[start : start + STEP_ROWS])
        if not winner and (step % STEPS_PER_REPORT == 0 or start + STEP_ROWS >= len(rows)):
            report = client.report(TRIAL, name)
            say(report.summary)
            if report.status != "running":
                return
            if winner := report.winner:
                say(f"To do so: votary experiment promote {TRIAL} {name} {winner} --url {url}")
        yield


def _start(client: Client, folder: Path) -> str:
    """Reset the copy, whatever an earlier demo left of it, start an experiment, and return its name."""
    earlier = []
    try:
        earlier = [each.name for each in client.experiments(TRIAL).experiments]
    except VotaryError as error:
        if error.code != "unknown_ensemble":
            raise
    if earlier:
        client.stop_experiment(TRIAL, earlier[0])
    client.apply(TRIAL, read_definition(folder / f"{SOURCE}.yaml").to_json() | {"combiner": CONTROL})
    name = next(name for number in count(1) if (name := f"stack-vs-vote-{number}") not in earlier)
    client.start_experiment(TRIAL, name, ARMS, metric="brier")
    return name
