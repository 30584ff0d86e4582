import json
import sqlite3
import zipfile
from contextlib import closing

import pytest

from tests.servers import Server
from tests.votary.changes.helpers import ok, rollback
from tests.votary.store.release import RELEASED, answers


@pytest.mark.parametrize("release", ["0.1.0"])
def test_a_store_that_an_earlier_release_wrote_answers_the_same(tmp_path, release):
    state = tmp_path / ".votary"
    with zipfile.ZipFile(RELEASED / f"{release}.zip") as archive:
        archive.extractall(state)
    with closing(sqlite3.connect(state / "votary.db")) as db:
        db.executescript((state / "votary.sql").read_text())
    recorded = (state / "answers.json").read_text()
    expected = json.loads(recorded, parse_float=lambda text: pytest.approx(float(text), rel=1e-9))
    with Server(tmp_path) as server:
        assert answers(server) == expected
        assert ok(rollback(server, "churn", 2))["version"] == 2
