"""The routes that take files. A body is read only after the token has been checked."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from ensembles.errors import BuildError, DefinitionError, quoted
from ensembles.files import is_digest
from votary.access import ADMIN
from votary.changes.build_pool import Progress
from votary.changes.edits import swap_member
from votary.errors import MediaTypeError, NotFoundError
from votary.http.uploads import Form, is_form, read_form, save_body
from votary.json_types import Json
from votary.replies import Outcome, Uploaded
from votary.routes.change_requests import EditOptions, answer, body_of
from votary.worker import CurrentWorker

router = APIRouter(prefix="/v1", tags=["changes"], dependencies=[ADMIN])

FILE = {"type": "string", "format": "binary"}
TEXT = {"type": "string"}
LIST = TEXT | {"description": "A list, like [a, b]."}
SWAP_FIELDS: dict[str, Json] = {
    "file": FILE | {"description": "The model. Any file can also be the digest of an uploaded one."},
    "folds": {
        "type": "array",
        "items": FILE,
        "description": "In place of `file`: the models of a cross-validation, in the order of their folds.",
    },
    "weight": {"type": "number"},
    "data": FILE | {"description": "New labelled rows for the ensemble."},
    "target": TEXT | {"description": "The column of `data` that holds the labels."},
    "fold": TEXT | {"description": "The column of `data` that holds each row's fold."},
    "classes": TEXT | {"description": "A list, or a LabelEncoder's file."},
    "columns": LIST,
    "dummies": LIST,
    "before": {"type": "array", "items": FILE},
    "key": TEXT | {"description": "The model's key in a dict, or its position in a tuple or list."},
    "output": TEXT,
    "dtype": TEXT,
    "types": TEXT | {"description": "A mapping, like {postcode: text, at: datetime}."},
    "sparse": {"type": "boolean"},
    "rounds": TEXT | {"description": "best or all."},
    "missing": TEXT | {"description": "nan or absent."},
    "expect": FILE
    | {"description": "Rows with the answers that the model must give. A new `file` drops it."},
    "oof": FILE | {"description": "The out-of-fold answers for the rows of `data`. A new `file` drops it."},
}
DATA_FIELDS = {"data": "path", "target": "target", "fold": "fold"}  # with their keys in a definition's `data`


@router.post(
    "/files", openapi_extra=body_of("multipart/form-data", {"type": "object", "properties": {"file": FILE}})
)
async def upload(request: Request, worker: CurrentWorker) -> Uploaded:
    """Store a file, sent as the field `file` or as the whole body. If unused, it is kept for a day."""
    files = worker.store.files.local
    await run_in_threadpool(worker.changes.build_pool.prestart)  # a change usually follows
    if is_form(request):
        form = await read_form(request, ["file"], files)
        digest = _only_value(form, "file")
        if digest not in form.file_names:
            raise BuildError("Send the file itself, as `curl -F file=@FILE` does.", code="bad_file")
    else:
        digest = await save_body(request, files)
    await run_in_threadpool(worker.store.publish, [digest])
    return Uploaded(file=digest)


@router.head("/files/{digest}", response_class=Response)
def has_file(digest: str, worker: CurrentWorker) -> Response:
    """Whether a file is stored intact, and so need not be uploaded. If so, it is kept for another day."""
    try:
        worker.store.publish([digest])
    except BuildError as error:
        raise NotFoundError(error.message, code=error.code) from None
    return Response()


@router.put(
    "/ensembles/{name}/members/{member}",
    response_model=Outcome,
    openapi_extra=body_of("multipart/form-data", {"type": "object", "properties": SWAP_FIELDS}),
)
async def swap(name: str, member: str, request: Request, options: EditOptions, worker: CurrentWorker) -> Any:
    """Replace a member, or with `allow=new_member` add one. Absent keys are kept, empty ones removed."""
    if not is_form(request):
        raise MediaTypeError("Send a multipart form, as `curl -X PUT -F file=@model.joblib` does.")
    await run_in_threadpool(worker.changes.build_pool.prestart)
    form = await read_form(request, SWAP_FIELDS, worker.store.files.local)
    if not form.values:
        raise DefinitionError("The form is empty. Send the model as the field `file`.", code="bad_request")
    given = {field: _parse_field(form, field) for field in form.values}
    data = {key: given.pop(field) for field, key in DATA_FIELDS.items() if field in given}
    weight = given.pop("weight", None)
    keys = {"path" if field == "file" else field: value for field, value in given.items()}
    edit = swap_member(member, keys, weight=weight, data=data, allow=options.allow)

    def change(progress: Progress) -> Outcome:
        if not options.dry_run:  # this repairs the store's copies, even of files that the live version has
            worker.store.publish(form.file_names)
        names = {**form.file_names, **options.file_names}
        return worker.starter.change(
            name, edit, replace(options, route="swap", progress=progress, file_names=names)
        )

    return await answer(request, change)


def _only_value(form: Form, field: str) -> str:
    values = form.values.get(field, [])
    if len(values) != 1:
        raise DefinitionError(f"Send the field `{field}` once, not {len(values)} times.", code="bad_request")
    return values[0]


def _parse_field(form: Form, field: str) -> Any:
    values = form.values[field]
    if values == [""]:
        return None
    if field == "before" or (field == "folds" and is_digest(values[0])):
        return values
    if field in ("columns", "dummies", "classes", "folds") and not is_digest(values[0]):
        return [item for text in values for item in _parse_list(field, text)]
    text = _only_value(form, field)
    if field == "types":
        return _parse_types(text)
    return _parse_weight(text) if field == "weight" else text


def _parse_list(field: str, text: str) -> list[Any]:
    """A list as a definition or JSON writes it, where the brackets may be left out."""
    items = _load_yaml(text if text.startswith("[") else f"[{text}]", "safe")
    if isinstance(items, list) and all(isinstance(item, str | int | float) for item in items):
        return items
    raise DefinitionError(
        f'`{field}` is a list, like ["a", "b"], and not {quoted(text)}.', code="bad_request"
    )


def _parse_types(text: str) -> Json:
    """The braces may be left out. The base loader keeps a column's name as text, even if it is like 007."""
    types = _load_yaml(text if text.startswith("{") else f"{{{text}}}", "base")
    if isinstance(types, dict) and all(
        isinstance(each, str) and each for pair in types.items() for each in pair
    ):
        return types
    raise DefinitionError(
        f"`types` is a mapping, like {{postcode: text, at: datetime}}, and not {quoted(text)}.",
        code="bad_request",
    )


def _load_yaml(text: str, loader: str) -> Any:
    """The value, or None if the text is not YAML."""
    if text.count("[") + text.count("{") < 100:  # deeper nesting could overflow the parser's stack
        with suppress(YAMLError, ValueError, TypeError):
            return YAML(typ=loader, pure=True).load(text)
    return None


def _parse_weight(text: str) -> float:
    try:
        if math.isfinite(weight := float(text)):
            return weight
    except ValueError:
        pass
    raise DefinitionError(f"`weight` is a number, like 0.5, and not {quoted(text)}.", code="bad_request")
