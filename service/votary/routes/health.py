"""Liveness and readiness probes, under each protocol's path. They need no token."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse

from votary.errors import UnavailableError
from votary.worker import CurrentWorker

router = APIRouter(tags=["health"])


@router.get("/health/live")
@router.get("/v2/health/live", tags=["Open Inference Protocol"])
async def live() -> dict[str, bool]:
    """Whether the process answers."""
    return {"live": True}


@router.get("/health/ready")
@router.get("/v2/health/ready", tags=["Open Inference Protocol"])
async def ready(worker: CurrentWorker) -> dict[str, bool]:
    """503 until every ensemble is loaded or reported as broken, and again once the server is stopping."""
    if worker.draining:
        raise UnavailableError("The server is stopping.", code="stopping")
    if not worker.ready:
        raise UnavailableError("The server is still loading. Try again shortly.", code="starting")
    return {"live": True, "ready": True}


@router.get("/ping", tags=["MLflow"], response_class=PlainTextResponse)
@router.get("/health", tags=["MLflow"], response_class=PlainTextResponse)
async def ping(worker: CurrentWorker) -> str:
    """The same as `/health/ready`."""
    await ready(worker)
    return "\n"


@router.get("/", response_model=None, include_in_schema=False)
async def root(request: Request) -> Response | dict[str, str]:
    """KServe's client probes this path for liveness. A browser is sent to the console."""
    if "text/html" in request.headers.get("accept", ""):
        return RedirectResponse("console/")
    return {"status": "alive"}
