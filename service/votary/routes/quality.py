"""The routes that score an ensemble, or other combiners, on its outcomes. They need the admin token."""

import json
import threading
import time
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from ensembles.errors import quoted
from ensembles.options import Duration
from votary.access import ADMIN
from votary.errors import BadRequestError
from votary.records.outcomes.reading import EXPIRE_TOO_SOON
from votary.records.outcomes.writer import OutcomeWriter
from votary.replies import Backtest, Quality
from votary.store.cleanup import DAY
from votary.worker import CurrentWorker

router = APIRouter(prefix="/v1/ensembles/{name}", tags=["quality"], dependencies=[ADMIN])

# Only one reply is made at a time, since each holds all the outcomes of its period in memory.
_reading = threading.Lock()


class OutcomesQuery(BaseModel, extra="forbid"):
    since: Duration | None = Field(None, description='How far back: "30d". By default, all that is kept.')

    def start(self) -> float:
        return 0 if self.since is None else time.time() - self.since


class QualityQuery(OutcomesQuery):
    every: Annotated[Duration, Field(ge=1)] = Field(DAY, description='The length of a period: "1d".')
    by: str | None = Field(None, description="One of the definition's `segments`. By default the first.")


class BacktestQuery(OutcomesQuery):
    metric: str | None = Field(
        None, max_length=10_000, description='A name, or JSON such as {"cost": {"no": 1, "yes": 5}}.'
    )


@router.get("/quality")
def quality(name: str, query: Annotated[QualityQuery, Query()], worker: CurrentWorker) -> Quality:
    """How the ensemble and its members have done on the rows that feedback has labelled."""
    from votary.quality.report import make_quality

    live, settings = worker.registry.get(name).live, worker.settings
    worker.recorder.catch_up(OutcomeWriter)
    with _reading:
        history = worker.outcomes.read(live, query.start())
        found = make_quality(live, history, query.every, query.by)
    delay = live.ensemble.description.get("label_delay", 0)
    if not settings.outcome_days:
        found.warnings.append("No outcomes are recorded or read, since VOTARY_OUTCOME_DAYS is 0.")
    elif delay >= settings.outcome_days * DAY:
        found.warnings.append(EXPIRE_TOO_SOON)
    elif query.since is not None and delay >= query.since:
        found.warnings.append("Only rows older than `label_delay` count. Give a longer `since`.")
    elif not (found.rows or found.waiting or found.queued or found.repeated):
        longer = "" if query.since is None else "a longer `since`, or give "
        found.warnings.append(
            f"No row is on record. Give {longer}predictions an `id` or an `id_column`, for labels to name."
        )
    return found


@router.get("/compare", response_model_exclude_unset=True)
def compare(name: str, query: Annotated[BacktestQuery, Query()], worker: CurrentWorker) -> Backtest:
    """Rank the members, and the combiners that need no inputs, on the recorded outputs and their labels."""
    from votary.quality.backtest import run_backtest

    live, metric = worker.registry.get(name).live, query.metric
    if metric and metric.lstrip().startswith("{"):
        try:
            metric = json.loads(metric)
        except (ValueError, RecursionError):
            raise BadRequestError(f"`metric` is neither a name nor JSON: {quoted(metric)}.") from None
    worker.recorder.catch_up(OutcomeWriter)
    return Backtest.model_validate(run_backtest(worker.outcomes, live, query.start(), metric))
