"""Request bodies that go straight to the store's files, a piece at a time. All of this runs in a thread."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, takewhile

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from ensembles.errors import BuildError, LimitError, quoted, suggestion
from ensembles.files import Files
from votary.errors import BadRequestError, reporting_full_disk

MOST_PARTS = 100
LONGEST_TEXT = 2**20  # a list of some 30,000 column names


@dataclass
class Form:
    """Each field's values, where a file's value is its digest."""

    values: dict[str, list[str]] = field(default_factory=dict)
    file_names: dict[str, str] = field(default_factory=dict)  # by digest


def is_form(content_type: str) -> bool:
    return parse_options_header(content_type)[0].lower() == b"multipart/form-data"


def save_file(pieces: Iterator[bytes], files: Files, name: str = "") -> str:
    first = next(filter(None, pieces), None)
    if first is None:
        raise BuildError(
            f"The file{name and ' ' + quoted(name)} is empty. Save it again, and upload that.",
            code="bad_file",
        )
    with reporting_full_disk():
        return files.write(lambda out: out.writelines(chain([first], pieces)))


def read_form(body: Iterable[bytes], content_type: str, fields: Iterable[str], files: Files) -> Form:
    form = Form()
    events = _events(body, parse_options_header(content_type)[1].get(b"boundary"))
    for count, disposition in enumerate(events):
        if count == MOST_PARTS:
            raise LimitError(f"A form may have {MOST_PARTS} fields. Send a list as one field, like [a, b].")
        options = {key: _text(value) for key, value in parse_options_header(disposition)[1].items()}
        name, file_name = options.get(b"name", ""), options.get(b"filename")
        if name not in fields:
            raise BuildError(
                f"There is no field {quoted(name)}. {suggestion(name, fields)}", code="bad_request"
            )
        pieces = takewhile(bool, events)
        if file_name is None:
            value = _read_text(pieces, name)
        else:
            value = save_file(pieces, files, file_name)
            form.file_names[value] = file_name[:200] or name
        form.values.setdefault(name, []).append(value)
    return form


def _events(body: Iterable[bytes], boundary: bytes | None) -> Iterator[bytes]:
    """For each part: its Content-Disposition, its content in pieces, and b"". A cut body is an error."""
    ready: deque[bytes] = deque()
    name, value, disposition = bytearray(), bytearray(), bytearray()
    ended: list[bool] = []

    def end_header() -> None:
        if name.lower() == b"content-disposition":
            disposition[:] = value
        name.clear()
        value.clear()

    try:
        parser = MultipartParser(
            boundary or b"",
            {
                "on_part_begin": disposition.clear,
                "on_header_field": lambda data, start, end: name.extend(data[start:end]),
                "on_header_value": lambda data, start, end: value.extend(data[start:end]),
                "on_header_end": end_header,
                "on_headers_finished": lambda: ready.append(bytes(disposition)),
                "on_part_data": lambda data, start, end: ready.extend(filter(None, [data[start:end]])),
                "on_part_end": lambda: ready.append(b""),
                "on_end": lambda: ended.append(True),
            },
        )
        for chunk in body:
            parser.write(chunk)
            while ready:
                yield ready.popleft()
    except FormParserError as error:
        raise BadRequestError(f"The body is not a multipart form: {error}.", code="bad_form") from None
    if not ended:
        raise BadRequestError("The form ends before its last boundary. Send it again.", code="bad_form")


def _read_text(pieces: Iterator[bytes], name: str) -> str:
    text = bytearray()
    for piece in pieces:
        text += piece
        if len(text) > LONGEST_TEXT:
            raise LimitError(
                f"The field {name} has more than {LONGEST_TEXT:,} bytes of text. If it is a file, send it "
                f"with a file name, as `curl -F {name}=@FILE` does."
            )
    return _text(text).strip()


def _text(raw: bytes | bytearray) -> str:
    return raw.decode(errors="replace")
