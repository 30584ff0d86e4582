"""The scorer's rules, in process. tests/votary/http/test_faults.py has those that need real sockets."""

import threading
import time
from functools import cache
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LinearRegression

import ensembles
from tests.servers import ROW, example_members, people
from votary.protocols.kserve import KServePredictCodec
from votary.protocols.native import ExplainCodec
from votary.scoring import scorer
from votary.scoring.memory import REPLY_BYTES

BLOCK, REFUSE = 987_654, 876_543
LARGE = [[float(x)] for x in range(10_000)]  # over 64 KiB as JSON


class Doubler(RegressorMixin, BaseEstimator):
    """A native member that doubles `x`. It waits at BLOCK for `released`, and fails at REFUSE."""

    batches, released = [], threading.Event()

    def fit(self, rows, _=None):
        self.feature_names_in_, self.n_features_in_ = np.array(["x"], dtype=object), 1
        return self

    def predict(self, rows):
        x = np.asarray(rows, dtype=float)[:, 0]
        if REFUSE in x:
            raise ValueError("I refuse this number")
        self.batches.append(len(x))
        if BLOCK in x:
            self.released.wait(120)
        return 2 * x


@cache
def times(factor):
    """A compiled ensemble that multiplies `x`."""
    ensemble = ensembles.build({"only": LinearRegression().fit(pd.DataFrame({"x": [0, 1]}), [0, factor])})
    assert ensemble.compiled
    return ensemble


@cache
def built_doubler():
    return ensembles.build({"only": Doubler().fit(None)})


@pytest.fixture
def native():
    ensemble = built_doubler()
    assert not ensemble.compiled
    Doubler.batches, Doubler.released = [], threading.Event()
    yield ensemble
    Doubler.released.set()


@pytest.fixture
def clock(monkeypatch):
    """The time by which the scorer judges waits. It stands still unless a test moves `clock.now`."""
    clock = SimpleNamespace(now=time.perf_counter())
    monkeypatch.setattr(scorer, "perf_counter", lambda: clock.now)
    return clock


def block(harness):
    """Send a request that occupies a thread of the native member, and wait until it does."""
    call = harness.send([[BLOCK]])
    harness.wait(until=lambda: Doubler.batches)
    return call


def test_requests_that_wait_together_are_one_batch_and_each_gets_its_own_rows(start):
    harness = start(times(2))
    calls = [harness.send([[x] for x in xs]) for xs in ([1], [2, 3], [], [4])]
    other_protocol = harness.send({"instances": [5]}, KServePredictCodec)
    harness.wait(*calls, other_protocol)
    assert [call.predictions for call in calls] == [pytest.approx(y) for y in ([2], [4, 6], [], [8])]
    assert other_protocol.json["predictions"] == pytest.approx([10])
    assert harness.batch_sizes == [5]


def test_a_lone_request_is_answered_in_the_next_iteration_of_the_loop(start):
    harness = start(times(2))
    call = harness.send([[1]])
    harness.loop.stop()
    harness.loop.run_forever()  # after `stop`, this runs one iteration
    assert call.predictions == pytest.approx([2])


def test_requests_in_one_batch_keep_their_own_options(start):
    harness = start(times(2))
    calls = [harness.send([[1]], votes=votes, id=str(votes)) for votes in (True, False, True)]
    harness.wait(*calls)
    assert ["votes" in call.json["predictions"][0] for call in calls] == [True, False, True]
    assert [call.json["id"] for call in calls] == ["True", "False", "True"]
    assert harness.batch_sizes == [3]


def test_other_ensembles_and_explanations_are_batched_apart(start):
    harness = start(times(2))
    harness.serve(times(3), "other")
    calls = [harness.send([[1]]), harness.send([[1]], name="other"), harness.send([[1]], ExplainCodec)]
    harness.wait(*calls, harness.send([[1]]))
    assert [call.predictions[0] for call in calls] == pytest.approx([2, 3, 2])
    assert ["summary" in call.json["predictions"][0] for call in calls] == [False, False, True]
    assert harness.batch_sizes == [2, 1, 1]


def test_work_beyond_the_loops_budget_goes_to_threads(start, monkeypatch):
    monkeypatch.setattr(scorer, "LOOP_BUDGET", 2.5 * (times(2).cost + scorer.CLASS_COST + scorer.CODEC_COST))
    harness = start(times(2))
    calls = [harness.send([[x]]) for x in (1, 2, 3)]
    harness.wait(*calls)
    assert [call.predictions[0] for call in calls] == pytest.approx([2, 4, 6])
    assert sorted(harness.batch_sizes) == [1, 2]


