"""What the server is doing. These routes are not async, so that adding up never holds the event loop."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse

from service.access import CALLER
from service.context import Served
from service.monitoring.drift import Drift, measure_drift
from service.monitoring.traffic import Traffic, read_traffic

router = APIRouter(tags=["monitoring"], dependencies=[CALLER])


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(service: Served) -> Response:
    """For Prometheus: the totals over all of this server's workers."""
    from service.monitoring.metrics import exposition

    snapshot = service.monitor.read()
    drifts = [measure_drift(snapshot, serving.live) for serving in service.registry.serving.values()]
    return Response(exposition(snapshot, service.registry, drifts), media_type="text/plain; version=0.0.4")


@router.get("/v1/ensembles/{name}/traffic")
def traffic(name: str, service: Served) -> Traffic:
    """Recent requests and their latency, and what has been answered since the server started."""
    live = service.registry.get(name).live
    return read_traffic(service.monitor.read(), live)


@router.get("/v1/ensembles/{name}/drift")
def drift(name: str, service: Served) -> Drift:
    """How the live version's recent inputs and answers compare with its `data`."""
    live = service.registry.get(name).live
    return measure_drift(service.monitor.read(), live)
