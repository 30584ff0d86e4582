"""Swaps under traffic with two workers, and what those workers hold."""

import psutil
import pytest

from tests.servers import Server, wait_for
from tests.votary.changes.helpers import live, ok, rollback, swap, traffic, vote, write_folder

MB = 2**20


def workers_of(server):
    children = psutil.Process(server.process.pid).children()
    workers = [child for child in children if "--multiprocessing-fork" in child.cmdline()]
    assert len(workers) == 2
    return workers


def await_both(server):
    """Wait until both workers have mapped the ensemble. A change waits only for those with a heartbeat."""
    for worker in workers_of(server):
        wait_for(lambda: any("/files/" in part.path for part in worker.memory_maps()))  # noqa: B023


def libraries_in(worker):
    heavy = ("sklearn", "xgboost", "lightgbm", "catboost")
    return {name for name in heavy for part in worker.memory_maps() if f"/{name}/" in part.path}


@pytest.mark.slow
def test_100_swaps_under_load_fail_no_request_and_leak_nothing(tmp_path):
    held = {}
    with Server(write_folder(tmp_path), "--workers", "2", build_standby=True) as server:
        await_both(server)
        with traffic("e", server, server) as answers:
            for version in range(2, 102):
                server.admin.headers["connection"] = "close"  # any worker may take the next call
                assert ok(swap(server, "e", "b", version))["version"] == version
                assert live(server, "e") == (version, vote(0, version))
                if version in (41, 101):
                    held[version] = [
                        (worker.memory_info().rss, worker.num_fds(), len(worker.memory_maps()))
                        for worker in workers_of(server)
                    ]
        assert len(set(answers)) > 50
        for version, chance in set(answers):
            assert chance == vote(0, version)
        for (memory, files, maps), later in zip(held[41], held[101], strict=True):
            assert later[0] < memory + 10 * MB
            assert later[1] < files + 20
            assert later[2] < maps + 20
        assert [libraries_in(worker) for worker in workers_of(server)] == [set(), set()]
        assert rollback(server, "e", 81).status_code == 404
        assert ok(rollback(server, "e", 82))["version"] == 82


@pytest.mark.slow
@pytest.mark.needs("tables")
def test_a_second_worker_shares_a_large_member(tmp_path, workloads):
    import pandas as pd

    (tmp_path / "letter.yaml").write_text(f"members: {{trees: {workloads}/letter/trees.joblib}}")
    rows = pd.read_csv(workloads / "letter/test.csv").to_dict("records")
    with Server(tmp_path, "--workers", "2") as server:
        await_both(server)
        server.admin.headers["connection"] = "close"
        for _ in range(8):
            server.predict("letter", rows, params={"votes": False})
        for worker in workers_of(server):
            # Memory with no file behind it is all that cannot be shared.
            assert sum(part.anonymous for part in worker.memory_maps()) < 180 * MB
            assert not libraries_in(worker)
