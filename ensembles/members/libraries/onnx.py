"""The adapter for ONNX, and the wrapper that puts ONNX Runtime behind scikit-learn's method names."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles.data.schema import Kind, Label, spelled
from ensembles.errors import listed, quoted
from ensembles.members.libraries.adapter import Adapter, FileFormat
from ensembles.members.messages import import_optional, unusable

_TYPES = {
    f"tensor({name})": np.dtype(dtype)
    for name, dtype in {"float": "f4", "double": "f8", "float16": "f2", "string": "O", "bool": "?"}.items()
} | {f"tensor({name})": np.dtype(name) for name in ("int8", "uint8", "int16", "int32", "int64")}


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

    def type_name(self, model: Any) -> str:
        return self.name

    def column_kinds(self, model: Any) -> dict[int, Kind]:
        return {j: "category" for j, dtype in enumerate(model.types) if dtype.kind == "O"}

    def predict(self, model: Any, rows: Any, method: str | None, with_labels: bool) -> tuple[Any, Any]:
        """One run of the graph gives both."""
        labels, values = model.answer(rows)
        return values, labels


def _read(content: bytes) -> "OnnxModel":
    runtime, onnx = import_optional("onnxruntime"), import_optional("onnx")
    graph = onnx.load_model_from_string(content)
    if any(tensor.external_data for tensor in onnx.external_data_helper._get_all_tensors(graph)):
        raise unusable("keeps its weights in other files. Save it with `save_as_external_data=False`.")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    session = runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    return OnnxModel(session, _classes(onnx, graph.graph))


def _classes(onnx: Any, graph: Any) -> list[Label] | None:
    """The class labels: skl2onnx's constant `classes`, or else the list of the last operator that has one."""
    found = [onnx.numpy_helper.to_array(t).ravel().tolist() for t in graph.initializer if t.name == "classes"]
    if not found:
        attributes = (attribute for node in graph.node for attribute in node.attribute)
        found = [list(a.strings or a.ints) for a in attributes if a.name.startswith("classlabels_")]
    return [c.decode() if isinstance(c, bytes) else c for c in found[-1]] if found else None


class OnnxModel:
    """A graph with one matrix as its input, or one input for each column."""

    def __init__(self, session: Any, classes: list[Label] | None) -> None:
        self.session = session
        self.inputs = session.get_inputs()
        self.widths = [1 if len(tensor.shape) == 1 else tensor.shape[-1] for tensor in self.inputs]
        for tensor, width in zip(self.inputs, self.widths, strict=True):
            if tensor.type not in _TYPES or len(tensor.shape) > 2 or not isinstance(width, int):
                raise unusable(
                    f"has the input {quoted(tensor.name)}, a {tensor.type} [{listed(tensor.shape)}]. "
                    "Export the model with inputs of shape [rows, columns] and a fixed number of columns."
                )
        self.types = [_TYPES[t.type] for t, w in zip(self.inputs, self.widths, strict=True) for _ in range(w)]
        self.n_features_in_ = len(self.types)
        if set(self.widths) == {1}:
            self.feature_names_in_ = [tensor.name for tensor in self.inputs]
        rows = self.inputs[0].shape[0]
        self.batch = rows if isinstance(rows, int) and rows > 0 else None
        # A trial row shows whether the graph classifies, and whether it gives probabilities or scores.
        labels, values = self._run(np.array([["a" if t.kind == "O" else 0 for t in self.types]], object))
        width = 0 if values is None else values.shape[1]
        if labels is not None or width > 1:
            self.classes_ = np.array(classes or range(max(width, 2)))
        if width > 1 and values is not None:
            sums_to_one = (values >= -1e-6).all() and abs(values.sum() - 1) < 1e-4
            setattr(self, "predict_proba" if sums_to_one else "decision_function", self._values)

    def answer(self, rows: Any) -> tuple[Any, Any]:
        """Labels and values, each as scikit-learn would give them, or None."""
        labels, values = self._run(rows)
        if labels is None and hasattr(self, "classes_"):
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
        cells = np.asarray(rows)
        size = self.batch or len(cells)
        # A graph that was exported for a fixed number of rows gets its last batch padded with repeats.
        batches = [cells[np.arange(start, start + size) % len(cells)] for start in range(0, len(cells), size)]
        labels = values = None
        for pieces in zip(*(self.session.run(None, self._feed(batch)) for batch in batches), strict=True):
            if isinstance(pieces[0], list):  # a ZipMap, whose keys come back sorted
                order = getattr(self, "classes_", np.array(list(pieces[0][0]))).tolist()
                pieces = tuple(np.array([[row[c] for c in order] for row in piece]) for piece in pieces)
            output = np.concatenate([piece.reshape(size, -1) for piece in pieces])[: len(cells)]
            if output.dtype.kind == "f":
                values = output if values is None else values
            else:
                labels = output[:, 0] if labels is None else labels
        return labels, values

    def _feed(self, cells: NDArray[Any]) -> dict[str, NDArray[Any]]:
        feed = {}
        for tensor, block in zip(self.inputs, np.hsplit(cells, np.cumsum(self.widths)[:-1]), strict=True):
            dtype = _TYPES[tensor.type]
            if dtype.kind == "O":
                block = np.array([[spelled(c) if c == c else "" for c in row] for row in block], object)
            elif dtype.kind != "f" and (block.astype(np.float64) % 1 != 0).any():
                raise ValueError(f"the input {tensor.name} takes whole numbers only")
            feed[tensor.name] = block.astype(dtype).reshape(-1, *block.shape[1 : len(tensor.shape)])
        return feed
