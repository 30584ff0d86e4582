"""The Open Inference Protocol's `infer`, with binary tensors and MLServer's content types."""

import pickle
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from ensembles.data.schema import Schema
from ensembles.data.table import Table
from ensembles.errors import InputError, listed, quoted, suggestion
from votary.protocols.output_tensors import OutputTensor, output_tensors, reason_tensors
from votary.protocols.tensors import Tensor, to_bytes, values_of
from votary.registry import Version
from votary.scoring.arms import ScoredRows
from votary.scoring.batches import RequestRows
from votary.scoring.codec import Codec, Fragments, LazyRows, bad_request, elements
from votary.scoring.json_text import encode_json
from votary.scoring.large_json import PIECE, LongList, parse
from votary.scoring.request import Chunk, Chunks, Reply
from votary.scoring.spool import Place, Spool

HEADER = "inference-header-content-length"
BINARY = "application/octet-stream"
MAX_TENSORS = 20_000

_NO_NULL = ("INT64", "BOOL")  # an output of these that has a null is sent as floats, which have NaN


class RequestedOutput(msgspec.Struct, gc=False):
    name: str
    parameters: dict[str, Any] | None = None


class Inference(msgspec.Struct, gc=False):
    inputs: list[Tensor]
    id: str | int | None = None
    parameters: dict[str, Any] | None = None
    outputs: list[RequestedOutput] | None = None


_decode = msgspec.json.Decoder(Inference).decode
_DEFAULT_OUTPUTS = [RequestedOutput("predict")]


class InferCodec(Codec):
    route = "infer"
    invalid_status = 400
    reasons_in_body = True

    def decode(self, version: Version) -> list[LazyRows]:
        """The body is JSON, then any binary tensors. Its inputs are one for each column, or one matrix."""
        schema = version.ensemble.schema
        length = self.request.headers.get(b"inference-header-content-length")
        if length is not None and not (length.isdigit() and len(length) < 12):
            raise bad_request("Inference-Header-Content-Length must be the number of bytes of JSON.")
        body = self.request.body
        offset = len(body) if length is None else int(length)
        request, tensors = _read_request(body[:offset])
        self._read_options(request, version)
        names, columns, width, matrix = [], [], len(schema.inputs), None
        for tensor in tensors:
            shape = tensor.shape
            if shape and shape[0] > self.settings.max_rows:
                self.check_row_count(shape[0])  # before the values are parsed
            if len(shape) == 2 and shape[1] != 1:
                if shape[1] != width:
                    raise _wrong_shape(tensor, schema)
                matrix = tensor
            values, offset = values_of(tensor, body, offset)
            names.append(tensor.name)
            columns.append(values)
        if offset != len(body):
            raise bad_request("The body does not end where its binary tensors do. Check `binary_data_size`.")
        if len(names) == 1 and (matrix or names[0] not in schema.names):
            # The only input holds every column, row after row.
            if width > 1 and shape[-1:] != [width]:
                raise _wrong_shape(tensor, schema)
            names, columns = list(schema.names), [columns[0][j::width] for j in range(width)]
        elif matrix:
            raise _wrong_shape(matrix, schema)
        return self.decode_columns(schema, names, columns)

    def restore_nulls(self, table: Table) -> Table:
        """BYTES has no null, so tritonclient sends `str(None)`. A known category of that name is kept."""
        nulls = [-1 - i for i, word in enumerate(table.words) if word in ("None", "nan", "<NA>")]
        if not nulls:
            return table
        may_be_text = [column.kind in ("category", "any") for column in table.schema.inputs]
        values = np.where(np.isin(table.values, nulls) & may_be_text, np.nan, table.values)
        return Table(table.schema, values, table.words)

    def encode_rows(self, rows: RequestRows, scored: ScoredRows, start: int) -> Any:
        """The count of rows, and the values of each output that was asked for."""
        count = len(rows.positions)
        return count, [output.values(scored, slice(start, start + count)) for _, output, _ in self._outputs]

    def encode_reply(self, version: Version, fragments: list[Any], warnings: list[str]) -> Reply:
        tensors, buffers = [], []
        count, columns = fragments[0] if len(fragments) == 1 else _joined(fragments)
        for number, (name, output, binary) in enumerate(self._outputs):
            values, datatype = columns[number], output.datatype
            if datatype in _NO_NULL and None in values:
                datatype, values = "FP64", _as_floats(values)
            tensors.append(tensor := _describe(name, output, datatype, count))
            if binary:
                buffers.append(to_bytes(datatype, values))
                tensor["parameters"]["binary_data_size"] = len(buffers[-1])
            else:
                tensor["data"] = values
        text = encode_json(self._head(version, warnings, tensors))
        if not buffers:
            return Reply([text])
        return Reply([text, *buffers], BINARY, 200, {HEADER: str(len(text))})

    def stream_reply(
        self, version: Version, fragments: Fragments, warnings: list[str], spool: Spool
    ) -> Reply:
        """Slices come row by row, and the reply goes tensor by tensor, so the spool regroups the values."""
        tensors = [_SpooledTensor(spool, output.datatype) for _, output, _ in self._outputs]
        for _, columns in fragments():
            for tensor, values in zip(tensors, columns, strict=True):
                tensor.add(values)
        descriptions, in_binary = [], []
        for tensor, (name, output, binary) in zip(tensors, self._outputs, strict=True):
            descriptions.append(_describe(name, output, tensor.datatype, self.row_count))
            if binary:
                in_binary.append(tensor)
                descriptions[-1]["parameters"]["binary_data_size"] = sum(map(len, tensor.binary()))

        def text() -> Chunks:
            yield encode_json(self._head(version, warnings, [])).removesuffix(b"]}")
            for number, (tensor, description) in enumerate(zip(tensors, descriptions, strict=True)):
                encoded = b"," * bool(number) + encode_json(description)
                if "binary_data_size" in description["parameters"]:
                    yield encoded
                    continue
                yield encoded.removesuffix(b"}") + b',"data":['
                yield from elements(map(encode_json, tensor.slices()))
                yield b"]}"
            yield b"]}"

        def stream() -> Chunks:
            yield from text()
            for tensor in in_binary:
                yield from tensor.binary()

        if not in_binary:
            return Reply((), stream=stream)
        return Reply((), BINARY, 200, {HEADER: str(sum(map(len, text())))}, stream)

    def _head(self, version: Version, warnings: list[str], tensors: list[dict[str, Any]]) -> dict[str, Any]:
        parameters: dict[str, Any] = {} if version.revision is None else {"revision": version.revision}
        if warnings:
            parameters["warnings"] = " ".join(warnings)
        return {
            "model_name": self.request.name,
            "model_version": str(version.number),
            "id": str(self.id),
            "parameters": parameters,
            "outputs": tensors,
        }

    def _read_options(self, request: Inference, version: Version) -> None:
        parameters = request.parameters or {}
        if request.id or parameters:
            self.read_id_fields(parameters | {"id": request.id or None})
        binary = parameters.get("binary_data_output") is True
        offered, defaults = output_tensors(version), _DEFAULT_OUTPUTS
        if parameters or not self.small:
            self.read_reasons(version, parameters)
        if self.reasons:
            reasons = reason_tensors(version, self.reasons.most)
            offered, defaults = offered | reasons, [*defaults, *map(RequestedOutput, reasons)]
        self._outputs = []  # each one's name, its tensor, and whether to send it in binary
        for wanted in {wanted.name: wanted for wanted in request.outputs or defaults}.values():
            if (output := offered.get(wanted.name)) is None:
                raise bad_request(
                    f"There is no output {quoted(wanted.name)}. {suggestion(wanted.name, offered)}"
                )
            options = wanted.parameters or {}
            if options.get("classification"):
                raise bad_request("`classification` is not offered. Ask for `predict` and `predict_proba`.")
            self._outputs.append((wanted.name, output, options.get("binary_data", binary)))


