import threading
from contextlib import contextmanager
from types import SimpleNamespace

import joblib
import numpy as np
import pytest

from ensembles.errors import InputError, MemberError
from tests.servers import ROW, Server, example_members, wait_for, write_models
from tests.votary.experiments import odd
from tests.votary.experiments.conftest import Lab, succeeded, traffic
from votary.errors import DeadlineError
from votary.experiments import shadows as shadows_module
from votary.experiments.shadows import Shadows
from votary.registry import Version


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """`churn`, whose `linear` is an Odd; `extra` is another, uploaded for arms to use."""
    folder = write_models(tmp_path_factory.mktemp("models"), ["churn"])
    for name, model in (("linear", "linear"), ("extra", "forest")):
        joblib.dump(
            odd.Odd(example_members()["churn"][model], str(folder), name), folder / f"churn/{name}.joblib"
        )
    with Server(folder, "--import", odd.__name__, member_timeout=300, max_backlog="1MB") as server:
        uploaded = server.admin.post("/v1/files", content=(folder / "churn/extra.joblib").read_bytes())
        server.extra = {"members": {"forest": succeeded(uploaded)["file"]}}
        server.extra_version = (lab := Lab(server)).start(arms={"b": server.extra})["versions"]["b"]
        lab.stop()
        yield server


@pytest.fixture
def lab(watched):
    yield (lab := Lab(watched))
    lab.stop()


@contextmanager
def extra(lab, does):
    (flag := lab.server.folder / f"extra.{does}").touch()
    try:
        yield
    finally:
        flag.unlink()


def rows_seen(lab, member):
    return sum(map(int, (lab.server.folder / f"{member}.rows").read_text().split()))


@pytest.mark.slow
def test_a_shared_member_runs_once_for_each_row_however_many_arms_there_are(lab):
    stages = [{"member": "forest", "threshold": 0.8}, {"member": "linear"}]
    arms = {
        "cascade": lab.server.extra | {"combiner": {"kind": "cascade", "stages": stages}},
        "hard": lab.server.extra | {"combiner": {"kind": "vote", "voting": "hard"}},
        "stack": {"combiner": {"kind": "stack"}},
    }
    lab.start(arms=arms, metric="brier")
    before = {member: rows_seen(lab, member) for member in ("linear", "extra")}
    rows, _ = traffic(120)
    for row in rows[:20]:
        lab.predict([row])
    lab.predict(rows[20:])
    report = lab.report(120)
    assert {(arm["rows"], arm["errors"]) for arm in report["arms"].values()} == {(120, 0)}
    assert {member: rows_seen(lab, member) - seen for member, seen in before.items()} == {
        "linear": 120,
        "extra": 120,
    }
    assert list(report["members"]) == ["linear", "boost", "forest", "cascade/forest"]


@pytest.mark.parametrize(("does", "errors"), [("crashes", 10), ("hangs", 0)])
def test_an_arm_that_fails_or_is_slow_changes_no_answer(lab, does, errors):
    rows, _ = traffic(10)
    usual = [lab.predict([row]) for row in rows]
    lab.start(arms={"b": {"version": lab.server.extra_version}, "c": {"version": 1}})
    with extra(lab, does):
        assert [lab.predict([row]) for row in rows] == usual
        if errors:
            assert lab.report(10)["arms"]["b"]["verdict"] == "withheld"
    assert [arm["errors"] for arm in lab.report(10)["arms"].values()] == [0, errors, 0]


class Rows(list):
    """Stands in for `Outputs`."""

    table = property(lambda self: self)

    def __getitem__(self, rows):
        return Rows(super().__getitem__(rows))


def arm_that(answer):
    return Version("churn", 2, SimpleNamespace(compiled=False, answer=answer), {})


def fates(found, count):
    """For each row, "a" if it was answered, "f" if it failed, and "-" if it was given up."""
    fate = np.where(found.settled(count), "f", "-")
    for rows, _, _ in found.answered:
        fate[rows] = "a"
    return "".join(fate)


def unruly(table, _):
    """A row says what it does to the arm: "h" hangs it, "c" crashes it, and "r" is refused."""
    if "h" in table:
        raise DeadlineError("hung")
    if "c" in table:
        raise MemberError("crashed", code="member_crashed")
    if "r" in table:
        raise InputError("refused", row=table.index("r"))


