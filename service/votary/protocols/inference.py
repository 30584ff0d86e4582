"""The Open Inference Protocol's `infer`, with binary tensors and MLServer's content types."""

from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import numpy as np

from ensembles.data.schema import Schema
from ensembles.data.table import Table
from ensembles.errors import InputError, listed, quoted, suggestion
from ensembles.result import label_text
from votary.protocols.tensors import Tensor, datatype_of, to_bytes, values_of
from votary.scoring.arms import Answers, Prediction
from votary.scoring.batches import RequestRows
from votary.scoring.large_json import PIECE, LongList, parse
from votary.scoring.request import JSON, Exchange, Part, Reply, bad_request, encode

if TYPE_CHECKING:
    from votary.registry import Version

HEADER = "inference-header-content-length"
MAX_TENSORS = 20_000


class Wanted(msgspec.Struct, gc=False):
    name: str
    parameters: dict[str, Any] | None = None


class Inference(msgspec.Struct, gc=False):
    inputs: list[Tensor]
    id: str | int | None = None
    parameters: dict[str, Any] | None = None
    outputs: list[Wanted] | None = None


class Output(NamedTuple):
    datatype: str
    shape: tuple[int, ...]  # of one row
    values: Callable[[Prediction], list[Any]]
    votes: bool = False
    columns: str | None = None  # as a JSON list


_decode = msgspec.json.Decoder(Inference).decode
_PREDICT = [Wanted("predict")]


class Infer(Exchange):
    route = "infer"

    @classmethod
    def refusal(cls, status: int, body: dict[str, Any]) -> Reply:
        return super().refusal(400 if status == 422 else status, body)

    def read(self, schema: Schema) -> list[Part]:
        length = self.headers.get(b"inference-header-content-length")
        if length is not None and not (length.isdigit() and len(length) < 12):
            raise bad_request("Inference-Header-Content-Length must be the number of bytes of JSON.")
        body = self.body
        offset = len(body) if length is None else int(length)
        request, tensors = _read_request(body[:offset])
        self._read_options(request)
        names, columns, width, matrix = [], [], len(schema.inputs), None
        for tensor in tensors:
            shape = tensor.shape
            if shape and shape[0] > self.settings.max_rows:
                self.expect(shape[0])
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
            if width > 1 and shape[-1:] != [width]:
                raise _wrong_shape(tensor, schema)
            names, columns = list(schema.names), [columns[0][j::width] for j in range(width)]
        elif matrix:
            raise _wrong_shape(matrix, schema)
        return self.by_columns(schema, names, columns)

    def mended(self, table: Table) -> Table:
        """BYTES has no null, so tritonclient spells it as Python does. A known category keeps its meaning."""
        nulls = [-1 - i for i, word in enumerate(table.words) if word in ("None", "nan", "<NA>")]
        if not nulls:
            return table
        labelled = [column.kind in ("category", "any") for column in table.schema.inputs]
        values = np.where(np.isin(table.values, nulls) & labelled, np.nan, table.values)
        return Table(table.schema, values, table.words)

    def write(self, answers: Answers, start: int, rows: RequestRows) -> Any:
        predictions = answers.predictions(self._votes)[start : start + len(rows.positions)]
        return [
            [value for row in predictions for value in output.values(row)] for _, output, _ in self._outputs
        ]

    def reply(self, pieces: list[Any], warnings: list[str]) -> Reply:
        tensors, buffers = [], []
        for number, (name, output, binary) in enumerate(self._outputs):
            values = list(chain.from_iterable([piece[number] for piece in pieces]))
            datatype = output.datatype
            if datatype in ("INT64", "BOOL") and None in values:
                datatype, values = "FP64", [None if value is None else float(value) for value in values]
            parameters: dict[str, Any] = {"content_type": "str" if datatype == "BYTES" else "np"}
            if output.columns:
                parameters |= {"content_type": "np", "columns": output.columns}
            shape = (self.count, *output.shape)
            tensors.append({"name": name, "datatype": datatype, "shape": shape, "parameters": parameters})
            if binary:
                buffers.append(to_bytes(datatype, values))
                parameters["binary_data_size"] = len(buffers[-1])
            else:
                tensors[-1]["data"] = values
        head = {
            "model_name": self.name,
            "model_version": str(self.way[0].number),
            "id": str(self.id),
            "parameters": {"warnings": " ".join(warnings)} if warnings else {},
            "outputs": tensors,
        }
        text = encode(head)
        if not buffers:
            return Reply([text], JSON)
        return Reply([text, *buffers], "application/octet-stream", 200, {HEADER: str(len(text))})

    def _read_options(self, request: Inference) -> None:
        parameters = request.parameters or {}
        if request.id or parameters:
            self.read_fields(parameters | {"id": request.id or None})
        binary = parameters.get("binary_data_output") is True
        offered = outputs_of(self.way[0])
        self._outputs, self._votes = [], False
        for wanted in {wanted.name: wanted for wanted in request.outputs or _PREDICT}.values():
            if (output := offered.get(wanted.name)) is None:
                raise bad_request(
                    f"There is no output {quoted(wanted.name)}. {suggestion(wanted.name, offered)}"
                )
            options = wanted.parameters or {}
            if options.get("classification"):
                raise bad_request("`classification` is not offered. Ask for `predict` and `predict_proba`.")
            self._outputs.append((wanted.name, output, options.get("binary_data", binary)))
            self._votes |= output.votes


