"""The watcher in this process, with a clock that the tests set and leaders that they choose."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import sqlalchemy as sa

from benchmarks.automatic import CLASSES, plan_for
from votary.experiments.lifecycle import Experiments
from votary.experiments.tallies import ALL_ARMS, add_tallies
from votary.experiments.watcher import ExperimentWatcher
from votary.records.feedback_logs import FEEDBACK, SharedFeedback
from votary.records.keys import class_hashes
from votary.store.presence import LoadStatus


def start(store, plan):
    with store.editing("e") as catalog:
        numbers = [catalog.add_version({"files": [], "definition": {}}) for _ in plan.arms]
        catalog.start_experiment(
            "x", dict(zip(plan.arms, numbers, strict=True)), plan.model_dump(mode="json")
        )
    return store.experiment("e", "x")


def add_rows(store, stored, plan, count, first=1):
    """Labelled rows that every arm gets right. The challenger serves each hundredth."""
    records, feedback = plan.blank(count), np.zeros(count, FEEDBACK)
    records["key"] = feedback["key"] = np.arange(first, first + count, dtype=np.uint64) << np.uint64(32)
    records["time"] = feedback["time"] = time.time()
    records["arm"], records["answers"] = np.arange(count) % 100 == 0, 0
    feedback["value"] = class_hashes(CLASSES)[0]
    with store.writing() as db:
        plan.log("e", stored.id).append(db, records)
        SharedFeedback("e", True).log("label").append(db, feedback)
        add_tallies(store, db, stored.id, {(ALL_ARMS, "rows"): count})


def leader(store, monkeypatch, after_look=lambda: None):
    """A watcher that takes itself for the leader, with the times of its looks and its actions."""
    seen = SimpleNamespace(looks=[], actions=[])

    class Counted(Experiments):
        def analyse(self, name, experiment, now):
            seen.looks.append(now)
            found = super().analyse(name, experiment, now)
            after_look()
            return found

    monkeypatch.setattr(store.presence, "is_leader", lambda: True)
    store.presence.set_status("e", LoadStatus(1))
    return ExperimentWatcher(Counted(store, None, None), lambda _, kind: seen.actions.append(kind)), seen


def test_workers_that_look_at_the_same_moment_act_once(open_store, monkeypatch):
    stores, plan, together = [open_store() for _ in range(4)], plan_for("canary"), threading.Barrier(4)
    add_rows(stores[0], start(stores[0], plan), plan, 3000)
    watchers = [leader(each, monkeypatch, together.wait) for each in stores]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda each: each[0].check(time.time()), watchers))
    assert [len(seen.looks) for _, seen in watchers] == [1] * 4
    assert [kind for _, seen in watchers for kind in seen.actions] == ["step"]
    assert stores[0].experiment("e", "x").plan["stages"] == [[0.99, 0.01], [0.95, 0.05]]
    assert len(stores[0].history("e")) == 1


def test_a_look_needs_news_and_a_pause_after_the_last(store, monkeypatch):
    plan = plan_for("canary")
    add_rows(store, stored := start(store, plan), plan, 500)
    (watcher, seen), now = leader(store, monkeypatch), time.time()
    for later in (0, 1000, 2000):
        watcher.check(now + later)
    assert seen.looks == [now]
    add_rows(store, stored, plan, 100, first=1000)
    watcher.check(now + 3000)
    add_rows(store, stored, plan, 100, first=2000)
    for later in (3000, 4000, 5000):
        watcher.check(now + later)
    assert seen.looks == [now, now + 3000, now + 4000]


def test_without_a_running_experiment_the_watcher_makes_no_query(store, monkeypatch):
    watcher, _ = leader(store, monkeypatch)
    watcher.check(0)
    queries = []
    sa.event.listen(store.engine, "before_cursor_execute", lambda *call: queries.append(call))
    watcher.check(1)
    assert not queries


def test_one_of_the_live_workers_is_the_leader(open_store):
    stores = [open_store() for _ in range(3)]
    for each in stores:
        each.heartbeat()
    assert sum(each.presence.is_leader() for each in stores) == 1
