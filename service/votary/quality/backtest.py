"""A backtest: chooses the outcomes that can be replayed, and compares combiners on them in a child process.

The child learns with scikit-learn, at low priority, so the worker neither imports that nor stalls.
"""

import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np

from ensembles.combiners.fit_data import sample_rows
from ensembles.combiners.panel import Roster
from ensembles.compare.backtest import FEWEST_ROWS, Backtest, backtest
from ensembles.data.table import Indices
from ensembles.ensemble import Ensemble
from ensembles.errors import VotaryError, listed
from votary.errors import ConflictError, UnavailableError
from votary.isolation.expendable import cause_of_death, child_environment, make_expendable
from votary.json_types import Json
from votary.quality.replay import WHOLE_SHARE, Replay, has_members, ran, runs_all
from votary.records.outcomes.history import History
from votary.records.outcomes.reading import Outcomes
from votary.registry import Version

MAX_CELLS = 16_000_000  # rows by members by classes. A sample of this size stands for more.

CAUSES = {
    "other_members": "a version answered them that lacked one of today's members, or had other classes",
    "other_labels": "this ensemble could never answer their labels",
    "skipped_members": "not every member ran for them, or for most of their version's rows, as under a "
    "cascade or a gate",
    "sampled": "a random sample of the rest is enough, and bounds the memory that this takes",
}

_running = threading.Lock()  # One at a time, since each holds all its rows in memory.


def run_backtest(outcomes: Outcomes, live: Version, since: float, metric: object) -> Json:
    """The report on the rows that were answered from the time `since` on."""
    settings = outcomes.settings
    if not settings.outcome_days:
        raise ConflictError(
            "A backtest needs outcomes, and VOTARY_OUTCOME_DAYS is 0. Raise that.", code="no_outcomes"
        )
    if not _running.acquire(timeout=settings.max_wait + 30):
        raise UnavailableError("Other backtests are running. Try again shortly.", code="overloaded")
    try:
        # The child is started first, so that it imports its libraries while the rows are read.
        command = [sys.executable, "-P", "-m", __name__, str(settings.build_nice)]
        pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        with subprocess.Popen(command, env=child_environment(), **pipes) as child:
            try:
                history = outcomes.read(live, since)
                job, left_out, warnings = _job(history, live, metric)
                report = _report(child, job, settings.build_timeout)
            finally:
                child.kill()
    finally:
        _running.release()
    return report | {"warnings": warnings + report["warnings"], "left_out": left_out}


def _job(history: History, live: Version, metric: object) -> tuple[Backtest, dict[str, int], list[str]]:
    """Also counts, by cause, the labelled rows that it leaves out, and gives the report's warnings."""
    ensemble = live.as_built.ensemble
    roster = _members_that_ran(history, ensemble)
    replay = Replay(ensemble, roster, [each for each in history.versions if has_members(each, roster)])
    rows, left_out, only_hard = _chosen_rows(history, replay)
    warnings = [
        f"{count:,} labelled rows are left out: {CAUSES[cause]}." for cause, count in left_out.items()
    ]
    if idle := [name for name in ensemble.names if name not in roster.names]:
        warnings.append(
            f"These members seldom or never ran, so they are left out: {listed(idle)}. A line that you paste "
            "gives its score only once you remove them from the definition."
        )
    if history.queued:
        warnings.append(
            f"{history.queued:,} rows that a label queue picked are left out, as a biased sample."
        )
    if len(rows) < FEWEST_ROWS:
        fix = (
            "Serve a vote of all the members for a while, or compare on `data`."
            if "skipped_members" in left_out
            else "Predict with ids and send their labels as feedback, or give a longer period."
        )
        raise ConflictError(
            f"A backtest needs {FEWEST_ROWS} labelled rows with every member's output, and this period has "
            f"{len(rows)}. {' '.join([*warnings, fix])}",
            code="too_few_rows",
        )
    if history.untrusted:
        warnings.append(f"{history.untrusted:,} labels are untrusted: whoever may predict could send them.")
    if how := history.unlike():
        warnings.append(f"The labelled rows are unlike the rest, so the ranking may not hold for all: {how}.")
    fit_data, times, served = replay.replayed(rows)
    combiner = {key: value for key, value in ensemble.description["combiner"].items() if key != "learned"}
    is_own = all(each.version.number == live.number for each in replay.versions if each.has_label.any())
    delay = ensemble.description.get("label_delay", 0)
    job = Backtest(fit_data, times, delay, combiner, served if is_own else None, metric, idle, only_hard)
    return job, left_out, warnings