def outputs_of(version: "Version") -> dict[str, Output]:
    """Every output that may be asked for. In a split, the columns stay those of the live version."""
    ensemble, number = version.ensemble, version.number
    memo = ensemble.schema.memo
    if known := memo.get(key := ("outputs", version.name, number)):
        return known  # type: ignore[no-any-return]
    names, classes = list(ensemble.names), ensemble.classes
    datatype = datatype_of(classes or ())

    def typed(label: Any) -> Any:
        return label_text(label) if datatype == "BYTES" and label is not None else label

    def votes(members: list[str], row: Prediction) -> list[Any]:
        return [typed(row["votes"].get(member)) for member in members]

    def weights(members: list[str], row: Prediction) -> list[Any]:
        return [row["weights"].get(member, 0.0) for member in members]

    def probabilities(columns: slice, row: Prediction) -> list[Any]:
        return list(row["probabilities"].values())[columns]

    outputs = {"predict": Output(datatype, (1,), lambda row: [typed(row["prediction"])])}
    if classes:
        outputs["predict_proba"] = Output(
            "FP64", (len(classes),), partial(probabilities, slice(None)), False, encode(classes).decode()
        )
    outputs["votes"] = Output(datatype, (len(names),), partial(votes, names), True, encode(names).decode())
    outputs["weights"] = outputs["votes"]._replace(datatype="FP64", values=partial(weights, names))
    outputs["version"] = Output("INT64", (1,), lambda row: [row.get("version", number)])
    outputs["arm"] = Output("BYTES", (1,), lambda row: [row.get("arm")])
    outputs["output-0"] = outputs["predict"]._replace(shape=())
    for k, label in enumerate(classes or ()):
        outputs[f"probability_{label_text(label)}"] = Output(
            "FP64", (1,), partial(probabilities, slice(k, k + 1))
        )
    for name in names:
        outputs[f"vote_{name}"] = Output(datatype, (1,), partial(votes, [name]), True)
        outputs[f"weight_{name}"] = Output("FP64", (1,), partial(weights, [name]), True)
    memo[key] = outputs
    return outputs


def _read_request(text: bytes) -> tuple[Inference, Any]:
    """The request and its inputs, which in a long one are parsed one at a time."""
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


def _checked(shape: Any, value: Any) -> Any:
    try:
        return msgspec.convert(value, shape)
    except ValueError as error:
        raise bad_request(f"This is not a valid {shape.__name__.lower()}: {str(error)[:200]}.") from None


def _wrong_shape(tensor: Tensor, schema: Schema) -> InputError:
    return InputError(
        f"The input {quoted(tensor.name)} has the shape {tensor.shape}. Send one input for each column, "
        f"or one of shape [N, {len(schema)}] with these columns in order: {listed(schema.names)}.",
        code="wrong_length",
    )
