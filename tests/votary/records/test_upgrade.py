"""The feedback in a store that release 0.1.0 wrote."""

import json
import time
from collections import defaultdict
from functools import partial

import pytest
import sqlalchemy as sa
from alembic import command, config

from tests.votary.store.release import ROWS
from tests.votary.store.test_released import unpack
from votary.experiments.analysis.report import make_report
from votary.experiments.lifecycle import feedback_claims
from votary.records.feedback import Feedback, FeedbackWriter
from votary.records.retention import delete_expired
from votary.settings import Settings
from votary.store.database import MIGRATIONS


def copy_released(state, engine):
    """Give an empty database that release's tables and rows."""
    source, tables = sa.create_engine(f"sqlite:///{state}/votary.db"), sa.MetaData()
    with source.connect() as old, engine.begin() as new:
        options = config.Config(attributes={"connection": new})
        options.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(options, old.scalar(sa.text("SELECT version_num FROM alembic_version")))
        tables.reflect(old, only=["ensembles", "experiments", "log_chunks"])
        for table in tables.sorted_tables:
            # Chunks get new ids, so that PostgreSQL's sequence moves on.
            columns = [c for c in table.c if (table.name, c.name) != ("log_chunks", "id")]
            rows = old.execute(sa.select(*columns).order_by(*table.primary_key)).mappings().all()
            new.execute(table.insert(), rows)
    source.dispose()


def test_stored_labels_are_untrusted_and_outlive_expiry_with_their_experiment(store, tmp_path):
    state = unpack("0.1.0", tmp_path / "released")
    copy_released(state, store.engine)
    score = json.loads((state / "answers.json").read_text())["experiment stack score"]

    def report():
        (claim,) = feedback_claims(store, "churn")
        with store.reading() as db:
            records, feedback = claim.records.read_whole(db), claim.feedback(db)
            return make_report(
                store.experiment("churn", "x"), records, feedback, defaultdict(float), time.time()
            )

    def send(label, trusted):
        feedback = Feedback(["no", "yes"], trusted=trusted)
        feedback.add({"id": ["r"], "label": [label]})
        FeedbackWriter(store, 2**20).save("churn", feedback)

    upgraded = report()
    assert (upgraded.labelled, upgraded.untrusted) == (len(ROWS), len(ROWS))
    assert upgraded.arms["stack"].score == pytest.approx(score)
    delete_expired(store, Settings(feedback_days=1e-9), partial(feedback_claims, store))
    with store.reading() as db:
        assert not db.scalar(sa.text("SELECT count(*) FROM log_chunks WHERE log = 'label'"))
    assert report() == upgraded
    send("no", trusted=True)
    assert (report().untrusted, report().replaced) == (len(ROWS) - 1, 1)
