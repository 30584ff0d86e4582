"""Lets an experiment's arm with `adapt: true` learn from the rows that other arms answer.

It needs every member's output, and control may skip some: those without weight, or a cascade's later stages.
So while such an arm runs, the skipped members run after the reply, for the outcomes alone.
"""

from dataclasses import replace

from ensembles.combiners.panel import Panel
from ensembles.errors import InputError
from ensembles.members.outputs import Outputs
from votary.records.backlog import QueuedBatch
from votary.records.outcomes.writer import OutcomeWriter
from votary.scoring.batches import ScoredBatch


class CompletingWriter(OutcomeWriter):
    def prepare(self, queued: list[QueuedBatch]) -> None:
        super().prepare(
            [
                each._replace(batch=_completed(each.batch)) if each.batch.experiment else each
                for each in queued
            ]
        )


def _completed(batch: ScoredBatch) -> ScoredBatch:
    assert batch.experiment
    if all(arm.revision is None for arm in batch.experiment.arms.values()) or batch.result.ran.all():
        return batch
    roster, ran = batch.version.ensemble.roster, batch.result.ran.reshape(-1, len(batch.result.names))
    whole = [member for m, member in enumerate(roster.members) if ran[:, m].all()]
    # A native member could hang, and would hold up every ensemble's outcomes.
    if not all(member.compiled or member in whole for member in roster.members):
        return batch
    # The shadow arms read the batch's own outputs on another thread, so those are not added to.
    outputs = Outputs(batch.table, {member.key: batch.outputs.of(member) for member in whole})
    try:
        panel = Panel(roster, outputs).ask_all()
    except InputError:
        return batch
    return replace(batch, outputs=outputs, result=replace(batch.result, votes=panel.votes(), ran=panel.ran))
