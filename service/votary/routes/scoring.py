"""The routes that score, one for each entry of `SCORING`. Small requests bypass them in `Connection`."""

import asyncio
from collections.abc import Callable, Coroutine
from time import perf_counter
from typing import Annotated, Any

import fastapi
from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect

from ensembles.errors import VotaryError
from votary.access import CALLER
from votary.http.limits import read_rows_body
from votary.http.replies import ReplyResponse, disconnection
from votary.protocols import SCORING
from votary.routes.documentation import OPERATIONS
from votary.scoring.codec import Codec
from votary.scoring.request import Query, Reply, ScoringRequest
from votary.worker import CurrentWorker

router = APIRouter(dependencies=[CALLER])


def _endpoint(codec_type: type[Codec]) -> Callable[..., Coroutine[Any, Any, Response]]:
    async def score(
        request: Request, worker: CurrentWorker, query: Annotated[Query, fastapi.Query()]
    ) -> Response:
        answered: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        path = request.path_params
        name = path.get("name") or codec_type.default_name(worker.registry, worker.settings)
        query = query.with_path(path)
        request.scope["ensemble"] = name
        body, headers = await read_rows_body(request, worker.settings), dict(request.headers.raw)
        codec = codec_type(ScoringRequest(name, query, headers, body, perf_counter()), worker.settings)
        job = worker.scorer.submit(codec, lambda _, reply: answered.set_result(reply))
        if watch := request.scope.get("watch_job"):  # `Connection` offers this, and Ray Serve does not
            watch(job)
        gone = asyncio.ensure_future(disconnection(request.receive))
        try:
            await asyncio.wait([answered, gone], return_when=asyncio.FIRST_COMPLETED)  # type: ignore[type-var]
        finally:
            gone.cancel()
            job.cancel()
        if not answered.done():
            raise ClientDisconnect
        return ReplyResponse(answered.result(), worker.memory)

    return score


def _route_class(codec_type: type[Codec]) -> type[APIRoute]:
    class Route(APIRoute):
        """Answers in the protocol's own error format, even for an error raised before the body is read."""

        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handle = super().get_route_handler()

            async def handler(request: Request) -> Response:
                try:
                    return await handle(request)
                except VotaryError as error:
                    return ReplyResponse(codec_type.encode_error(error), request.app.state.worker.memory)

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
