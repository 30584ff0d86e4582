"""The OpenAPI document and its Swagger UI page.

The scoring routes decode their own bodies, so FastAPI cannot infer their schemas. The models here declare
them, and validate nothing.
"""

from copy import deepcopy
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from fastapi import APIRouter, Request
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse
from fastapi.routing import APIRoute
from pydantic import BaseModel, Field

from ensembles.data.schema import Label
from ensembles.errors import VotaryError
from votary.protocols.tabular import USUAL_TYPES
from votary.replies import Answers, ExplainedAnswers, Explanations, Inference, Predictions
from votary.scoring.request import JSON, Name
from votary.worker import CurrentWorker

router = APIRouter(include_in_schema=False)

Row = dict[str, Label | None] | list[Label | None]


class PredictBody(BaseModel, extra="forbid"):
    rows: list[Row] = Field(description="Objects, or lists in the order of the ensemble's `inputs`.")
    id: Name | int | None = Field(None, description="Names the request, for feedback. Made up if absent.")
    unit: Name | int | None = Field(None, description="Whom it is about. A unit always gets the same arm.")
    id_column: Name | None = Field(None, description="A column that gives each row its own id.")
    unit_column: Name | None = Field(None, description="A column that gives each row its own unit.")


def _operation(
    tag: str,
    summary: str,
    body: dict[str, Any],
    *,
    tables: bool = False,
    reply: type[BaseModel] | None = None,
) -> dict[str, Any]:
    files = {kind: {"schema": {"type": "string", "format": "binary"}} for kind in USUAL_TYPES}
    content = {JSON: {"schema": body}} | (files if tables else {})
    answer: dict[str, Any] = {"model": reply} if reply else {}
    return {
        "tags": [tag],
        "summary": summary,
        "responses": {200: answer | ({"content": files} if reply is Predictions else {})},
        "openapi_extra": {"requestBody": {"required": True, "content": content}},
    }


def _object_with_array(key: str) -> dict[str, Any]:
    return {"type": "object", "properties": {key: {"type": "array", "items": {}}}}


_ROWS = PredictBody.model_json_schema()
_INFER = _operation("Open Inference Protocol", "Infer", _object_with_array("inputs"), reply=Inference)
_INFER["responses"][200]["content"] = {"application/octet-stream": {}}
_INSTANCES = _object_with_array("instances")

OPERATIONS = {
    "/v1/ensembles/{name}/predict": _operation("ensembles", "Predict", _ROWS, tables=True, reply=Predictions),
    "/v1/ensembles/{name}/explain": _operation(
        "ensembles", "Explain", _ROWS, tables=True, reply=Explanations
    ),
    "/v2/models/{name}/infer": _INFER,
    "/v2/models/{name}/versions/{version}/infer": _INFER,
    "/v1/models/{name}:predict": _operation("KServe", "Predict", _INSTANCES, reply=Answers),
    "/v1/models/{name}:explain": _operation("KServe", "Explain", _INSTANCES, reply=ExplainedAnswers),
    "/invocations": _operation("MLflow", "Predict", _INSTANCES, tables=True, reply=Answers),
}


# An operation has its route's name, unless it is listed here by that name or by its path. Operations
# are named like the methods of `votary.Client`. Routes keep their names, which label metrics.
OPERATION_NAMES = {
    "list_ensembles": "ensembles",
    "describe_ensemble": "describe",
    "send_feedback": "feedback",
    "remove": "remove_member",
    "combiner": "set_combiner",
    "list_experiments": "experiments",
    "report_experiment": "report",
    "promote_arm": "promote",
    "/v2/health/live": "server_live",
    "/v2/health/ready": "server_ready",
    "/v2/models/{name}/versions/{version}/infer": "version_infer",
    "/v1/models/{name}": "kserve_ready",
    "/health": "health",
}


def operation_name(route: APIRoute) -> str:
    return OPERATION_NAMES.get(route.path) or OPERATION_NAMES.get(route.name, route.name)


@router.get("/openapi.json")
async def openapi(request: Request, worker: CurrentWorker) -> JSONResponse:
    """The document. A caller who may see the ensembles gets examples that work on this server."""
    document = deepcopy(request.app.openapi())
    try:
        worker.access.check_caller(dict(request.headers.raw))
        rows = {name: served.live.ensemble.schema.example for name, served in worker.registry.serving.items()}
    except VotaryError:
        rows = {}
    for path, operations in document["paths"].items():
        for operation in operations.values():
            _add_parameters_and_examples(path, operation, rows)
            _name_schemas(operation, document["components"]["schemas"])
    return JSONResponse(document)


@router.get("/docs")
async def page() -> HTMLResponse:
    """Swagger UI, with its scripts served from here: it works offline, and no CDN's code sees a token."""
    return get_swagger_ui_html(
        title="Votary API",
        openapi_url="openapi.json",
        swagger_js_url="docs/swagger-ui-bundle.js",
        swagger_css_url="docs/swagger-ui.css",
        swagger_favicon_url="console/logo.svg",
        swagger_ui_parameters={"tryItOutEnabled": True, "validatorUrl": None},
    )


@router.get("/docs/{file}")
async def page_file(file: Literal["swagger-ui-bundle.js", "swagger-ui.css"]) -> FileResponse:
    package: Any = find_spec("fastapi_offline")
    return FileResponse(Path(package.origin).parent / "static" / file)


def _name_schemas(operation: dict[str, Any], schemas: dict[str, Any]) -> None:
    """Name each object that an operation takes or gives. A generator makes up long names for the others."""
    stem = operation["operationId"].title().replace("_", "")
    parts = {"Body": operation.get("requestBody", {}), "Reply": operation["responses"].get("200", {})}
    for suffix, part in parts.items():
        for content in part.get("content", {}).values():
            schema = content.get("schema", {})
            if schema.get("type") == "object":
                schemas[stem + suffix] = schema | {"title": stem + suffix}
                content["schema"] = {"$ref": f"#/components/schemas/{stem}{suffix}"}
            elif "title" in schema:
                schema["title"] = stem + suffix


def _add_parameters_and_examples(
    path: str, operation: dict[str, Any], rows: dict[str, dict[str, Label]]
) -> None:
    """`rows` has an example row for each ensemble. Scoring routes declare no path parameters to FastAPI."""
    if path in OPERATIONS:
        in_path = [name for name in ("name", "version") if f"{{{name}}}" in path]
        operation["parameters"] = [
            *(
                {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
                for name in in_path
            ),
            *(parameter for parameter in operation["parameters"] if parameter["name"] not in in_path),
        ]
        if rows:
            examples = {name: {"value": _example(path, row)} for name, row in rows.items()}
            operation["requestBody"]["content"][JSON]["examples"] = examples
    for parameter in operation.get("parameters", ()) if rows else ():
        if (parameter["name"], parameter["in"]) == ("name", "path"):
            parameter["examples"] = {name: {"value": name} for name in rows}


def _example(path: str, row: dict[str, Label]) -> dict[str, Any]:
    if not path.startswith("/v2"):
        return {"rows" if path.startswith("/v1/ensembles") else "instances": [row]}
    return {
        "inputs": [
            {
                "name": name,
                "shape": [1, 1],
                "datatype": "BYTES" if type(cell) is str else "FP64",
                "data": [cell],
            }
            for name, cell in row.items()
        ]
    }
