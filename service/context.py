"""The parts of one running worker, made and started in one place. Routes reach them through `Served`."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Annotated

from fastapi import Depends, Request

from service.access import Access
from service.settings import Settings


class Service:
    def __init__(self, settings: Settings, shared: Path | None = None) -> None:
        """`shared` is a temporary folder common to the workers of one server, if it has several."""
        self.settings = settings
        self.access = Access(settings)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Start each part in order, and stop them in reverse."""
        async with AsyncExitStack() as stack:  # noqa: F841
            yield


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Served = Annotated[Service, Depends(_service)]
