"""A build process may wait for days, and must still find what was installed meanwhile."""

import os
import site

import pytest

from tests.votary.changes.helpers import saved, vote
from tests.votary.changes.in_process import running


@pytest.mark.slow
def test_a_waiting_child_finds_new_modules_and_is_replaced_after_an_install(tmp_path, monkeypatch):
    (libraries := tmp_path / "libraries").mkdir()
    monkeypatch.setattr(site, "getsitepackages", lambda: [str(libraries)])
    monkeypatch.syspath_prepend(own := tmp_path / "own")
    (model := tmp_path / "model").write_bytes(saved(2))
    with running(tmp_path / "state", build_standby=False) as parts:
        parts.create("e")
        own.mkdir()
        (own / "late.py").write_text(f"import joblib\ndef make(): return joblib.load({str(model)!r})")
        parts.swap("e", "b", b"clate\nmake\n(tR.")  # a pickle that calls late.make()
        assert parts.live("e") == (2, vote(0, 2))

        pool = parts.changes.build_pool
        pool.prestart()
        earlier = list(pool._idle)
        os.utime(libraries, (0, 0))
        parts.swap("e", "b", 3)
        assert not set(earlier) & set(pool._idle)
