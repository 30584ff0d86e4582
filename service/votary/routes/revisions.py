"""The route that shows what `adapt` has learned from live labels."""

from typing import Annotated

from fastapi import APIRouter, Query

from ensembles.errors import quoted
from votary.access import ADMIN
from votary.errors import NotFoundError
from votary.replies import Revisions
from votary.store.adaptations import read_adaptations, read_revisions
from votary.store.store import MAX_VERSION
from votary.worker import CurrentWorker

router = APIRouter(prefix="/v1/ensembles/{name}", tags=["quality"], dependencies=[ADMIN])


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