def _chosen_rows(history: History, replay: Replay) -> tuple[Indices, dict[str, int], bool]:
    """The rows to replay, and how many labelled ones each of `CAUSES` has taken away in its turn.

    The hard rows, for which a cascade ran every member, serve only for want of others. It also says so.
    """
    left = [sum(int(each.has_label.sum()) for each in some) for some in (history.versions, replay.versions)]
    rows, only_hard = np.empty(0, np.intp), False
    if replay.versions:
        (rows,) = (replay.has_label & replay.is_whole).nonzero()
        fair = [runs_all(each, replay.roster) for each in replay.versions]
        is_fair = np.repeat(fair, [len(each) for each in replay.versions])[rows]
        only_hard = bool(is_fair.sum() < FEWEST_ROWS)
        rows = rows if only_hard else rows[is_fair]
        left += int(replay.has_label.sum()), len(rows)
        most = max(FEWEST_ROWS, MAX_CELLS // (len(replay.roster) * replay.roster.width))
        rows = rows[sample_rows(len(rows), most)] if len(rows) > most else rows
        left.append(len(rows))
    left_out = {cause: a - b for cause, (a, b) in zip(CAUSES, pairwise(left), strict=False) if a > b}
    return rows, left_out, only_hard


def _members_that_ran(history: History, ensemble: Ensemble) -> Roster:
    """The members that ran for some row. If the period has no row for them, all of them.

    One that has no weight in a vote may have run to break ties, or for an experiment's arm. Keeping it would
    cost all the other rows, so it stays only if some version ran it as a rule.
    """
    roster, described = ensemble.roster, ensemble.description
    by_version = [ran(each, roster) for each in history.versions if has_members(each, roster)]
    if not by_version:
        return roster
    every_row = np.concatenate(by_version)
    # A version that has answered a few rows says nothing of its rule.
    telling = [each for each in by_version if len(each) >= FEWEST_ROWS] or [every_row]
    as_a_rule = np.max([each.mean(axis=0) for each in telling], axis=0) > WHOLE_SHARE
    is_vote = described["combiner"].get("kind") == "vote"
    weightless = [is_vote and not described["members"][name]["weight"] for name in roster.names]
    kept = np.where(weightless, as_a_rule, every_row.any(axis=0)).nonzero()[0].tolist() or range(len(roster))
    return Roster(
        tuple(roster.names[m] for m in kept), tuple(roster.members[m] for m in kept), roster.classes
    )


def _report(child: "subprocess.Popen[bytes]", job: Backtest, timeout: float) -> Json:
    assert child.stdin
    with suppress(BrokenPipeError):  # The child has died, which its exit status tells below.
        pickle.dump(job, child.stdin, protocol=5)
    try:
        output, _ = child.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        raise VotaryError(
            f"The backtest was stopped after {timeout:g} s. Give a shorter period, or raise "
            "VOTARY_BUILD_TIMEOUT.",
            code="backtest_timeout",
        ) from None
    if child.returncode:
        raise VotaryError(
            f"The backtest crashed ({cause_of_death(child.returncode)}). Give a shorter period.",
            code="backtest_crashed",
        )
    found: Json | VotaryError = pickle.loads(output)
    if isinstance(found, VotaryError):
        raise found
    return found


def _child(nice: int) -> None:
    make_expendable(1000)
    os.nice(nice)
    import sklearn.linear_model  # noqa: F401  (while the parent still reads the rows)

    found: Json | VotaryError
    try:
        found = backtest(pickle.load(sys.stdin.buffer))
    except VotaryError as error:
        found = VotaryError(str(error), code=error.code)
    pickle.dump(found, sys.stdout.buffer)


if __name__ == "__main__":
    _child(int(sys.argv[1]))