def test_a_bad_request_fails_alone_and_its_error_names_its_own_row(start):
    model = example_members()["churn"]["linear"]
    harness = start(ensembles.build({"linear": model}, unknown="error"))
    rows = people(8)[list(ROW)].to_dict("records")
    expected = model.predict(pd.DataFrame(rows))
    rows[2]["city"], rows[5]["age"] = "Rome", "old"  # one fails as it is scored, the other as it is decoded
    calls = [harness.send([ROW, row]) for row in rows]
    harness.wait(*calls)
    for number, code in {2: "unknown_category", 5: "not_a_number"}.items():
        assert (calls[number].refusal, calls[number].json["row"]) == ((422, code), 1)
    assert all(calls[number].predictions[1] == expected[number] for number in (0, 1, 3, 4, 6, 7))
    assert sum(harness.batch_sizes) == 12


def test_a_request_that_a_native_member_fails_on_fails_alone(start, native):
    harness = start(native, member_threads=1, max_wait=600)
    first = block(harness)
    calls = [harness.send([[x]]) for x in (1, REFUSE, 3, REFUSE, 5)]
    Doubler.released.set()
    harness.wait(first, *calls)
    assert [call.reply.status == 200 for call in calls] == [True, False, True, False, True]
    assert (calls[1].reply.status, calls[1].json["member"]) == (422, "only")
    assert [call.predictions for call in calls[::2]] == [[2], [6], [10]]


@pytest.mark.parametrize(("compiled", "sizes"), [(True, [10_000]), (False, [2000] * 5)])
def test_a_large_request_is_scored_in_even_slices_and_answered_in_order(start, native, compiled, sizes):
    harness = start(times(2) if compiled else native)
    assert harness.ask(LARGE).predictions == pytest.approx([2 * x for (x,) in LARGE])
    assert harness.batch_sizes == sizes
    positions = [position for batch in harness.batches for position in batch.requests[0].positions]
    assert positions == list(range(len(LARGE)))


def test_a_bad_row_in_a_late_slice_fails_the_whole_request(start, native):
    harness = start(native)
    call = harness.ask([*LARGE, [REFUSE]])
    assert (call.reply.status, call.json["row"]) == (422, len(LARGE))
    assert harness.batches == []


def test_too_many_rows_are_refused(start):
    harness = start(times(2), max_rows=3, max_explain_rows=2)
    assert len(harness.ask([[1]] * 3).predictions) == 3
    assert harness.ask([[1]] * 4).refusal == (413, "too_many_rows")
    assert "VOTARY_MAX_EXPLAIN_ROWS" in harness.ask([[1]] * 3, ExplainCodec).json["error"]


def test_a_full_micro_batch_sheds_the_excess_at_once(start):
    harness = start(times(2), max_queue=3)
    calls = [harness.send([[1]]) for _ in range(5)]
    assert [call.refusal for call in calls[3:]] == [(503, "overloaded")] * 2
    harness.wait(*calls)
    assert harness.batch_sizes == [3]
    assert harness.ask([[1]]).reply.status == 200


def test_a_full_work_queue_sheds_the_excess_at_once_and_scores_the_rest_together(start, native):
    harness = start(native, member_threads=1, max_queue=3, max_wait=600)
    first = block(harness)
    calls = [harness.send([[x]]) for x in range(5)]
    assert [call.refusal for call in calls[3:]] == [(503, "overloaded")] * 2
    Doubler.released.set()
    harness.wait(first, *calls)
    assert [call.predictions for call in calls[:3]] == [[0], [2], [4]]
    assert Doubler.batches == [1, 3]


def test_no_request_joins_a_queue_whose_oldest_has_waited_too_long(start, native):
    harness = start(native, member_threads=1, max_wait=5, member_timeout=600)
    block(harness)
    oldest = harness.send([[1]], age=6)
    assert harness.send([[2]]).refusal == (503, "overloaded")
    Doubler.released.set()
    harness.wait(oldest)
    assert oldest.predictions == [2]


def test_unread_replies_hold_back_large_requests_only(start):
    harness = start(times(2), max_queue_bytes=1000)
    harness.memory.unsent = REPLY_BYTES  # the most that one download counts for
    assert harness.ask(LARGE).reply.status == 200
    harness.memory.unsent += 1
    assert harness.ask(LARGE).refusal == (503, "overloaded")
    assert harness.ask([[1]]).reply.status == 200
    assert harness.ask(b"x\n1\n", headers={"content-type": "text/csv"}).reply.status == 200
    harness.memory.unsent = 0
    assert harness.ask(LARGE).reply.status == 200


def test_a_request_that_has_waited_behind_several_timeouts_is_shed(start, native, clock):
    harness = start(native, member_threads=1, member_timeout=10, max_wait=600)
    first, stale, fresh = block(harness), harness.send([[1]], age=100), harness.send([[2]])
    clock.now += 600
    Doubler.released.set()
    harness.wait(first, stale, fresh)
    assert (stale.refusal, fresh.predictions) == ((503, "overloaded"), [4])


