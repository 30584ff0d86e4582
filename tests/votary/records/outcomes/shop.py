"""Outcomes in process: real ensembles, writers and readers on a real store, at the times that a test says."""

import time
from functools import cache

import numpy as np

import ensembles
from ensembles.data.from_frames import as_table
from tests.servers import ROW, example_members, people
from votary.quality.report import make_quality
from votary.records.backlog import QueuedBatch
from votary.records.feedback import Feedback
from votary.records.outcomes.intake import FeedbackIntake
from votary.records.outcomes.reading import Outcomes
from votary.records.outcomes.upkeep import Upkeep
from votary.records.outcomes.writer import OutcomeWriter
from votary.registry import Serving, Version
from votary.scoring.arms import score_rows
from votary.scoring.batches import RequestRows
from votary.settings import Settings

DAY = 86_400


def build(name="churn", combiner=None, members=None, **keys):
    rows = people(600, seed=100)
    members = members or example_members()[name]
    return ensembles.build(members, combiner, X=rows[list(ROW)], y=rows[name], **keys)


built = cache(build)
CASCADE = {
    "kind": "cascade",
    "stages": [
        {"member": "linear", "threshold": 0.9},
        {"member": "boost", "threshold": 0.7},
        {"member": "forest"},
    ],
}


class Shop:
    def __init__(self, store, ensemble, **settings):
        self.store, self.clock = store, store.now
        self.configure(**settings)
        self.serve(ensemble)

    def configure(self, **settings):
        self.settings = Settings(**settings)
        self.upkeep, self.outcomes = Upkeep(self.store, self.settings), Outcomes(self.store, self.settings)
        self.writer = OutcomeWriter(self.store, self.upkeep, None)
        self.intake = FeedbackIntake(self.store, self.settings, lambda: None)

    def serve(self, ensemble):
        with self.store.editing("shop") as catalog:
            definition = {"combiner": {"adapt": ensemble.combiner.adapts}}
            manifest = {"files": [], "definition": definition, "description": ensemble.description}
            number = catalog.add_version(manifest)
            catalog.set_live(number, "apply", {})
        self.live = Version("shop", number, ensemble, {})

    def predict(self, rows, ids=None, days=0, pieces=1):
        """Answer a frame's rows so many days ago, under their index unless there are `ids`."""
        ids, queued = list(map(str, rows.index if ids is None else ids)), []
        table = as_table(self.live.ensemble.schema, rows[list(ROW)])
        for piece in np.array_split(np.arange(len(rows)), pieces):
            request = RequestRows(table[piece], range(len(piece)), "", None, [ids[i] for i in piece], None)
            (batch,) = score_rows(Serving(self.live), [request], None, False, False).batches
            queued.append(QueuedBatch(batch, time.time() - days * DAY, 0))
        self.writer.prepare(queued)
        self.writer.save()

    def label(self, labels, days=0, trusted=True):
        """Send a series or a dict of labels by id so many days ago, and return the receipt."""
        feedback, labels = Feedback(self.live.ensemble.classes, trusted=trusted), dict(labels.items())
        feedback.add({"id": list(map(str, labels)), "label": list(labels.values())})
        # The database's clock may be cut to milliseconds, which must not put a label before its prediction.
        self.store.now = self.clock - days * DAY + 0.002
        try:
            self.intake.save("shop", feedback)
        finally:
            self.store.now = self.clock
        time.sleep(0.003)
        return feedback.receipt

    def later(self, days):
        """Run the upkeep as if so many days had passed."""
        self.store.now = self.clock + days * DAY
        try:
            self.upkeep.run()
        finally:
            self.store.now = self.clock

    def history(self, **options):
        return self.outcomes.read(self.live, **options)

    def quality(self, every=DAY, by=None, **options):
        return make_quality(self.live, self.history(**options), every, by)
