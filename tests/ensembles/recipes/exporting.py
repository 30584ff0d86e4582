"""Notebooks that export to ONNX, and get their answers from onnxruntime."""

import numpy as np
import pandas as pd
from scipy.special import expit, softmax
from sklearn.neural_network import MLPClassifier, MLPRegressor

from tests.ensembles.recipes.training import Trained, booster_answers


def session_of(model):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def as_matrix(fed):
    return pd.DataFrame(fed.toarray() if hasattr(fed, "toarray") else fed).astype("float32").to_numpy()


def exported(model, answer):
    return Trained(
        model, answer, {"model.onnx": lambda path: path.write_bytes(model.SerializeToString())}, False
    )


def converted(draw, model, sample, by_column):
    """skl2onnx's file, which takes one matrix, or an input for each column of a frame."""
    import skl2onnx

    def columns(rows):
        kinds = {"f": np.float32, "i": np.int64}
        return {
            name: rows[[name]].to_numpy(kinds.get(rows[name].dtype.kind, object)) for name in rows.columns
        }

    if by_column:
        types = skl2onnx.common.data_types
        kinds = {"f": types.FloatTensorType, "i": types.Int64TensorType, "O": types.StringTensorType}
        inputs = [(name, kinds[cells.dtype.kind]([None, 1])) for name, cells in columns(sample).items()]
    options = {"zipmap": False} if hasattr(model, "predict_proba") and draw.chance(0.5) else None
    given = {"initial_types": inputs} if by_column else {"X": as_matrix(sample)[:1]}
    graph = skl2onnx.to_onnx(model, options=options, target_opset={"": 17, "ai.onnx.ml": 3}, **given)
    session = session_of(graph)

    def answer(fed):
        if by_column and fed.select_dtypes(exclude="number").isna().any(axis=None):
            raise ValueError("A tensor of strings has no missing value.")
        cells = columns(fed).values() if by_column else [as_matrix(fed)]
        first, *rest = session.run(
            None, dict(zip((i.name for i in session.get_inputs()), cells, strict=True))
        )
        return np.ravel(first), pd.DataFrame(rest[0]).to_numpy() if hasattr(model, "predict_proba") else None

    return exported(graph, answer)


def network(draw, fed, y, task, categories):
    """A network as PyTorch or Keras exports one: layers alone, with nothing that names its classes."""
    from onnx import TensorProto, helper, numpy_helper

    make = MLPRegressor if task == "regression" else MLPClassifier
    fitted = make(hidden_layer_sizes=(6,), solver="lbfgs", max_iter=30).fit(as_matrix(fed), y)
    head = {"binary": "Sigmoid", "multiclass": "Softmax"}.get(task, "Identity")
    logits = task != "regression" and draw.chance(0.5, "logits")
    weights = dict(zip(("w0", "w1", "b0", "b1"), fitted.coefs_ + fitted.intercepts_, strict=True))
    layers = [
        helper.make_node("Gemm", ["input", "w0", "b0"], ["hidden"]),
        helper.make_node("Relu", ["hidden"], ["active"]),
        helper.make_node(
            "Gemm", ["active", "w1", "b1"], ["last" if head != "Identity" and not logits else "output"]
        ),
    ]
    layers += [helper.make_node(head, ["last"], ["output"])] if layers[-1].output == ["last"] else []
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", width])]
        for name, width in (("input", fed.shape[1]), ("output", len(weights["b1"])))
    ]
    constants = [numpy_helper.from_array(array.astype(np.float32), name) for name, array in weights.items()]
    graph = helper.make_graph(layers, "main_graph", *ends, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    session = session_of(model)

    def answer(fed):
        (output,) = session.run(None, {"input": as_matrix(fed)})
        if task == "multiclass":
            return booster_answers(task, softmax(output, axis=1) if logits else output)
        return booster_answers(task, expit(output[:, 0]) if logits else output[:, 0])

    return exported(model, answer)