def test_a_cancelled_request_gets_no_reply_and_no_more_work(start, native):
    harness = start(native, member_threads=1, max_wait=600)
    running = harness.send([[BLOCK], *LARGE])
    harness.wait(until=lambda: Doubler.batches)
    waiting = harness.send([[1]])
    for call in (running, waiting):
        call.job.cancel()
    Doubler.released.set()
    assert harness.ask([[2], [3]]).predictions == [4, 6]
    assert (running.replies, waiting.replies) == ([], [])
    assert (Doubler.batches, harness.batch_sizes) == ([2001, 2], [2])


def test_a_request_finishes_on_the_version_that_was_live_when_it_came(start):
    harness = start(times(2))
    before = harness.send([[1]])
    harness.serve(times(3))
    after = harness.send([[1]])
    harness.wait(before, after)
    assert [call.json["version"] for call in (before, after)] == [1, 2]
    assert before.predictions + after.predictions == pytest.approx([2, 3])


def test_a_pinned_version_answers_outside_any_experiment(start):
    harness = start(times(2))
    harness.serve(times(3), b=times(4))
    for version, factor in {1: 2, 2: 3, 3: 4}.items():
        call = harness.ask([[1], [1]], version=version)
        assert (call.json["version"], call.predictions) == (version, pytest.approx([factor] * 2))
    assert [(batch.experiment, batch.arm) for batch in harness.batches] == [(None, None)] * 3


def test_requests_for_a_version_that_is_slow_to_load_share_one_load_and_hold_up_no_other(start, monkeypatch):
    harness, loaded, asked = start(times(2)), threading.Event(), []
    harness.serve(times(3))
    harness.serve(times(4))

    def load(name, number):
        asked.append(number)
        if number == 1:
            loaded.wait(120)
        return harness.registry.versions[name, number]

    monkeypatch.setattr(harness.registry, "pinned_version", load)
    try:
        slow = [harness.send([[1]], version=1) for _ in range(40)]
        assert harness.ask([[1]], version=2).predictions == pytest.approx([3])
        assert sorted(asked) == [1, 2]
    finally:
        loaded.set()
    harness.wait(*slow)
    assert [call.predictions for call in slow] == [pytest.approx([2])] * 40


def test_an_unknown_ensemble_or_version_is_refused(start):
    harness = start(times(2))
    assert harness.ask([[1]], name="nobody").refusal == (404, "unknown_ensemble")
    assert harness.ask([[1]], version=9).refusal == (404, "unknown_version")


def test_a_split_scores_one_batch_for_each_arm_and_keeps_the_rows_in_order(start):
    harness = start(times(1))
    harness.serve(times(2), b=times(3))
    mixed, whole = harness.send([[1], [2], [3]]), harness.send([[4], [5]], unit="b")
    harness.wait(mixed, whole)
    assert mixed.predictions + whole.predictions == pytest.approx([2, 6, 6, 12, 15])
    served = [(row["arm"], row["version"]) for row in mixed.json["predictions"]]
    assert served == [("control", 2), ("b", 3), ("control", 2)]
    positions = {batch.arm: [row for _, row in batch.keys()] for batch in harness.batches}  # noqa: SIM118
    assert positions == {"control": [0, 2], "b": [1, 0, 1]}


def test_an_arms_failure_counts_once_and_only_for_predictions(start, native):
    harness = start(times(1))
    harness.serve(times(2), b=native)
    rows = [[0], [1], [0], [REFUSE]]
    calls = [harness.send(rows), harness.send(rows[:2]), harness.send(rows, ExplainCodec)]
    harness.wait(*calls)
    assert [call.reply.status for call in calls] == [422, 200, 422]
    assert calls[0].json["row"] == 3
    assert harness.arm_failures == [("b", 2)]


def test_control_alone_answers_in_shadow_mode_and_explanations_do_not_count(start):
    harness = start(times(1))
    harness.serve(times(2), mode="shadow", b=times(3))
    call = harness.ask([[1], [1]])
    assert call.predictions == pytest.approx([2, 2])
    assert "arm" not in call.json["predictions"][0]
    harness.ask([[1]], ExplainCodec)
    assert [batch.experiment is not None for batch in harness.batches] == [True, False]


def test_listeners_hear_of_a_batch_after_its_reply_and_a_failing_one_harms_nothing(start, caplog):
    replies_seen = []

    def failing(_):
        replies_seen.append(len(call.replies))
        raise RuntimeError("a listener's fault")

    harness = start(times(2), listeners=[failing])
    call = harness.send([[1]], id="order-17")
    harness.wait(call)
    assert (call.predictions, replies_seen) == (pytest.approx([2]), [1])
    assert [batch.keys() for batch in harness.batches] == [[("order-17", 0)]]
    assert "a listener's fault" in caplog.text
