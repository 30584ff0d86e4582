"""The ASGI application: `create_app(settings)` joins the routers around one `Worker`."""

from contextlib import suppress
from pathlib import Path

from fastapi import FastAPI
from starlette.routing import NoMatchFound

from votary import __version__
from votary.console import Console
from votary.http.limits import LimitsMiddleware
from votary.routes import (
    bundles,
    changes,
    clients,
    documentation,
    experiments,
    feedback,
    health,
    label_queue,
    metadata,
    monitoring,
    quality,
    revisions,
    scoring,
    uploads,
)
from votary.routes.failures import FAILURES, handle_failures
from votary.settings import Settings, read_settings
from votary.worker import Worker

ROUTERS = [
    metadata.router,
    scoring.router,
    changes.router,
    uploads.router,
    bundles.router,
    monitoring.router,
    quality.router,
    revisions.router,
    experiments.router,
    label_queue.router,
    feedback.router,
    health.router,
    clients.router,
    documentation.router,
]


def create_app(settings: Settings | None = None, shared: Path | None = None) -> FastAPI:
    worker = Worker(settings or read_settings(), shared)
    app = FastAPI(
        title="Votary",
        summary="A prediction service for ensembles",
        lifespan=lambda _: worker.running(),
        responses=FAILURES,
        generate_unique_id_function=documentation.operation_name,
        version=__version__,
        openapi_url=None,  # routes/documentation.py serves it
    )
    app.state.worker = worker
    for router in ROUTERS:
        app.include_router(router)
    app.mount("/console", Console(), name="console")
    handle_failures(app)
    app.add_middleware(LimitsMiddleware, worker.memory, worker.monitor)
    # FastAPI prepares a route at its first request, which would hold up all others for some milliseconds. A
    # search for a name that no route has makes it prepare them all.
    with suppress(NoMatchFound):
        app.url_path_for("")
    return app
