"""Metrics, traffic and drift. These routes are not async, so that summing never blocks the event loop."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse

from votary.access import CALLER
from votary.experiments.gauges import experiment_gauges
from votary.monitoring.drift import measure_drift
from votary.monitoring.traffic import read_traffic
from votary.replies import Drift, Traffic
from votary.worker import CurrentWorker

router = APIRouter(tags=["monitoring"], dependencies=[CALLER])


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(worker: CurrentWorker) -> Response:
    """For Prometheus: the totals over all of this server's workers."""
    from votary.monitoring.metrics import exposition

    snapshot = worker.monitor.read()
    drifts = worker.monitor.drifts(snapshot)
    gauges = dict(experiment_gauges(worker.store, worker.registry)) | worker.quality_gauges.read()
    return Response(
        exposition(snapshot, worker.registry, drifts, gauges), media_type="text/plain; version=0.0.4"
    )


@router.get("/v1/ensembles/{name}/traffic")
def traffic(name: str, worker: CurrentWorker) -> Traffic:
    """Recent requests and their latency, and what has been answered since the server started."""
    live = worker.registry.get(name).live
    return read_traffic(worker.monitor.read(), live)


@router.get("/v1/ensembles/{name}/drift")
def drift(name: str, request: Request, worker: CurrentWorker) -> Drift:
    """How the live version's recent inputs and answers compare with its `data`."""
    live = worker.registry.get(name).live
    for_admin = worker.access.is_admin(dict(request.headers.raw))
    return measure_drift(worker.monitor.read(), live, for_admin=for_admin)
