"""The routes that replay combiners on live labels, and that show what `adapt` has learned from them."""

import json
from typing import Annotated

from fastapi import APIRouter, Query

from ensembles.errors import quoted
from ensembles.options import Duration
from votary.access import ADMIN
from votary.errors import BadRequestError, NotFoundError
from votary.records.outcomes.writer import OutcomeWriter
from votary.replies import Backtest, Revisions
from votary.store.adaptations import read_adaptations, read_revisions
from votary.store.store import MAX_VERSION
from votary.worker import CurrentWorker

router = APIRouter(prefix="/v1/ensembles/{name}", tags=["quality"], dependencies=[ADMIN])


@router.get("/compare", response_model_exclude_unset=True)
def compare(
    name: str,
    worker: CurrentWorker,
    since: Annotated[
        Duration | None, Query(description='Such as "30d". By default, all that is kept.')
    ] = None,
    metric: Annotated[
        str | None,
        Query(max_length=10_000, description='A name, or JSON such as {"cost": {"no": 1, "yes": 5}}.'),
    ] = None,
) -> Backtest:
    """Rank the members, and the combiners that need no inputs, on the recorded outputs and their labels."""
    from votary.quality.backtest import run_backtest

    live, wanted = worker.registry.get(name).live, metric
    if metric and metric.lstrip().startswith("{"):
        try:
            wanted = json.loads(metric)
        except (ValueError, RecursionError):
            raise BadRequestError(f"`metric` is neither a name nor JSON: {quoted(metric)}.") from None
    worker.recorder.catch_up(OutcomeWriter)
    return Backtest.model_validate(run_backtest(worker.outcomes, live, since, wanted))


@router.get("/revisions")
def revisions(
    name: str,
    worker: CurrentWorker,
    version: Annotated[
        int | None, Query(ge=1, le=MAX_VERSION, description="By default, the live one.")
    ] = None,
) -> Revisions:
    """How the weights of a version with `adapt: true` have moved. Older revisions are thinned out."""
    number = version or worker.registry.get(name).live.number
    members = worker.store.manifest(name, number)["description"]["members"]
    if not (state := read_adaptations(worker.store, [(name, number)]).get((name, number))):
        raise NotFoundError(
            f"Version {number} of {quoted(name)} has no revisions. Give its combiner `adapt: true`.",
            code="not_adaptive",
        )
    weights = {member: about["weight"] for member, about in members.items()}
    entries = read_revisions(worker.store, state)
    # Revision 0 dates from the build, or from the last rollback.
    entries.append({"revision": 0, "at": state.since, "labels": 0, "weights": weights})
    entries.sort(key=lambda entry: entry["at"], reverse=True)
    shown = {"ensemble": name, "version": number, "revision": state.revision, "paused": state.paused}
    return Revisions.model_validate(shown | {"revisions": entries})