class _SpooledTensor:
    """One output's values, kept in a spool slice by slice."""

    def __init__(self, spool: Spool, datatype: str) -> None:
        self.datatype = self._declared = datatype
        self._spool = spool
        self._places: list[Place] = []

    def add(self, values: list[Any]) -> None:
        if self.datatype in _NO_NULL and None in values:
            self.datatype = "FP64"
        self._places.append(self._spool.put(pickle.dumps(values)))

    def slices(self) -> Iterator[list[Any]]:
        for place in self._places:
            values = pickle.loads(self._spool.get(place))
            yield values if self.datatype == self._declared else _as_floats(values)

    def binary(self) -> Iterator[bytes]:
        return (to_bytes(self.datatype, values) for values in self.slices())


def _describe(name: str, output: OutputTensor, datatype: str, count: int) -> dict[str, Any]:
    """An output tensor without its values."""
    parameters: dict[str, Any] = {"content_type": "str" if datatype == "BYTES" else "np"}
    if output.columns:
        parameters |= {"content_type": "np", "columns": output.columns}
    return {"name": name, "datatype": datatype, "shape": (count, *output.shape), "parameters": parameters}


def _as_floats(values: list[Any]) -> list[float | None]:
    return [None if value is None else float(value) for value in values]


def _joined(fragments: list[Any]) -> tuple[int, list[list[Any]]]:
    counts, columns = zip(*fragments, strict=True)
    return sum(counts), [list(chain.from_iterable(parts)) for parts in zip(*columns, strict=True)]


def _read_request(text: Chunk) -> tuple[Inference, Any]:
    """The request and its input tensors. Those of a long request are parsed lazily, one at a time."""
    if len(text) <= PIECE:
        try:
            request = _decode(text)
            return request, request.inputs
        except (ValueError, RecursionError):
            pass  # read again below, to accept NaN or to name the fault
    body = parse(text)
    if not isinstance(body, dict) or not isinstance(inputs := body.get("inputs"), list | LongList):
        raise bad_request('The body must be an object with a list of tensors: {"inputs": [{…}, …]}.')
    if len(inputs) > MAX_TENSORS:
        raise bad_request(f"There are over {MAX_TENSORS:,} inputs. Send one for each column, or one matrix.")
    return _checked(Inference, body | {"inputs": []}), map(partial(_checked, Tensor), inputs)


def _checked(struct: Any, value: Any) -> Any:
    try:
        return msgspec.convert(value, struct)
    except ValueError as error:
        raise bad_request(f"This is not a valid {struct.__name__.lower()}: {str(error)[:200]}.") from None


def _wrong_shape(tensor: Tensor, schema: Schema) -> InputError:
    return InputError(
        f"The input {quoted(tensor.name)} has the shape {tensor.shape}. Send one input for each column, "
        f"or one of shape [N, {len(schema)}] with these columns in order: {listed(schema.names)}.",
        code="wrong_length",
    )
