"""The routes that list and describe the ensembles that are being served."""

from typing import Any

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from votary.access import CALLER
from votary.registry import Serving
from votary.worker import CurrentWorker

router = APIRouter(prefix="/v1/ensembles", tags=["ensembles"], dependencies=[CALLER])

STORE_KEY = "(store)"  # where `problems` tells of an outage. No ensemble can have this name.


class Description(BaseModel, extra="allow"):
    name: str
    version: int = Field(description="The live version.")
    experiment: str | None = Field(description="The experiment that is running.")
    task: str
    classes: list[Any] | None = None
    inputs: list[dict[str, Any]] = Field(description="The columns, in the order that a list row has them.")
    example: dict[str, Any] = Field(description="A made-up typical row.")
    combiner: dict[str, Any]
    members: dict[str, dict[str, Any]]
    scores: dict[str, Any] | None = Field(None, description="The ensemble's scores on the rows of `data`.")


class Ensembles(BaseModel):
    ensembles: list[Description]
    problems: dict[str, str] = Field(
        description="By name, what is not served, is failing or is outdated, and why."
    )


@router.get("")
async def list_ensembles(request: Request, worker: CurrentWorker) -> Ensembles:
    described = [_describe(serving) for serving in worker.registry.serving.values()]
    problems = worker.registry.current_problems(for_admin=worker.access.is_admin(dict(request.headers.raw)))
    outage = {STORE_KEY: problems.store} if problems.store else {}
    return Ensembles(ensembles=described, problems=problems.ensembles | outage)


@router.get("/{name}")
async def describe_ensemble(name: str, worker: CurrentWorker) -> Description:
    return _describe(worker.registry.get(name))


def _describe(serving: Serving) -> Description:
    live, running = serving.live, serving.experiment
    own = {"name": live.name, "version": live.number, "experiment": running and running.name}
    return Description.model_validate(own | live.manifest["description"])
