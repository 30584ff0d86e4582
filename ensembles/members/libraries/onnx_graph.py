"""What an ONNX graph itself shows: its class labels, what makes its output, and where its weights are."""

import copy
from collections.abc import Callable
from typing import Any

from ensembles.data.schema import Label
from ensembles.errors import quoted
from ensembles.members.messages import import_optional, unusable

MAX_BYTES = (1 << 31) - 1  # of a model with its weights, which is Protobuf's limit

# These operators hand on the values of their first input.
_RESHAPING = ("Cast", "Dropout", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")


def class_labels(graph: Any) -> list[Label] | None:
    """skl2onnx's constant `classes`, or else the list of the last operator that has one."""
    to_array = import_optional("onnx").numpy_helper.to_array
    found = [to_array(tensor).ravel().tolist() for tensor in graph.initializer if tensor.name == "classes"]
    if not found:
        found = [labels for node in graph.node for labels in _listed_labels(node)]
    return _decoded(found[-1]) if found else None


def _listed_labels(node: Any) -> list[list[Any]]:
    return [list(a.strings or a.ints) for a in node.attribute if a.name.startswith("classlabels_")]


def _decoded(labels: list[Any]) -> list[Label]:
    return [label.decode() if isinstance(label, bytes) else label for label in labels]


def without_zip_map(model: Any) -> bytes | None:
    """The model with a matrix in place of the dicts that a final ZipMap makes, or None if it has none.

    Exporters add that by default, and making a dict for each row takes longer than a small model does.
    """
    onnx, graph = import_optional("onnx"), model.graph
    outputs = [output.name for output in graph.output]
    read = {name for node in graph.node for name in node.input}
    for at, node in enumerate(graph.node):
        is_final = node.op_type == "ZipMap" and node.output[0] in outputs and node.output[0] not in read
        if is_final and list(map(_decoded, _listed_labels(node))) == [class_labels(graph)]:
            changed, name = copy.deepcopy(model), node.output[0]
            changed.graph.node[at].CopyFrom(onnx.helper.make_node("Identity", node.input, [name]))
            for value in *changed.graph.output, *changed.graph.value_info:
                if value.name == name:
                    value.CopyFrom(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))
            # Identity is a standard operator, and a graph of only classical models may not import those.
            if not any(each.domain in ("", "ai.onnx") for each in model.opset_import):
                changed.opset_import.add(domain="", version=9)
            return bytes(changed.SerializeToString())
    return None


def last_operators(graph: Any) -> dict[str, str]:
    """For each output, the operator that computes its values."""
    made_by: dict[str, str] = {}
    for node in graph.node:  # in topological order
        passes_on = node.op_type in _RESHAPING and node.input
        operator = made_by.get(node.input[0], "") if passes_on else node.op_type
        made_by |= dict.fromkeys(node.output, operator)
    return {output.name: made_by.get(output.name, "") for output in graph.output}


def required_categories(graph: Any, columns: dict[str, list[int]]) -> dict[int, Label]:
    """By position, one category of each input column whose encoder fails on unknown values.

    `columns` has the positions of the columns in each of the graph's inputs.
    """
    constants = {tensor.name: tensor for tensor in graph.initializer}
    columns = dict(columns)
    found: dict[int, Label] = {}
    for node in graph.node:
        if not (given := columns.get(node.input[0]) if node.input else None):
            continue
        if node.op_type == "OneHotEncoder":
            lists = [a.strings or a.ints for a in node.attribute if a.name.startswith("cats_")]
            if any(a.name == "zeros" and not a.i for a in node.attribute):
                first = lists[0][0]
                found |= dict.fromkeys(given, first.decode() if isinstance(first, bytes) else first)
        elif node.op_type in ("Gather", "ArrayFeatureExtractor") and node.input[1] in constants:
            places = import_optional("onnx").numpy_helper.to_array(constants[node.input[1]]).ravel()
            columns[node.output[0]] = [given[j] for j in places if abs(j) < len(given)]
        elif node.op_type == "Concat" and all(name in columns for name in node.input):
            columns[node.output[0]] = [j for name in node.input for j in columns[name]]
        elif node.op_type in (*_RESHAPING, "Imputer"):
            columns[node.output[0]] = given
    return found


def is_declared_regressor(model: Any) -> bool:
    """Whether the exporter says so. skl2onnx gives every regressor's output the same name."""
    if model.producer_name == "skl2onnx" and model.graph.output[0].name == "variable":
        return True
    return all(operator.endswith("Regressor") for operator in last_operators(model.graph).values())


def external_tensors(model: Any) -> list[Any]:
    """The tensors whose values are in other files."""
    tensors = list(import_optional("onnx").external_data_helper._get_all_tensors(model))
    tensors += [part for each in model.graph.sparse_initializer for part in (each.values, each.indices)]
    return [tensor for tensor in tensors if tensor.external_data]


def with_weights_inside(content: bytes, read_beside: Callable[[str], bytes]) -> bytes:
    """The model with its external weights copied in, so that ONNX Runtime never opens a file itself."""
    model = import_optional("onnx").load_model_from_string(content)
    size = len(content)
    for tensor in external_tensors(model):
        place = {entry.key: entry.value for entry in tensor.external_data}
        stored = read_beside(place["location"])
        start = int(place.get("offset", 0))
        length = int(place.get("length", len(stored) - start))
        if not 0 <= start <= start + length <= len(stored):
            raise unusable(f"has the weights {quoted(place['location'])} cut short. Copy the folder again.")
        if (size := size + length) > MAX_BYTES:
            raise unusable("holds an ONNX model of over 2 GB, which is the limit. Use a smaller model.")
        tensor.raw_data = stored[start : start + length]
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    return bytes(model.SerializeToString())
