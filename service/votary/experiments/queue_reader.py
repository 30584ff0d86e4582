"""Hands out the rows of a label queue. It is worked out from the records and the feedback each time."""

import math
import time
from datetime import UTC, datetime

from ensembles.errors import quoted
from votary.errors import ConflictError
from votary.experiments.analysis.dataset import make_dataset
from votary.experiments.analysis.queued import Queue
from votary.experiments.label_queue.ids import read_ids
from votary.experiments.lifecycle import Experiments, claim_of
from votary.experiments.plan import Plan
from votary.records.decisions import recorded_inputs
from votary.records.outcomes.reading import Outcomes
from votary.replies import LabelQueue, QueuedRow


def read_queue(
    experiments: Experiments, outcomes: Outcomes, name: str, experiment: str, page: slice
) -> LabelQueue:
    store = experiments.store
    stored = store.experiment(name, experiment)
    plan, claim = Plan.model_validate(stored.plan), claim_of(stored)
    if plan.labels != "queue":
        raise ConflictError(
            f"{quoted(experiment)} has no label queue, so label any of its rows. For a queue, start an "
            'experiment with "labels": "queue".',
            code="no_queue",
        )
    with experiments.reporting, store.reading() as db:
        # `auto` acts only on trusted labels, so under it no other label takes a row off the queue.
        records, period = claim.records.read_whole(db), (stored.started_at, math.inf)
        data = make_dataset(plan, records, claim.feedback(db), period, time.time(), trusted_only=plan.auto)
        unlabelled = Queue(data).unlabelled
        chosen = data.records[unlabelled[page]]
        ids = read_ids(db, stored.id, chosen["key"])
    outcomes.mark_queued(name, chosen["key"])
    rows = [(*row_id, at) for row_id, at in zip(ids, chosen["time"].tolist(), strict=True) if row_id]
    inputs = recorded_inputs(store, name, experiment, [(str(sent), row) for sent, row, _ in rows])
    return LabelQueue(
        queue=[
            QueuedRow(
                id=sent, row=row, at=datetime.fromtimestamp(at, UTC), inputs=inputs.get((str(sent), row))
            )
            for sent, row, at in rows
        ],
        queued=len(unlabelled),
    )
