"""The supervisor with real workers, whose application does nothing."""

import signal
import socket
from contextlib import contextmanager

import psutil
import pytest
import uvicorn

from tests.servers import wait_for
from votary.supervisor import Supervisor


@contextmanager
def supervising(monkeypatch, patience):
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # or it would take over pytest's signals
    config = uvicorn.Config(
        "starlette.applications:Starlette",
        factory=True,
        workers=2,
        log_config=None,
        timeout_worker_healthcheck=patience,
    )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        supervisor = Supervisor(config, [listener])
        supervisor.init_processes()
        try:
            assert all(worker.wait_until_ready(120) for worker in supervisor.processes)
            yield supervisor
        finally:
            for worker in supervisor.processes:
                worker.kill()
            supervisor.join_all()


def is_replaced(supervisor, worker):
    supervisor.keep_subprocess_alive()
    return worker not in supervisor.processes


@pytest.mark.slow
def test_a_dead_worker_is_replaced_while_a_health_check_is_unanswered(monkeypatch, caplog):
    with supervising(monkeypatch, patience=3600) as supervisor:
        silent, other = supervisor.processes
        psutil.Process(silent.pid).suspend()
        assert not any(is_replaced(supervisor, silent) for _ in range(5))
        for worker in (other, silent):
            psutil.Process(worker.pid).kill()
            wait_for(lambda worker=worker: is_replaced(supervisor, worker))
            assert f"{worker.pid} was ended by signal 9" in caplog.text
        assert [worker.wait_until_ready(120) for worker in supervisor.processes] == [True, True]


@pytest.mark.slow
def test_only_a_worker_that_hangs_fails_the_health_check(monkeypatch):
    with supervising(monkeypatch, patience=3) as supervisor:
        hung, well = supervisor.processes
        psutil.Process(hung.pid).suspend()
        wait_for(lambda: is_replaced(supervisor, hung))
        assert not is_replaced(supervisor, well)
        assert hung.exitcode == -signal.SIGKILL
