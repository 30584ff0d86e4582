"""The adapter for ONNX, and the wrapper that puts ONNX Runtime behind scikit-learn's method names."""

import contextlib
import copy
from collections.abc import Callable
from functools import partial
from itertools import accumulate, islice, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax

from ensembles.data.schema import Kind, spelled
from ensembles.errors import listed, quoted
from ensembles.members.libraries import onnx_graph
from ensembles.members.libraries.adapter import Adapter, FileFormat, is_said_to_classify, several_targets
from ensembles.members.messages import import_optional, unusable
from ensembles.members.readings import Reading, Readings

_TYPES = {
    f"tensor({name})": np.dtype(dtype)
    for name, dtype in {"float": "f4", "double": "f8", "float16": "f2", "string": "O", "bool": "?"}.items()
} | {f"tensor({name})": np.dtype(name) for name in ("int8", "uint8", "int16", "int32", "int64")}
_FLOAT_TENSORS = ("tensor(float", "tensor(double")
_TRIAL_ROWS = 32
_SIGMOIDS = ("Sigmoid", "HardSigmoid")
_LINEAR_LAYERS = ("Gemm", "MatMul", "Add", "Conv")


class Onnx(Adapter):
    name = "ONNX"
    packages = ("onnx", "onnxruntime")
    mlflow_flavour = ("onnx", "data")
    never_compiled = "ONNX Runtime runs it"
    may_mix_rows = True  # a graph can reduce over any axis

    def owns(self, kind: type) -> bool:
        return kind is OnnxModel

    def file_formats(self) -> list[FileFormat]:
        # Protobuf has no magic number. This is the field `ir_version`, then the tag of one that may follow.
        return [FileFormat(rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42]", "an ONNX model", _read)]

    def mlflow_content(self, content: bytes, read_beside: Callable[[str], bytes]) -> bytes:
        return onnx_graph.with_weights_inside(content, read_beside)

    def as_read(self, model: Any, before: list[Any], in_pipeline: bool, readings: Readings) -> Any:
        """A graph without an output of labels is a classifier only if its values or `classes` show it."""
        if model.label_columns > 1:
            raise several_targets(model.label_columns)
        if model.label_columns:
            return model
        values = model.trial_values(10)
        width = values.shape[1]
        if width > 1 and model.is_declared_regressor:
            raise several_targets(width)
        if width > 1 and _are_probabilities(values):
            return model
        if width > 1 and model.operator == "LogSoftmax":
            readings.note("output", "gives the logarithms of probabilities", "it ends in LogSoftmax")
            return model.as_classifier(width, np.exp)
        if is_said_to_classify(readings):
            return _as_classifier(model, readings)
        if width > 1:
            raise unusable(
                f"gives {width} numbers for each row, which are not probabilities. If they are logits, list "
                "its classes under `classes`. If they are several targets, export a model for each.",
                "missing_key",
            )
        if model.single_numbers > 1:
            raise several_targets(model.single_numbers)
        return model

    def type_name(self, model: Any) -> str:
        return self.name

    def column_kinds(self, model: Any) -> dict[int, Kind]:
        return {j: "category" for j, dtype in enumerate(model.types) if dtype.kind == "O"}

    def typical_values(self, model: Any, width: int) -> dict[int, Any]:
        return dict(model.typical)

    def predict(self, model: Any, rows: Any, method: str | None, with_labels: bool) -> tuple[Any, Any]:
        """One run of the graph gives both."""
        labels, values = model.answer(rows)
        return values, labels if with_labels else None


def _read(content: bytes) -> "OnnxModel":
    runtime, onnx = import_optional("onnxruntime"), import_optional("onnx")
    saved = onnx.load_model_from_string(content)
    if onnx_graph.external_tensors(saved):
        raise unusable(
            "keeps its weights in other files. Save it as one file, with `save_as_external_data=False`, or "
            "give the MLflow folder that holds them."
        )
    options = runtime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    content = onnx_graph.without_zip_map(saved) or content
    return OnnxModel(runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"]), saved)


def _are_probabilities(values: NDArray[Any]) -> bool:
    return bool((values >= -1e-6).all() and (np.abs(values.sum(axis=1) - 1) < 2e-3).all())


def _as_classifier(model: "OnnxModel", readings: Readings) -> "OnnxModel":
    values = model.trial_values(1000)
    width = values.shape[1]
    if width > 1:
        if model.operator in _SIGMOIDS:  # they need not sum to 1, so they only rank the classes
            return model.as_classifier(width, None)
        readings.note("classes", "gives logits, which become probabilities", "they do not sum to 1")
        return model.as_classifier(width, partial(softmax, axis=1))
    ways = [Reading(False, "gives a probability", "`expect`"), Reading(True, "gives a logit", "`expect`")]
    because: str | None = "its output stays between 0 and 1"
    if ((values < -1e-6) | (values > 1 + 1e-6)).any():
        if model.is_declared_regressor:
            raise unusable("is a regressor, so it has no `classes`. Remove them.", "bad_member_key")
        ways, because = ways[::-1], "its output is not confined to 0 to 1"
    elif model.operator in _LINEAR_LAYERS:
        because = None
    is_logit = readings.choose("logits", ways, because)
    return model.as_classifier(2, _from_logit if is_logit else _from_probability)


def _from_probability(second: NDArray[Any]) -> NDArray[Any]:
    return np.hstack([1 - second, second])


def _from_logit(logits: NDArray[Any]) -> NDArray[Any]:
    return _from_probability(expit(logits))


class OnnxModel:
    """A graph with one matrix as its input, or one input for each column."""

    def __init__(self, session: Any, saved: Any) -> None:
        self.session = session
        self.link: Callable[[NDArray[Any]], NDArray[Any]] | None = None  # from its output to probabilities
        self.inputs = session.get_inputs()
        self.widths = [1 if len(tensor.shape) == 1 else tensor.shape[-1] for tensor in self.inputs]
        for tensor, width in zip(self.inputs, self.widths, strict=True):
            if tensor.type not in _TYPES or len(tensor.shape) > 2 or not isinstance(width, int):
                raise unusable(
                    f"has the input {quoted(tensor.name)}, a {tensor.type} [{listed(tensor.shape)}]. "
                    "Export the model with inputs of shape [rows, columns] and a fixed number of columns."
                )
        self.types = [_TYPES[t.type] for t, w in zip(self.inputs, self.widths, strict=True) for _ in range(w)]
        self._tensors = [(tensor.name, _TYPES[tensor.type], len(tensor.shape)) for tensor in self.inputs]
        self.n_features_in_ = len(self.types)
        if set(self.widths) == {1}:
            self.feature_names_in_ = [tensor.name for tensor in self.inputs]
        rows = self.inputs[0].shape[0]
        self.batch = rows if isinstance(rows, int) and rows > 0 else None
        numeric = [each for each in session.get_outputs() if each.type.startswith(_FLOAT_TENSORS)]
        self.single_numbers = sum(len(each.shape) == 1 or each.shape[1:] == [1] for each in numeric)
        self.operator = onnx_graph.last_operators(saved.graph)[numeric[0].name] if numeric else ""
        self.operators = {node.op_type for node in saved.graph.node}
        self.is_declared_regressor = onnx_graph.is_declared_regressor(saved)
        places = iter(range(len(self.types)))
        columns = {t.name: list(islice(places, w)) for t, w in zip(self.inputs, self.widths, strict=True)}
        self.typical = onnx_graph.required_categories(saved.graph, columns)
        cells = [self.typical.get(j, "a" if t.kind == "O" else 0) for j, t in enumerate(self.types)]
        self.zeros = np.array([cells], object)
        # A trial row shows whether the graph gives labels, and whether probabilities or scores go with them.
        labels, values = self._run(self.zeros)
        self.label_columns = 0 if labels is None else labels.shape[1]
        width = 0 if values is None else values.shape[1]
        if labels is not None or width > 1:
            self.classes_ = np.array(onnx_graph.class_labels(saved.graph) or range(max(width, 2)))
        if width > 1:
            method = "predict_proba" if _are_probabilities(values) else "decision_function"
            setattr(self, method, self._values)

    def trial_values(self, largest: float) -> NDArray[Any]:
        """The graph's numbers for a row of zeros, and for made-up rows of about this size at most."""
        rows, floats = self.zeros.repeat(_TRIAL_ROWS, axis=0), [t.kind == "f" for t in self.types]
        sizes = np.geomspace(0.1, largest, _TRIAL_ROWS)[:, None]
        rows[:, floats] = sizes * np.random.default_rng(0).normal(size=(_TRIAL_ROWS, sum(floats)))
        values: NDArray[Any] = self._run(self.zeros)[1]
        # A graph may refuse made-up numbers, as when it looks them up among its categories.
        with contextlib.suppress(Exception):
            others = self._run(rows)[1]
            values = np.vstack([values, others[np.isfinite(others).all(axis=1)]])
        return values

    def as_classifier(self, classes: int, link: Callable[[NDArray[Any]], NDArray[Any]] | None) -> "OnnxModel":
        """A copy that gives the probabilities that `link` makes of its output, or without one, scores."""
        model = copy.copy(self)
        given, other = ("predict_proba", "decision_function")[:: 1 if link else -1]
        vars(model).pop(other, None)
        vars(model).update({"classes_": np.arange(classes), "link": link, given: model._values})
        return model

    def answer(self, rows: Any) -> tuple[Any, Any]:
        """Labels and values, each as scikit-learn would give them, or None."""
        labels, values = self._run(rows)
        if self.link:
            values = self.link(values.astype(np.float64))
        if labels is not None:
            labels = labels[:, 0]
        elif hasattr(self, "classes_"):
            labels = self.classes_[values.argmax(axis=1)]
        if hasattr(self, "decision_function") and values.shape[1] == 2:
            # For two classes the graph gives (-score, score), and scikit-learn the score alone.
            values = (values[:, 1:] - values[:, :1]) / 2
        return labels, values

    def predict(self, rows: Any) -> Any:
        return self.answer(rows)[0 if hasattr(self, "classes_") else 1]

    def _values(self, rows: Any) -> Any:
        return self.answer(rows)[1]

    def _run(self, rows: Any) -> tuple[Any, Any]:
        """The first output that holds labels and the first that holds numbers, or None for either."""
        count, blocks = len(rows), self._blocks(rows)
        size = self.batch or count
        # A graph that was exported for a fixed number of rows gets its last batch padded with repeats.
        places = (np.arange(start, start + size) % count for start in range(0, count, size))
        batches = [[block[each] for block in blocks] for each in places] if self.batch else [blocks]
        labels = values = None
        for pieces in zip(*(self.session.run(None, self._feed(batch)) for batch in batches), strict=True):
            if isinstance(pieces[0], list):  # a ZipMap, whose keys come back sorted
                order = getattr(self, "classes_", np.array(list(pieces[0][0]))).tolist()
                pieces = tuple(
                    np.column_stack([[row[c] for row in piece] for c in order]) for piece in pieces
                )
            parts = [piece.reshape(size, -1) for piece in pieces]
            output = np.concatenate(parts)[:count] if self.batch else parts[0]
            if output.dtype.kind == "f":
                values = output if values is None else values
            else:
                labels = output if labels is None else labels
        return labels, values

    def _blocks(self, rows: Any) -> list[NDArray[Any]]:
        """The columns for each input. A frame with text is taken apart, or all would become objects."""
        if (
            hasattr(self, "feature_names_in_")
            and any(t.kind == "O" for t in self.types)
            and hasattr(rows, "items")
        ):
            return [column.to_numpy()[:, None] for _, column in rows.items()]
        cells = np.asarray(rows)
        return [cells[:, start:stop] for start, stop in pairwise(accumulate(self.widths, initial=0))]

    def _feed(self, blocks: list[NDArray[Any]]) -> dict[str, NDArray[Any]]:
        feed = {}
        for (name, dtype, rank), block in zip(self._tensors, blocks, strict=True):
            if dtype.kind == "O" and set(map(type, block.flat)) != {str}:
                block = np.array([[spelled(c) if c == c else "" for c in row] for row in block], object)
            elif dtype.kind not in "fO" and (block.astype(np.float64) % 1 != 0).any():
                raise ValueError(f"the input {name} takes whole numbers only")
            feed[name] = block.astype(dtype, order="C", copy=False).reshape(-1, *block.shape[1:rank])
        return feed
