"""What all changing routes share: a change's options, its JSON body, and a reply that can show progress."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any

from fastapi import Depends, Header, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from ensembles.definition.model import GUARDS
from ensembles.errors import VotaryError, quoted, suggestion
from votary.changes.build_pool import Progress
from votary.changes.operations import ChangeOptions
from votary.errors import BadRequestError, describe_error
from votary.scoring import large_json

LINES = "application/x-ndjson"
KEEP_ALIVE = 10  # seconds between lines, so that no proxy takes a long step for a dead server


async def _ask(
    request: Request,
    allow: Annotated[list[str] | None, Query(description=f"Guards to let pass: {', '.join(GUARDS)}.")] = None,
    dry_run: Annotated[bool, Query(description="Only report what would happen.")] = False,
    if_match: Annotated[str | None, Header(description='The version that must be live, like "3".')] = None,
) -> ChangeOptions:
    known = ("allow", "dry_run")
    for name in request.query_params.keys() - known:  # a misspelt dry_run would make a real change
        raise VotaryError(f"There is no option {quoted(name)}. {suggestion(name, known)}", code="bad_request")
    guards = ",".join(allow or ()).replace(",", " ").split()
    for guard in set(guards).difference(GUARDS):
        raise VotaryError(
            f"There is no guard {quoted(guard)}. {suggestion(guard, GUARDS)}", code="bad_request"
        )
    return ChangeOptions("", allow=guards, dry_run=dry_run, if_match=_versions(if_match))


Asked = Annotated[ChangeOptions, Depends(_ask)]


def _versions(if_match: str | None) -> list[int] | range | None:
    if if_match is None:
        return None
    if if_match.strip() == "*":
        return range(1, 2**31)
    tags = [re.fullmatch(r'\s*(?:W/)?"?([0-9]{1,10})"?\s*', tag) for tag in if_match.split(",")]
    if not all(tags):
        raise BadRequestError(f'If-Match must name a version, like "3", and not {quoted(if_match)}.')
    return [int(tag[1]) for tag in tags if tag]


async def read_object(request: Request, *, required: bool = True) -> dict[str, Any]:
    """A JSON object, whatever type the request gives it: `curl -d` calls everything a form."""
    body = await request.body()
    if not required and not body.strip():
        return {}
    value = large_json.parse(body)
    if not isinstance(value, dict):
        raise VotaryError(f"The body must be a JSON object, and not {quoted(value)}.", code="bad_request")
    return json.loads(json.dumps(value, default=list)) if len(body) > large_json.PIECE else value


async def answer(request: Request, work: Callable[[Progress], BaseModel]) -> Any:
    """Do blocking work. A client that accepts lines of JSON gets each step, then the status and the body."""
    if LINES not in request.headers.get("accept", ""):
        return await run_in_threadpool(work, lambda _: None)
    loop = asyncio.get_running_loop()
    lines: asyncio.Queue[dict[str, Any]] = asyncio.Queue()

    def send(**line: Any) -> None:
        loop.call_soon_threadsafe(lines.put_nowait, line)

    def run() -> None:
        try:
            status, body = 200, work(lambda step: send(step=step)).model_dump(mode="json")
        except Exception as error:
            status, body = describe_error(error)
        send(status=status, body=body)

    async def stream() -> AsyncIterator[str]:
        working = asyncio.create_task(run_in_threadpool(run))
        line: dict[str, Any] = {"step": "Working"}
        while "status" not in line:
            try:
                line, last = await asyncio.wait_for(lines.get(), KEEP_ALIVE), line
                if line == last:
                    continue
            except TimeoutError:
                pass
            yield json.dumps(line) + "\n"
        await working

    return StreamingResponse(stream(), media_type=LINES, headers={"x-accel-buffering": "no"})


def body_of(content_type: str, schema: dict[str, Any], *, required: bool = True) -> dict[str, Any]:
    """Describes a body that the route reads itself, since FastAPI would read it before checking the token."""
    return {"requestBody": {"required": required, "content": {content_type: {"schema": schema}}}}
