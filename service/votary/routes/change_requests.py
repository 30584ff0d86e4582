"""What the routes that make changes share: options, JSON bodies, and replies that stream progress."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from typing import Annotated, Any

from fastapi import Depends, Header, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from ensembles.definition.model import GUARDS
from ensembles.errors import VotaryError, quoted, suggestion
from votary.changes.build_pool import Progress
from votary.changes.options import ChangeOptions
from votary.changes.provenance import MAX_NAME, MAX_NOTE
from votary.errors import BadRequestError, describe_error
from votary.scoring import large_json

NDJSON = "application/x-ndjson"
OPTIONS = ("allow", "dry_run", "no_worse", "note", "file_name")
PROGRESS_SECONDS = 10  # a step is repeated this often, so that no proxy times out during a long one


async def _read_options(
    allow: Annotated[list[str] | None, Query(description=f"Guards to let pass: {', '.join(GUARDS)}.")] = None,
    dry_run: Annotated[bool, Query(description="Only report what would happen.")] = False,
    no_worse: Annotated[
        str | None, Query(description="Refuse unless this metric is shown to be no worse than it is live.")
    ] = None,
    note: Annotated[str, Query(description=f"For the history: at most {MAX_NOTE:,} characters.")] = "",
    file_name: Annotated[
        list[str] | None, Query(description="An uploaded file's name for the history, as DIGEST:NAME.")
    ] = None,
    if_match: Annotated[str | None, Header(description='The version that must be live, like "3".')] = None,
) -> ChangeOptions:
    """The options that the request gives. Each route fills in its own name and its progress callback."""
    guards = ",".join(allow or ()).replace(",", " ").split()
    if unknown := set(guards).difference(GUARDS):
        guard = min(unknown)
        raise VotaryError(
            f"There is no guard {quoted(guard)}. {suggestion(guard, GUARDS)}", code="bad_request"
        )
    if len(note) > MAX_NOTE:
        message = f"The note has {len(note):,} characters, and the limit is {MAX_NOTE:,}. Shorten it."
        raise VotaryError(message, code="bad_request")
    return ChangeOptions(
        "",
        allow=guards,
        dry_run=dry_run,
        no_worse=no_worse,
        note=note,
        if_match=_parse_if_match(if_match),
        file_names=dict(map(_parse_file_name, file_name or ())),
    )


_CommonOptions = Annotated[ChangeOptions, Depends(_read_options)]


async def _without_canary(request: Request, options: _CommonOptions) -> ChangeOptions:
    _refuse_unknown(request, OPTIONS)
    return options


async def _with_canary(
    request: Request,
    options: _CommonOptions,
    canary: Annotated[
        str | None, Query(description="Start the new version as a canary, judged by this metric.")
    ] = None,
    margin: Annotated[float | None, Query(description="How much worse the canary may be.")] = None,
    deadline: Annotated[str | None, Query(description="When control returns, such as 3d.")] = None,
) -> ChangeOptions:
    _refuse_unknown(request, (*OPTIONS, "canary", "margin", "deadline"))
    keys: dict[str, Any] = {"margin": margin, "deadline": deadline}
    keys = {key: value for key, value in keys.items() if value is not None}
    if canary is None:
        if keys:
            raise VotaryError(
                f"`{min(keys)}` belongs to a canary. Add --canary METRIC (?canary=), or leave it out.",
                code="bad_request",
            )
        return options
    metric = large_json.parse(canary.encode()) if canary.startswith("{") else canary  # a table of costs
    return replace(options, canary={"metric": metric, **keys})


RequestedOptions = Annotated[ChangeOptions, Depends(_without_canary)]
EditOptions = Annotated[ChangeOptions, Depends(_with_canary)]  # for the changes that build a version


def _refuse_unknown(request: Request, known: tuple[str, ...]) -> None:
    """A misspelt dry_run or canary would put a version live."""
    if unknown := request.query_params.keys() - known:
        name = min(unknown)
        raise VotaryError(f"There is no option {quoted(name)}. {suggestion(name, known)}", code="bad_request")


def _parse_file_name(text: str) -> tuple[str, str]:
    if not (match := re.fullmatch(r"(sha256:[0-9a-f]{64}):(.+)", text, re.DOTALL)):
        raise VotaryError(f"`file_name` is written DIGEST:NAME, and not {quoted(text)}.", code="bad_request")
    return match[1], match[2][:MAX_NAME]


def _parse_if_match(if_match: str | None) -> list[int] | range | None:
    if if_match is None:
        return None
    if if_match.strip() == "*":
        return range(1, 2**31)
    tags = [re.fullmatch(r'\s*(?:W/)?"?([0-9]{1,10})"?\s*', tag) for tag in if_match.split(",")]
    if not all(tags):
        raise BadRequestError(f'If-Match must name a version, like "3", and not {quoted(if_match)}.')
    return [int(tag[1]) for tag in tags if tag]


async def read_object(request: Request, *, required: bool = True) -> dict[str, Any]:
    """The body as a JSON object. Content-Type is ignored, because `curl -d` labels every body as a form."""
    body = await request.body()
    if not required and not body.strip():
        return {}
    value = large_json.parse(body)
    if not isinstance(value, dict):
        raise VotaryError(f"The body must be a JSON object, and not {quoted(value)}.", code="bad_request")
    return json.loads(json.dumps(value, default=list)) if len(body) > large_json.PIECE else value


async def answer(request: Request, work: Callable[[Progress], BaseModel]) -> Any:
    """Run `work` in a thread. A client that accepts NDJSON gets each step, then the status and the body."""
    if NDJSON not in request.headers.get("accept", ""):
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
                line, last = await asyncio.wait_for(lines.get(), PROGRESS_SECONDS), line
                if line == last:
                    continue
            except TimeoutError:
                pass
            yield json.dumps(line) + "\n"
        await working

    return StreamingResponse(stream(), media_type=NDJSON, headers={"x-accel-buffering": "no"})


def body_of(content_type: str, schema: dict[str, Any], *, required: bool = True) -> dict[str, Any]:
    """OpenAPI for a body that a route reads itself, since FastAPI would read it before the token's check."""
    return {"requestBody": {"required": required, "content": {content_type: {"schema": schema}}}}
