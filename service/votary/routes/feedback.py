"""The route for feedback, which says how predictions turned out. Whoever may predict may send it."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse

from votary.access import CALLER
from votary.http.limits import read_rows_body
from votary.protocols.tabular import given_type
from votary.records.feedback import Feedback
from votary.records.feedback_body import FeedbackColumns, read_items
from votary.replies import Receipt
from votary.worker import CurrentWorker

router = APIRouter(tags=["experiments"], dependencies=[CALLER])

_ITEM = {
    "type": "object",
    "required": ["id"],
    "properties": {
        "id": {"type": ["string", "integer"]},
        "row": {"type": "integer", "minimum": 0, "default": 0},
        "label": {"type": ["string", "number", "boolean"]},
        "reward": {"type": "number"},
    },
}
_JSON = {
    "type": "object",
    "required": ["feedback"],
    "properties": {"feedback": {"type": "array", "items": _ITEM}},
}
_CONTENT = {
    "application/json": {"schema": _JSON},
    "text/csv": {"schema": {"type": "string"}, "example": "id,label\norder-17,yes\n"},
}


@router.post(
    "/v1/ensembles/{name}/feedback",
    response_model=Receipt,
    openapi_extra={"requestBody": {"required": True, "content": _CONTENT}},
)
async def send_feedback(
    name: str, request: Request, columns: Annotated[FeedbackColumns, Query()], worker: CurrentWorker
) -> Any:
    """Store labels or rewards, as JSON, CSV, Parquet or Arrow. Faulty items are refused one by one."""
    classes = worker.registry.get(name).live.ensemble.classes
    body = await read_rows_body(request, worker.settings)
    media_type = given_type(request.headers.get("content-type", "").encode("latin-1"))

    def store() -> Receipt:
        feedback = Feedback(
            classes,
            trusted=worker.access.is_trusted(dict(request.headers.raw)),
            other_classes=lambda: worker.feedback.recorded_classes(name),
        )
        for cells in read_items(body, media_type, columns, worker.settings, numeric=not classes):
            feedback.add(cells)
        if feedback.receipt.accepted:
            worker.feedback.save(name, feedback)
        return feedback.receipt

    receipt = await run_in_threadpool(store)
    if receipt.accepted or not receipt.rejected:
        return receipt
    first = receipt.refused[0]
    error = f"No item was accepted. The first: {first.error}" if receipt.rejected > 1 else first.error
    return JSONResponse({"error": error, "code": first.code} | receipt.model_dump(), 422)
