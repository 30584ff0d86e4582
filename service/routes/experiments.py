"""Experiments, and the decisions that `--record` keeps. All of it needs the admin token."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, ValidationError

from ensembles.errors import VotaryError, quoted
from service.access import ADMIN
from service.changes import Outcome
from service.context import Served
from service.errors import NotFoundError
from service.experiments.decisions import look_up
from service.experiments.shapes import Decisions, Experiment, Listing, Promote, Report, Start, Started
from service.routes.asking import Asked, answer, body_of, read_object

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
async def start_experiment(name: str, request: Request, ask: Asked, service: Served) -> Any:
    """Build the arms, and start comparing them with the live version on every worker."""
    if ask.dry_run:
        raise VotaryError(
            "An experiment has no dry run. Try an arm's change by itself with ?dry_run=true.",
            code="bad_request",
        )
    start = await _read(request, Start)
    return await answer(
        request,
        lambda progress: service.experiments.start(name, start, replace(ask, route="arm", progress=progress)),
    )


@router.get("/experiments")
def list_experiments(name: str, service: Served) -> Listing:
    return service.experiments.listing(name)


@router.get("/experiments/{experiment}")
def report_experiment(name: str, experiment: str, service: Served) -> Report:
    """How each arm is doing. Its verdicts stay valid however often it is read."""
    service.recorder.catch_up_experiments()
    return service.experiments.report(name, experiment)


@router.post("/experiments/{experiment}/promote", response_model=Outcome, openapi_extra=_body(Promote))
async def promote_arm(name: str, experiment: str, request: Request, ask: Asked, service: Served) -> Any:
    """Make an arm live, and end the experiment."""
    arm = (await _read(request, Promote)).arm
    return await answer(
        request,
        lambda progress: service.experiments.end(name, experiment, replace(ask, progress=progress), arm),
    )


@router.post("/experiments/{experiment}/stop", response_model=Outcome)
async def stop_experiment(name: str, experiment: str, request: Request, ask: Asked, service: Served) -> Any:
    """End an experiment and keep control. Feedback that comes later still counts."""
    return await answer(
        request, lambda progress: service.experiments.end(name, experiment, replace(ask, progress=progress))
    )


@router.delete("/experiments/{experiment}")
def delete_experiment(name: str, experiment: str, ask: Asked, service: Served) -> Experiment:
    """Delete an ended experiment with its records, and leave its arms' versions to clean-up."""
    return service.experiments.delete(name, experiment, dry_run=ask.dry_run)


@router.get("/predictions/{id:path}")
def past_decision(
    name: str,
    id: str,
    service: Served,
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> Decisions:
    """What was answered under an id while `--record` was on, explained by the version that answered."""
    service.recorder.catch_up_decisions()
    found = look_up(service.store, service.registry, name, id, offset, limit + 1)
    if not found and not offset:
        service.registry.get(name)
        days = service.settings.record
        kept = (
            f"They are kept for {days:g} days."
            if days
            else "Start the server with --record DAYS to keep them."
        )
        raise NotFoundError(
            f"No prediction is on record under {quoted(id)}. {kept}", code="unknown_prediction"
        )
    return Decisions(id=id, ensemble=name, predictions=found[:limit], more=len(found) > limit)
