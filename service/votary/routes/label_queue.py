"""The route of an experiment's label queue. It needs the admin token, since it shows ids and inputs."""

from typing import Annotated

from fastapi import APIRouter, Query

from votary.access import ADMIN
from votary.experiments.queue_reader import read_queue
from votary.experiments.writer import ExperimentWriter
from votary.records.decisions import DecisionWriter
from votary.replies import LabelQueue
from votary.worker import CurrentWorker

router = APIRouter(prefix="/v1/ensembles/{name}", tags=["experiments"], dependencies=[ADMIN])


@router.get("/experiments/{experiment}/queue")
def label_queue(
    name: str,
    experiment: str,
    worker: CurrentWorker,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
    offset: Annotated[int, Query(ge=0, le=10**9, description="How many of the oldest to pass over.")] = 0,
) -> LabelQueue:
    """The rows whose labels can decide the experiment, oldest first. Send their labels as feedback."""
    worker.recorder.catch_up(ExperimentWriter)
    worker.recorder.catch_up(DecisionWriter)
    return read_queue(worker.experiments, worker.outcomes, name, experiment, slice(offset, offset + limit))
