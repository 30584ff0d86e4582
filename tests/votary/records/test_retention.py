import time
from contextlib import closing
from itertools import product

import numpy as np

from votary.experiments.lifecycle import FEEDBACK_NEEDED
from votary.records.decisions import DAY
from votary.records.log import FEEDBACK, RecordLog
from votary.records.retention import delete_expired
from votary.settings import read_settings
from votary.store import Store
from votary.store.record_tables import log_chunks
from votary.store.tables import experiments


def test_feedback_is_kept_only_while_an_experiment_could_use_it(tmp_path):
    with closing(Store(read_settings(folder=tmp_path))) as store:
        with store.writing() as db:
            began = {"name": "e", "plan": {}, "arms": {}, "started_at": time.time() - 5 * DAY}
            db.execute(experiments.insert().values(ensemble="tried", **began))
            for ensemble, days in product(("tried", "untried"), (0.5, 5.5, 7)):
                item = np.array([(0, time.time() - days * DAY, 0)], FEEDBACK)
                RecordLog.of_feedback(ensemble, "label").append(db, item)
        delete_expired(store, [FEEDBACK_NEEDED])
        with store.reading() as db:
            left = {
                (row.ensemble, round((time.time() - row.newest) / DAY, 1))
                for row in db.execute(log_chunks.select())
            }
    assert left == {("tried", 0.5), ("tried", 5.5), ("untried", 0.5)}
