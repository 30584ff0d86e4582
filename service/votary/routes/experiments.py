"""Experiments, and the decisions that `--record` keeps. All of it needs the admin token."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, ValidationError

from ensembles.errors import VotaryError, quoted
from votary.access import ADMIN
from votary.changes.operations import Outcome
from votary.errors import NotFoundError
from votary.experiments.decisions import look_up
from votary.experiments.shapes import Decisions, Experiment, Listing, Promote, Report, Start, Started
from votary.routes.change_requests import Asked, answer, body_of, read_object
from votary.worker import CurrentWorker

router = APIRouter(prefix="/v1/ensembles/{name}", tags=["experiments"], dependencies=[ADMIN])

Shape = TypeVar("Shape", bound=BaseModel)


def _body(shape: type[BaseModel]) -> dict[str, Any]:
    schema = shape.model_json_schema()
    parts = schema.pop("$defs", {})

    def inlined(value: Any) -> Any:
        if isinstance(value, dict) and "$ref" in value:
            return inlined(parts[value["$ref"].rpartition("/")[2]])
        if isinstance(value, dict):
            return {key: inlined(item) for key, item in value.items()}
        return [inlined(item) for item in value] if isinstance(value, list) else value

    return body_of("application/json", inlined(schema))


async def _read(request: Request, shape: type[Shape]) -> Shape:
    try:
        return shape.model_validate(await read_object(request))
    except ValidationError as error:
        causes = [_cause(problem) for problem in error.errors()[:5]]
        raise VotaryError(" ".join(causes), code="bad_request") from None


def _cause(problem: Mapping[str, Any]) -> str:
    place = ".".join(str(part)[:64] for part in problem["loc"] if part != "[key]")
    cause = {
        "missing": "This is required",
        "model_type": "This must be an object",
        "extra_forbidden": "There is no such key",
        "string_pattern_mismatch": 'A name has letters and digits, and after the first also "_", "-" and "."',
    }.get(problem["type"], problem["msg"].removeprefix("Value error, "))
    return f"`{place}`: {cause}." if place else f"{cause}."


@router.post("/experiments", response_model=Started, openapi_extra=_body(Start))
async def start_experiment(name: str, request: Request, ask: Asked, worker: CurrentWorker) -> Any:
    """Build the arms, and start comparing them with the live version on every worker."""
    if ask.dry_run:
        raise VotaryError(
            "An experiment has no dry run. Try an arm's change by itself with ?dry_run=true.",
            code="bad_request",
        )
    start = await _read(request, Start)
    return await answer(
        request,
        lambda progress: worker.experiments.start(name, start, replace(ask, route="arm", progress=progress)),
    )


@router.get("/experiments")
def list_experiments(name: str, worker: CurrentWorker) -> Listing:
    return worker.experiments.listing(name)


@router.get("/experiments/{experiment}")
def report_experiment(name: str, experiment: str, worker: CurrentWorker) -> Report:
    """How each arm is doing. Its verdicts stay valid however often it is read."""
    worker.recorder.catch_up_experiments()
    return worker.experiments.report(name, experiment)


@router.post("/experiments/{experiment}/promote", response_model=Outcome, openapi_extra=_body(Promote))
async def promote_arm(name: str, experiment: str, request: Request, ask: Asked, worker: CurrentWorker) -> Any:
    """Make an arm live, and end the experiment."""
    arm = (await _read(request, Promote)).arm
    return await answer(
        request,
        lambda progress: worker.experiments.end(name, experiment, replace(ask, progress=progress), arm),
    )


@router.post("/experiments/{experiment}/stop", response_model=Outcome)
async def stop_experiment(
    name: str, experiment: str, request: Request, ask: Asked, worker: CurrentWorker
) -> Any:
    """End an experiment and keep control. Feedback that comes later still counts."""
    return await answer(
        request, lambda progress: worker.experiments.end(name, experiment, replace(ask, progress=progress))
    )


@router.delete("/experiments/{experiment}")
def delete_experiment(name: str, experiment: str, ask: Asked, worker: CurrentWorker) -> Experiment:
    """Delete an ended experiment with its records, and leave its arms' versions to clean-up."""
    return worker.experiments.delete(name, experiment, dry_run=ask.dry_run)


@router.get("/predictions/{id:path}")
def past_decision(
    name: str,
    id: str,
    worker: CurrentWorker,
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> Decisions:
    """What was answered under an id while `--record` was on, explained by the version that answered."""
    worker.recorder.catch_up_decisions()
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
