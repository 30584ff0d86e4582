"""The ASGI application: `create_app(settings)` joins the routers around one `Service`."""

from pathlib import Path

from fastapi import FastAPI

from service.context import Service
from service.routes import health
from service.routes.failures import FAILURES, handle_failures
from service.settings import Settings, read_settings

ROUTERS = [
    health.router,
]


def create_app(settings: Settings | None = None, shared: Path | None = None) -> FastAPI:
    service = Service(settings or read_settings(), shared)
    app = FastAPI(
        title="Votary",
        summary="A prediction service for ensembles",
        lifespan=lambda _: service.running(),
        responses=FAILURES,
        redoc_url=None,
    )
    app.state.service = service
    for router in ROUTERS:
        app.include_router(router)
    handle_failures(app)
    return app
