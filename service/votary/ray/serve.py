"""The application as a Ray Serve deployment: `serve run votary.ray.serve:app folder=models replicas=2`."""

import asyncio
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from ray import get_runtime_context, serve

from ensembles import threads
from ensembles.errors import VotaryError, quoted, suggestion
from votary.ray.imports import absolute_imports
from votary.settings import Settings, read_settings
from votary.tokens import admin_token

SQLITE = "sqlite:///"
ON_THE_HEAD = {"node:__internal_head__": 0.001}


class Votary:
    """One Ray Serve replica. The store sees it as a worker, just like one of `votary serve`."""

    def __init__(self, settings: Settings) -> None:
        from votary.app import create_app

        threads.set_budget(int(get_runtime_context().get_assigned_resources().get("CPU", 1)))
        self._app = create_app(settings)

    def __serve_build_asgi_app__(self) -> FastAPI:
        return self._app

    async def check_health(self) -> None:
        """Ray sends a replica no traffic until its first check returns."""
        while not self._app.state.worker.ready:
            await asyncio.sleep(0.05)


def app(arguments: dict[str, Any]) -> Any:
    """`arguments` are `replicas` and any settings. Other settings come from this process's environment."""
    options = dict(arguments)
    replicas = str(options.pop("replicas", 1))
    if not replicas.isdecimal():
        raise VotaryError(f"`replicas` cannot be {quoted(replicas)}. Give a number.")
    if unknown := options.keys() - Settings.model_fields.keys():
        name = min(unknown)
        raise VotaryError(f"There is no setting {quoted(name)}. {suggestion(name, Settings.model_fields)}")
    # Ray's proxy may listen on any address, so a caller that looks local needs a token too.
    settings = read_settings(**options | {"host": "0.0.0.0"})
    _make_absolute(settings)
    settings.admin_token = admin_token(settings)
    # A store in the state folder exists on one node only, so all replicas then run on the head node.
    shared = not settings.database.startswith(SQLITE) and settings.files != str(settings.state / "files")
    deployment = serve.deployment(
        serve.ingress()(Votary),
        num_replicas=int(replicas),
        max_ongoing_requests=settings.max_queue,  # micro-batching needs requests to queue in the replica
        ray_actor_options={} if shared else {"resources": ON_THE_HEAD},
        logging_config={"enable_access_log": False},
    )
    return deployment.bind(settings)


def _make_absolute(settings: Settings) -> None:
    """Replicas run in whatever folder their node was started in."""
    settings.folder, settings.state = settings.folder.absolute(), settings.state.absolute()
    settings.imports = absolute_imports(settings.imports)
    if "://" not in settings.files:
        settings.files = str(Path(settings.files).absolute())
    if settings.database.startswith(SQLITE):
        settings.database = f"{SQLITE}{Path(settings.database.removeprefix(SQLITE)).absolute()}"
