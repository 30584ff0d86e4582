"""The routes that score, one for each entry of `SCORING`. Small requests bypass them in `Connection`."""

import asyncio
from collections.abc import Callable, Coroutine
from time import perf_counter
from typing import Annotated, Any

import fastapi
from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from ensembles.errors import VotaryError, quoted
from votary.access import CALLER
from votary.errors import HEADERS, NotFoundError
from votary.http.limits import read_rows_body
from votary.protocols import SCORING
from votary.routes.documentation import OPERATIONS
from votary.scoring.codec import Codec
from votary.scoring.request import Query, Reply, ScoringRequest
from votary.worker import CurrentWorker

CHUNK = 2**20  # the most bytes in one write

router = APIRouter(dependencies=[CALLER])


class _ReplyResponse(Response):
    """Sends a reply's chunks as fast as the client reads them, without joining them into a second copy."""

    def __init__(self, reply: Reply) -> None:
        headers = {**(reply.headers or HEADERS.get(reply.status, {}))}
        headers["content-length"] = str(sum(map(len, reply.chunks)))
        super().__init__(None, reply.status, headers, reply.media_type)
        self._chunks = reply.chunks

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        for chunk in self._chunks:
            for start in range(0, len(chunk), CHUNK):
                await send(
                    {
                        "type": "http.response.body",
                        "body": bytes(chunk[start : start + CHUNK]),
                        "more_body": True,
                    }
                )
                if len(chunk) > CHUNK // 16:
                    await asyncio.sleep(0)  # lets other requests run between large writes
        await send({"type": "http.response.body"})


def _endpoint(codec_type: type[Codec]) -> Callable[..., Coroutine[Any, Any, Response]]:
    async def score(
        request: Request, worker: CurrentWorker, query: Annotated[Query, fastapi.Query()]
    ) -> Response:
        answered: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        path = request.path_params
        name = path.get("name") or codec_type.default_name(worker.registry, worker.settings)
        if "version" in path:
            query = query.model_copy(update={"version": version_number(path["version"])})
        request.scope["ensemble"] = name
        body, headers = await read_rows_body(request, worker.settings), dict(request.headers.raw)
        codec = codec_type(ScoringRequest(name, query, headers, body, perf_counter()), worker.settings)
        job = worker.scorer.submit(codec, lambda _, reply: answered.set_result(reply))
        gone = asyncio.ensure_future(request.receive())  # after the body, the only message is a disconnect
        try:
            await asyncio.wait([answered, gone], return_when=asyncio.FIRST_COMPLETED)  # type: ignore[type-var]
        finally:
            gone.cancel()
            job.cancel()
        if not answered.done():
            raise ClientDisconnect
        return _ReplyResponse(answered.result())

    return score


def version_number(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 12):
        raise NotFoundError(
            f"There is no version {quoted(text)}: versions are numbers.", code="unknown_version"
        )
    return int(text)


def _route_class(codec_type: type[Codec]) -> type[APIRoute]:
    class Route(APIRoute):
        """Answers in the protocol's own error format, even for an error raised before the body is read."""

        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handle = super().get_route_handler()

            async def handler(request: Request) -> Response:
                try:
                    return await handle(request)
                except VotaryError as error:
                    return _ReplyResponse(codec_type.encode_error(error))

            return handler

    return Route


for path, codec_type in SCORING.items():
    router.add_api_route(
        path,
        _endpoint(codec_type),
        methods=["POST"],
        name=codec_type.route,
        route_class_override=_route_class(codec_type),
        **OPERATIONS[path],
    )
