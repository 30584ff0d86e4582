"""`votary predict` with a native member that hangs or crashes. tests/votary/ray/ has the same on Ray."""

import signal
import sys
from contextlib import contextmanager

import joblib
import numpy as np
import pandas as pd
import pytest

import ensembles
from ensembles.errors import InputError, MemberError
from ensembles.members import Loading
from tests.needs import ROOT
from tests.programs import Program
from tests.servers import wait_for
from tests.votary.isolation.test_members import X, calls, flag, is_gone
from tests.votary.isolation.unruly import CRASH, CROWDED, HANG, REFUSE, SPIN, Unruly
from votary.isolation.offline import isolated

pytestmark = pytest.mark.slow


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("UNRULY", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    joblib.dump(Unruly().fit(X), tmp_path / "own.joblib")
    (tmp_path / "own.yaml").write_text("members: {m: own.joblib}")
    (tmp_path / "out").mkdir()
    return tmp_path


@contextmanager
def opened(file, **limits):
    ensemble = ensembles.load(file)
    files = {reference: original.add_to for reference, original in ensemble.originals.files.items()}
    with isolated(ensemble, Loading(), files, limits) as guarded:
        yield guarded


def predict(folder, table, file="own.yaml"):
    table.to_csv(folder / "rows.csv", index=False)
    command = [sys.executable, "-m", "votary", "predict", file, "rows.csv", "-o", "out/answers.csv"]
    return Program(command, cwd=folder)


def with_row(row, x, size=50):
    table = pd.DataFrame({"x": np.arange(float(size))})
    table.loc[row, "x"] = x
    return table


def test_only_a_row_that_fails_alone_is_blamed(folder):
    with opened(folder / "own.yaml", member_timeout=4) as ensemble:
        crowded = with_row(17, CROWDED)
        assert ensemble.predict(crowded).tolist() == (2 * crowded.x).tolist()
        crowded.loc[40, "x"] = REFUSE
        for table, found in [
            (with_row(37, CRASH), (37, "member_crashed")),
            (with_row(5, HANG, size=8), (5, "deadline")),
            (crowded, (40, "refused")),
        ]:
            with pytest.raises(InputError) as raised:
                ensemble.predict(table)
            assert (raised.value.row, raised.value.code, raised.value.member) == (*found, "m")
        with flag(folder, "broken"), pytest.raises(MemberError, match="cannot be loaded into a new process"):
            ensemble.predict(X)


def test_a_slow_call_for_one_row_does_not_let_a_batch_hang_for_hours(folder, monkeypatch):
    with opened(folder / "own.yaml", member_timeout=600) as ensemble:
        (member,), timeouts = ensemble.members, []
        run = member.pool.run

        def taking_100_seconds(key, table, timeout, stall_after):
            timeouts.append(timeout)
            return run(key, table, timeout, stall_after)[0], 100

        monkeypatch.setattr(member.pool, "run", taking_100_seconds)
        for size in (1, 500):
            ensemble.predict(with_row(0, 1, size))
    assert timeouts == [600, 800]


def test_a_new_process_never_loads_a_file_that_has_changed(folder):
    with opened(folder / "own.yaml") as ensemble:
        joblib.dump(Unruly(3).fit(X), folder / "own.joblib")
        with pytest.raises(MemberError, match=r"own\.joblib has changed"):
            ensemble.predict(with_row(17, CROWDED))


def test_the_command_names_the_file_the_row_and_the_member_of_a_crash(folder):
    ensembles.load(folder / "own.yaml").save(folder / "own.votary")
    (folder / "own.joblib").unlink()
    with predict(folder, with_row(1233, CRASH, size=2000), "own.votary") as job:
        assert job.wait() == 1
        (line,) = job.log.splitlines()
    assert line.startswith('Error: rows.csv, data row 1,234, member "m": ')
    assert "Segmentation fault" in line
    assert not list((folder / "out").iterdir())


def test_a_run_that_hangs_ends_on_sigterm_and_leaves_nothing_behind(folder, monkeypatch):
    monkeypatch.setenv("VOTARY_MEMBER_TIMEOUT", "6000")
    (folder / "calls").touch()
    with predict(folder, with_row(3, SPIN)) as job:
        (pid,) = job.wait_for(lambda: [call.pid for call in calls(folder) if call.largest == SPIN])
        job.process.terminate()
        assert (job.wait(), job.log) == (128 + signal.SIGTERM, "")
        wait_for(lambda: is_gone(pid))
    assert not list((folder / "out").iterdir())
