"""How long members' processes last, and what reaches them. These run in the test's process."""

import gc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest

import ensembles
from ensembles.data.schema import Input, Schema
from ensembles.data.table import Table
from ensembles.errors import MemberError
from ensembles.members.member import Loading, Output
from tests.servers import wait_for
from tests.votary.isolation.unruly import WAIT, WHO, Unruly
from votary.isolation import pool as pools
from votary.isolation.members import Isolation
from votary.isolation.messages import pack_output, pack_rows, unpack_output, unpack_rows
from votary.settings import Settings


@pytest.fixture(scope="module")
def isolation():
    with closing(Isolation(Loading(), Settings(), None)) as isolation:
        yield isolation


def isolated(isolation, name):
    return isolation.isolate(name, 1, ensembles.build({"m": Unruly().fit(pd.DataFrame({"x": [0]}))}))


def process_of(ensemble):
    return int(ensemble.predict([[WHO]])[0])


def test_only_a_version_that_serves_keeps_an_idle_process(isolation, monkeypatch):
    monkeypatch.setattr(pools, "IDLE_SECONDS", 0)
    ensemble, pool = isolated(isolation, "idle")
    pid = process_of(ensemble)
    isolation.tend([pool])
    assert process_of(ensemble) == pid
    isolation.tend([])
    assert not psutil.pid_exists(pid)
    assert ensemble.predict([[4]]) == [8]


def test_a_version_that_is_dropped_loses_its_process_at_once(isolation):
    ensemble, _ = isolated(isolation, "dropped")
    pid = process_of(ensemble)
    del ensemble
    gc.collect()
    isolation.tend([])
    assert not psutil.pid_exists(pid)


def test_a_process_that_dies_is_replaced_before_a_request_needs_it(isolation):
    ensemble, pool = isolated(isolation, "killed")
    process = psutil.Process(process_of(ensemble))
    fork_server = process.parent()
    others = set(fork_server.children())
    process.kill()
    (replacement,) = wait_for(lambda: isolation.tend([pool]) or set(fork_server.children()) - others)
    assert process_of(ensemble) == replacement.pid


def test_the_wait_for_a_process_is_no_part_of_a_members_usual_time(isolation, monkeypatch):
    ensemble, pool = isolated(isolation, "timed")
    clock, take = SimpleNamespace(now=0), pool._take

    def take_slowly():
        clock.now += 100
        return take()

    monkeypatch.setattr(pools, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(pool, "_take", take_slowly)
    ensemble.predict([[4]])
    assert (clock.now, ensemble.members[0].last.seconds) == (100, 0)


def test_a_version_that_fails_to_load_leaves_no_pool_behind(tmp_path, monkeypatch):
    with closing(Isolation(Loading(), Settings(), None)) as isolation:
        ensemble, _ = isolated(isolation, "failing")
        monkeypatch.setenv("UNRULY", str(tmp_path))
        (tmp_path / "down").touch()
        with pytest.raises(MemberError, match="is down"):
            ensemble.warm(Loading())
        del ensemble

        def is_dropped():
            gc.collect()
            isolation.tend([])
            return not isolation._pools

        wait_for(is_dropped)


def test_a_member_that_hangs_on_its_example_is_named_and_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(Settings, "warm_timeout", 0.5)
    with closing(Isolation(Loading(), Settings(), None)) as isolation:
        ensemble, _ = isolated(isolation, "stalled")
        monkeypatch.setenv("UNRULY", str(tmp_path))
        (tmp_path / "stalled").touch()
        with pytest.raises(MemberError, match=r'Member "m" gave no answer within 0\.5 s'):
            ensemble.warm(Loading())


def test_pools_share_a_limit_on_extra_processes_and_each_may_have_one(tmp_path, monkeypatch):
    def busy_once_settled(pool):
        with pool._changed:
            return pool._busy + pool._waiting == 3 and not (pool._starting or pool._idle) and pool._busy

    def processes_for_three_calls(ensemble, pool):
        """How many of them are under way at once."""
        (tmp_path / "shut").touch()
        with ThreadPoolExecutor(3) as threads:
            calls = [threads.submit(ensemble.predict, [[WAIT]]) for _ in range(3)]
            try:
                busy = wait_for(lambda: busy_once_settled(pool))
            finally:
                (tmp_path / "shut").unlink()
        assert [call.result() for call in calls] == [2 * WAIT] * 3
        return busy

    settings = Settings(extra_processes=1, max_wait=600, member_timeout=600)
    with closing(Isolation(Loading(), settings, None)) as isolation:
        first, second = isolated(isolation, "first"), isolated(isolation, "second")
        monkeypatch.setenv("UNRULY", str(tmp_path))
        assert [processes_for_three_calls(*each) for each in (first, second)] == [2, 1]
        monkeypatch.setattr(pools, "IDLE_SECONDS", 0)
        isolation.tend([first[1], second[1]])
        assert [processes_for_three_calls(*each) for each in (second, first)] == [2, 1]


def test_stalled_calls_count_only_against_the_limit_on_extra_processes(tmp_path, monkeypatch):
    settings = Settings(member_threads=1, extra_processes=2, max_wait=0.1, member_timeout=600)
    with closing(Isolation(Loading(), settings, None)) as isolation, ThreadPoolExecutor(4) as threads:
        ensemble, pool = isolated(isolation, "stalling")
        monkeypatch.setenv("UNRULY", str(tmp_path))
        (tmp_path / "shut").touch()
        calls = [threads.submit(ensemble.predict, [[WAIT]]) for _ in range(4)]
        try:
            wait_for(lambda: (pool._stalled, pool._waiting, pool._starting) == (3, 1, 0))
        finally:
            (tmp_path / "shut").unlink()
        assert [call.result() for call in calls] == [2 * WAIT] * 4
        assert len(pool._processes) == 3


@pytest.mark.parametrize("rows", [0, 1, 5])
@pytest.mark.parametrize("width", [0, 3])
def test_an_output_arrives_as_it_was_sent(rows, width):
    sent = Output(np.random.default_rng(0).random((rows, width)), np.arange(rows))
    np.testing.assert_equal(unpack_output(pack_output(sent)), sent)


def test_a_slice_is_sent_without_the_words_of_the_other_rows():
    schema = Schema((Input("note", "text"), Input("age")))
    whole = Table(
        schema, np.array([[-1.0 - row, row] for row in range(100)]), [f"n{row}" for row in range(100)]
    )
    arrived = unpack_rows(pack_rows("key", whole[40:42], with_schema=True), schema)
    assert (arrived.to_rows(), len(arrived.words)) == (whole[40:42].to_rows(), 2)


def test_a_call_that_is_interrupted_leaves_its_answer_for_no_other(tmp_path, monkeypatch):
    def no_thread_to_take_over():
        raise RuntimeError("can't start new thread")

    with closing(Isolation(Loading(), Settings(max_wait=0.1, member_timeout=600), None)) as isolation:
        ensemble, _ = isolated(isolation, "interrupted")
        monkeypatch.setenv("UNRULY", str(tmp_path))
        (tmp_path / "shut").touch()
        context = copy_context()
        context.run(pools.while_stalled.set, no_thread_to_take_over)
        with pytest.raises(RuntimeError, match="new thread"):
            context.run(ensemble.predict, [[WAIT]])
        (tmp_path / "shut").unlink()
        assert ensemble.predict([[4]]) == [8]
