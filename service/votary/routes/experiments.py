"""The routes for experiments, and for the decisions that `--record` keeps. All need the admin token."""

from dataclasses import replace
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, ValidationError

from ensembles.definition.messages import describe_problems
from ensembles.errors import VotaryError, quoted
from votary.access import ADMIN
from votary.changes.build_pool import Progress
from votary.errors import NotFoundError
from votary.experiments.bodies import Promote, Start
from votary.experiments.writer import ExperimentWriter
from votary.records.decisions import DecisionWriter, look_up
from votary.replies import Decisions, Experiment, ExperimentList, Outcome, Report, StartedExperiment
from votary.routes.change_requests import RequestedOptions, answer, body_of, read_object
from votary.worker import CurrentWorker

router = APIRouter(prefix="/v1/ensembles/{name}", tags=["experiments"], dependencies=[ADMIN])

Body = TypeVar("Body", bound=BaseModel)


def _body(model: type[BaseModel]) -> dict[str, Any]:
    """The OpenAPI entry of a body that a route reads by itself. FastAPI would not resolve its `$ref`s."""
    schema = model.model_json_schema()
    parts = schema.pop("$defs", {})

    def inlined(value: Any) -> Any:
        if isinstance(value, dict) and "$ref" in value:
            return inlined(parts[value["$ref"].rpartition("/")[2]])
        if isinstance(value, dict):
            return {key: inlined(item) for key, item in value.items()}
        return [inlined(item) for item in value] if isinstance(value, list) else value

    return body_of("application/json", inlined(schema))


async def _read(request: Request, model: type[Body]) -> Body:
    body = await read_object(request)
    try:
        return model.model_validate(body)
    except ValidationError as error:
        raise VotaryError(describe_problems(error.errors(), body, model), code="bad_request") from None


@router.post("/experiments", response_model=StartedExperiment, openapi_extra=_body(Start))
async def start_experiment(
    name: str, request: Request, options: RequestedOptions, worker: CurrentWorker
) -> Any:
    """Build the arms, and start comparing them with the live version on every worker.

    The reply estimates the labels that a verdict will take. A dry run gives that, and starts nothing.
    """
    start = await _read(request, Start)
    return await answer(
        request,
        lambda progress: worker.starter.start(name, start, replace(options, route="arm", progress=progress)),
    )


@router.get("/experiments")
def list_experiments(name: str, worker: CurrentWorker) -> ExperimentList:
    return worker.experiments.listing(name)


@router.get("/experiments/{experiment}")
def report_experiment(name: str, experiment: str, worker: CurrentWorker) -> Report:
    """How each arm is doing. Its verdicts stay valid however often it is read."""
    worker.recorder.catch_up(ExperimentWriter)
    return worker.experiments.report(name, experiment)


@router.post("/experiments/{experiment}/promote", response_model=Outcome, openapi_extra=_body(Promote))
async def promote_arm(
    name: str, experiment: str, request: Request, options: RequestedOptions, worker: CurrentWorker
) -> Any:
    """Make an arm live, and end the experiment. One that is `worse` needs `allow=worse`."""
    arm = (await _read(request, Promote)).arm

    def promote(progress: Progress) -> Outcome:
        worker.recorder.catch_up(ExperimentWriter)
        return worker.experiments.end(name, experiment, replace(options, progress=progress), arm)

    return await answer(request, promote)


@router.post("/experiments/{experiment}/stop", response_model=Outcome)
async def stop_experiment(
    name: str, experiment: str, request: Request, options: RequestedOptions, worker: CurrentWorker
) -> Any:
    """End an experiment and keep control. Feedback that comes later still counts."""
    return await answer(
        request,
        lambda progress: worker.experiments.end(name, experiment, replace(options, progress=progress)),
    )


@router.delete("/experiments/{experiment}")
def delete_experiment(
    name: str, experiment: str, options: RequestedOptions, worker: CurrentWorker
) -> Experiment:
    """Delete an ended experiment with its records, and leave its arms' versions to clean-up."""
    return worker.experiments.delete(name, experiment, dry_run=options.dry_run)


@router.get("/predictions/{id:path}")
def past_decision(
    name: str,
    id: str,
    worker: CurrentWorker,
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> Decisions:
    """What was answered under an id while `--record` was on, explained by the version that answered."""
    worker.recorder.catch_up(DecisionWriter)
    found = look_up(worker.store, worker.registry, name, id, offset, limit + 1)
    if not found and not offset:
        worker.registry.get(name)
        days = worker.settings.record
        kept = (
            f"They are kept for {days:g} days."
            if days
            else "Start the server with --record DAYS to keep them."
        )
        raise NotFoundError(
            f"No prediction is on record under {quoted(id)}. {kept}", code="unknown_prediction"
        )
    return Decisions(id=id, ensemble=name, predictions=found[:limit], more=len(found) > limit)
