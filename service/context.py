"""The parts of one running worker, made and started in one place. Routes reach them through `Served`."""

import asyncio
import gc
import os
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, Request

from service.access import Access
from service.changes import Changes
from service.experiments.assignment import assign
from service.experiments.feedback import FeedbackWriter
from service.experiments.lifecycle import Experiments
from service.experiments.recorder import Recorder
from service.folder import Folder
from service.intake import Intake
from service.monitoring.monitor import Monitor
from service.registry import Registry
from service.scorer import Scorer
from service.settings import Settings
from service.store import Store


class Service:
    def __init__(self, settings: Settings, shared: Path | None = None) -> None:
        """`shared` is a temporary folder common to the workers of one server, if it has several."""
        self.settings = settings
        self.draining = False
        self._shared = shared
        self.access = Access(settings)
        self.intake = Intake(settings)
        self.store = Store(settings)
        self.registry = Registry(self.store, settings)
        self.monitor = Monitor(self.registry, shared)
        self.changes = Changes(self.store, self.registry, settings)
        self.changes.on_failure = self.monitor.build_failed
        self.scorer = Scorer(self.registry, self.intake, settings)
        self.scorer.listeners.append(self.monitor.scored)
        self.experiments = Experiments(self.store, self.registry, self.changes)
        self.feedback = FeedbackWriter(self.store)
        self.recorder = Recorder(self.store, settings, self.monitor.dropped)
        self.scorer.listeners.append(self.recorder.scored)
        self.scorer.split, self.scorer.arm_failed = assign, self.recorder.arm_failed
        # Context managers: started in order, and stopped in reverse.
        self._parts: list[Any] = [
            self.registry,
            self.monitor,
            self.recorder,
            self.changes,
            Folder(self.store, self.registry, self.changes, settings),
        ]

    @property
    def ready(self) -> bool:
        """Whether the server should get traffic. A probe reaches one worker, which answers for all."""
        return self.registry.ready and not self.draining and (not self._shared or self._all_have_loaded())

    @asynccontextmanager
    async def running(self) -> AsyncIterator[dict[str, "Service"]]:
        with ExitStack() as stack:
            self.scorer.start()
            replacing = self._all_have_loaded()
            for part in self._parts:
                stack.enter_context(part)
            loaded = asyncio.create_task(self._load())
            if replacing:
                await asyncio.wait([loaded], timeout=60)  # the other workers take the traffic meanwhile
            yield {"service": self}
            loaded.cancel()

    async def _load(self) -> None:
        while not self.registry.ready:
            await asyncio.sleep(0.02)
        gc.freeze()  # or each full collection would stall requests to walk the libraries' objects
        if self._shared:
            with suppress(OSError):
                (self._shared / f"loaded-{os.getpid()}").touch()

    def _all_have_loaded(self) -> bool:
        return self._shared is not None and len(list(self._shared.glob("loaded-*"))) >= self.settings.workers


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Served = Annotated[Service, Depends(_service)]
