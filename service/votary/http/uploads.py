"""Saves an uploaded file, or the files of a multipart form, in the store. No large file is held in memory.

Starlette parses a form, and writes each of its files to a draft among the store's files. The drafts are
committed only once the whole form has arrived. The size of a body is limited by limits.py.
"""

from collections.abc import AsyncGenerator, Collection
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from os import SEEK_END
from typing import IO, BinaryIO, cast

from anyio import from_thread
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from ensembles.errors import BuildError, LimitError, quoted, suggestion
from ensembles.files import Files
from votary.errors import BadRequestError, MediaTypeError, reporting_full_disk
from votary.settings import MIB

MAX_FIELDS = 100
MAX_TEXT = MIB  # in one field: enough for a list of some 30,000 column names


@dataclass
class Form:
    """Each field's values, where a file's value is its digest."""

    values: dict[str, list[str]] = field(default_factory=dict)
    file_names: dict[str, str] = field(default_factory=dict)  # by digest


def is_form(request: Request) -> bool:
    return parse_options_header(request.headers.get("content-type"))[0].lower() == b"multipart/form-data"


async def save_body(request: Request, files: Files) -> str:
    """Store the whole body as one file, and return its digest."""
    stream = _stream(request)

    async def next_chunk() -> bytes | None:
        return await anext(stream, None)

    def save() -> str:
        with reporting_full_disk(), files.draft() as draft:
            draft.writelines(iter(partial(from_thread.run, next_chunk), None))
            return _commit(draft, files)

    return await run_in_threadpool(save)


async def read_form(request: Request, fields: Collection[str], files: Files) -> Form:
    """Read a form that may have these fields, and store its files."""
    form = Form()
    with reporting_full_disk(), ExitStack() as drafts:
        for name, part in await _FormParser(request, fields, files, drafts).parts():
            if isinstance(part, str):
                value = part.strip()
            else:
                value = await run_in_threadpool(_commit, part.file, files, part.filename)
                form.file_names[value] = (part.filename or name)[:200]
            form.values.setdefault(name, []).append(value)
    return form


class _FormParser(MultiPartParser):
    """Starlette's parser, with what `Request.form` has no option for.

    It writes files straight to drafts, since /tmp may be small and a second copy takes time. It refuses a
    form that is cut short, whose last field Starlette would drop silently. And it refuses an unknown field
    before its content is uploaded.
    """

    def __init__(self, request: Request, fields: Collection[str], files: Files, drafts: ExitStack) -> None:
        super().__init__(request.headers, _stream(request))
        self.max_part_size = MAX_TEXT
        self._fields, self._files, self._drafts = fields, files, drafts
        self._complete = False

    async def parts(self) -> list[tuple[str, str | UploadFile]]:
        try:
            form = await self.parse()
        except (MultiPartException, FormParserError) as error:
            cause = str(error.__cause__ or error).rstrip(".")
            raise BadRequestError(f"The body is not a multipart form: {cause}.", code="bad_form") from None
        if not self._complete:
            raise BadRequestError("The form ends before its last boundary. Send it again.", code="bad_form")
        return form.multi_items()

    def on_headers_finished(self) -> None:
        if len(self.items) == MAX_FIELDS:
            raise LimitError(f"A form may have {MAX_FIELDS} fields. Send a list as one field, like [a, b].")
        super().on_headers_finished()
        name, upload = self._current_part.field_name, self._current_part.file
        if upload:
            upload.file.close()  # Starlette's own spool, which is still empty
            upload.file = cast(BinaryIO, self._drafts.enter_context(self._files.draft()))
        if name not in self._fields:
            raise BuildError(
                f"There is no field {quoted(name)}. {suggestion(name, self._fields)}", code="bad_request"
            )

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        try:
            super().on_part_data(data, start, end)
        except MultiPartException:
            name = self._current_part.field_name
            raise LimitError(
                f"The field {name} has more than {MAX_TEXT:,} bytes of text. If it is a file, send it "
                f"with a file name, as `curl -F {name}=@FILE` does."
            ) from None

    def on_end(self) -> None:
        self._complete = True


def _stream(request: Request) -> AsyncGenerator[bytes]:
    if request.headers.get("content-encoding", "identity") != "identity":
        raise MediaTypeError("Upload the file as it is, without a Content-Encoding.")
    request.scope["limited_stream"].allow_upload()
    return request.stream()


def _commit(draft: IO[bytes], files: Files, file_name: str | None = None) -> str:
    if not draft.seek(0, SEEK_END):
        subject = f"The file {quoted(file_name)}" if file_name else "The file"
        raise BuildError(f"{subject} is empty. Save it again, and upload that.", code="bad_file")
    return files.commit(draft)
