"""The ASGI application: `create_app(settings)` joins the routers around one `Service`."""

from pathlib import Path

from fastapi import FastAPI

from service import __version__
from service.console import Console
from service.context import Service
from service.intake import Metered
from service.routes import (
    changes,
    clients,
    documentation,
    experiments,
    feedback,
    health,
    metadata,
    monitoring,
    scoring,
    uploads,
)
from service.routes.failures import FAILURES, handle_failures
from service.settings import Settings, read_settings

ROUTERS = [
    metadata.router,
    scoring.router,
    changes.router,
    uploads.router,
    monitoring.router,
    experiments.router,
    feedback.router,
    health.router,
    clients.router,
    documentation.router,
]


def create_app(settings: Settings | None = None, shared: Path | None = None) -> FastAPI:
    service = Service(settings or read_settings(), shared)
    app = FastAPI(
        title="Votary",
        summary="A prediction service for ensembles",
        lifespan=lambda _: service.running(),
        responses=FAILURES,
        version=__version__,
        openapi_url=None,  # routes/documentation.py serves it
    )
    app.state.service = service
    for router in ROUTERS:
        app.include_router(router)
    app.mount("/console", Console(), name="console")
    handle_failures(app)
    app.add_middleware(Metered, service.intake, service.monitor)
    return app