@pytest.mark.parametrize("seed", range(20))
def test_no_good_row_fails_and_none_is_given_up_among_four_that_hang(seed):
    random, shadows, arm = np.random.default_rng(seed), Shadows(timeout=600), arm_that(unruly)
    for hung in (4, 1, 12):
        rows = random.choice(list("aaaacr"), random.integers(40, 100))
        rows[random.choice(len(rows), hung, replace=False)] = "h"
        found = fates(shadows.run(arm, Rows(rows)), len(rows))
        assert all(fate in ("a" if row == "a" else "f", "-") for row, fate in zip(rows, found, strict=True))
        assert hung > 4 or "-" not in found


def test_an_arm_that_hangs_on_everything_takes_rows_from_the_others_only_once():
    shadows, arm = Shadows(timeout=600), arm_that(unruly)
    batches = {"h": "f", "hhhhhhha": "fffffffa", "h" * 16: "f" * 8 + "-" * 8, "h" * 9: "f" * 9, "ha": "fa"}
    assert {rows: fates(shadows.run(arm, Rows(rows)), len(rows)) for rows in batches} == batches


def test_an_arm_that_never_returns_is_left_behind_and_not_called_again_until_it_has():
    calls, release = [], threading.Event()

    def answer(table, _):
        calls.append(table)
        return release.wait()

    shadows, arm = Shadows(timeout=0.1), arm_that(answer)
    wait_for(lambda: not shadows.run(arm, Rows("a")).answered and calls)
    assert (fates(shadows.run(arm, Rows("a")), 1), len(calls)) == ("f", 1)
    release.set()
    wait_for(lambda: shadows.run(arm, Rows("a")).answered)


def test_an_arm_that_is_down_is_awaited_only_briefly_until_it_answers(monkeypatch):
    clock, takes, release = SimpleNamespace(now=0), [20, 20], threading.Event()

    def answer(table, _):
        if "down" in table:
            raise MemberError("is down")
        clock.now += takes.pop(0)
        if takes:
            release.wait()
        else:
            threading.Event().wait(0.3)  # long enough for an impatient caller to have left

    monkeypatch.setattr(shadows_module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    shadows, arm, found = Shadows(timeout=100), arm_that(answer), ""
    for row in ("down", "a", "a"):
        release.clear()
        found += fates(shadows.run(arm, Rows([row])), 1)
        release.set()
        shadows._threads[arm].join()
    assert found == "ffa"


def test_a_row_that_an_arm_refuses_costs_only_itself(lab):
    lab.start(arms={"b": {"version": lab.server.extra_version}})
    rows, _ = traffic(50)
    rows[7]["age"] = rows[31]["age"] = 99
    with extra(lab, "refuses"):
        lab.predict(rows)
        assert lab.report(50)["arms"]["b"]["errors"] == 2


def test_a_split_arm_that_fails_its_callers_is_counted(lab):
    lab.start(mode="split", arms={"b": {"version": lab.server.extra_version}})
    with extra(lab, "refuses"):
        body = {"rows": [ROW | {"age": 99}]}
        failed = sum(lab.server.http.post(f"{lab.base}/predict", json=body).is_error for _ in range(30))
    wait_for(lambda: lab.report(30 - failed)["arms"]["b"]["errors"] == failed > 0)


def test_a_split_arms_failed_requests_score_as_the_worst_value(lab):
    lab.start(mode="split", arms={"b": {"version": lab.server.extra_version}})
    labels = []
    with extra(lab, "refuses"):
        for row in range(60):
            body = {"rows": [ROW | {"age": 99}], "id": f"failing-{row}"}
            if (reply := lab.server.http.post(f"{lab.base}/predict", json=body)).is_success:
                labels.append({"id": body["id"], "label": reply.json()["predictions"][0]["prediction"]})
    succeeded(lab.send(labels))
    report = lab.report(60)
    arms, failed = report["arms"], 60 - len(labels)
    assert (report["labelled"], arms["control"]["score"]) == (len(labels), 1)
    assert (arms["b"]["rows"], arms["b"]["errors"], arms["b"]["score"]) == (failed, failed, 0)


def test_a_full_queue_drops_whole_requests_and_counts_them(lab):
    lab.start(arms={"b": {"version": lab.server.extra_version}})
    with extra(lab, "hangs"):
        for _ in range(3):
            lab.predict([ROW] * 5000)
    report = lab.report(15_000)
    assert report["rows"] + report["dropped"] == 15_000
    assert report["dropped"] in (5000, 10_000)
