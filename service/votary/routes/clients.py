"""The metadata and readiness routes of the Open Inference, KServe and MLflow protocols."""

from typing import Any

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse

from ensembles.data.schema import Schema
from votary import __version__
from votary.access import CALLER
from votary.protocols.output_tensors import output_tensors
from votary.protocols.tensors import datatype_of
from votary.registry import Version
from votary.replies import ModelConfiguration, ModelMetadata, Models, RepositoryModel, ServerMetadata
from votary.scoring.large_json import parse
from votary.scoring.request import version_number
from votary.worker import CurrentWorker, Worker

router = APIRouter(dependencies=[CALLER])
V2: list[Any] = ["Open Inference Protocol"]


@router.get("/v2", tags=V2, response_model=ServerMetadata)
async def server_metadata() -> dict[str, Any]:
    return {
        "name": "votary",
        "version": __version__,
        "extensions": ["binary_tensor_data", "model_configuration"],
    }


@router.get("/v2/models/{name}", tags=V2, response_model=ModelMetadata)
async def model_metadata(name: str, worker: CurrentWorker) -> dict[str, Any]:
    return _metadata(worker.registry.get(name).live)


@router.get("/v2/models/{name}/versions/{version}", tags=V2, response_model=ModelMetadata)
async def version_metadata(name: str, version: str, worker: CurrentWorker) -> dict[str, Any]:
    return _metadata(await _kept_version(name, version, worker))


@router.get("/v2/models/{name}/config", tags=V2, response_model=ModelConfiguration)
async def model_config(name: str, worker: CurrentWorker) -> dict[str, Any]:
    """The inputs and outputs, in the form of Triton's model configuration."""
    return _config(worker.registry.get(name).live, worker.settings.max_rows)


@router.get("/v2/models/{name}/versions/{version}/config", tags=V2, response_model=ModelConfiguration)
async def version_config(name: str, version: str, worker: CurrentWorker) -> dict[str, Any]:
    return _config(await _kept_version(name, version, worker), worker.settings.max_rows)


@router.get("/v2/models/{name}/ready", tags=V2)
@router.get("/v1/models/{name}", tags=["KServe"])
async def model_ready(name: str, worker: CurrentWorker) -> dict[str, Any]:
    worker.registry.get(name)
    return {"name": name, "ready": True}


@router.get("/v2/models/{name}/versions/{version}/ready", tags=V2)
async def version_ready(name: str, version: str, worker: CurrentWorker) -> dict[str, Any]:
    await _kept_version(name, version, worker)
    return {"name": name, "ready": True}


@router.post(
    "/v2/repository/index", tags=V2, response_model=list[RepositoryModel], response_model_exclude_none=True
)
async def repository_index(request: Request, worker: CurrentWorker) -> list[dict[str, str]]:
    """Every ensemble; with `{"ready": true}`, only those that are served."""
    asked = await run_in_threadpool(parse, await request.body() or b"{}")
    serving, problems = worker.registry.serving, worker.registry.current_problems(for_admin=False).ensembles
    index = [
        {"name": name, "version": str(served.live.number), "state": "READY", "reason": ""}
        for name, served in serving.items()
    ]
    if isinstance(asked, dict) and asked.get("ready"):
        return index
    broken = sorted(problems.keys() - serving.keys())
    return index + [{"name": name, "state": "UNAVAILABLE", "reason": problems[name]} for name in broken]


@router.get("/v1/models", tags=["KServe"], response_model=Models)
async def list_models(worker: CurrentWorker) -> dict[str, list[str]]:
    return {"models": list(worker.registry.serving)}


@router.get("/version", tags=["MLflow"], response_class=PlainTextResponse)
async def server_version() -> str:
    return __version__


async def _kept_version(name: str, number: str, worker: Worker) -> Version:
    worker.registry.get(name)
    return await worker.scorer.load(name, version_number(number))


def _config(version: Version, max_rows: int) -> dict[str, Any]:
    def configured(tensor: dict[str, Any]) -> dict[str, Any]:
        """For a model that takes batches, `dims` leaves out the rows."""
        datatype = "STRING" if tensor["datatype"] == "BYTES" else tensor["datatype"]
        return {"name": tensor["name"], "data_type": f"TYPE_{datatype}", "dims": tensor["shape"][1:]}

    metadata = _metadata(version)
    return {
        "name": version.name,
        "platform": metadata["platform"],
        "backend": metadata["platform"],
        "max_batch_size": min(max_rows, 2**31 - 1),
        "input": [configured(tensor) | {"format": "FORMAT_NONE"} for tensor in metadata["inputs"]],
        "output": list(map(configured, metadata["outputs"])),
    }


def _metadata(version: Version) -> dict[str, Any]:
    return {
        "name": version.name,
        "versions": [str(version.number)],
        "platform": "votary",
        "inputs": _inputs(version.ensemble.schema),
        "outputs": [
            {"name": name, "datatype": output.datatype, "shape": [-1, *output.shape]}
            for name, output in output_tensors(version).items()
        ],
    }


def _inputs(schema: Schema) -> list[dict[str, Any]]:
    if schema.positional and not schema.coded:
        return [{"name": "input-0", "datatype": "FP64", "shape": [-1, len(schema)]}]
    return [
        {
            "name": column.name,
            "datatype": "FP64" if column.kind == "number" else datatype_of(column.categories or [""]),
            "shape": [-1, 1],
        }
        for column in schema.inputs
    ]
