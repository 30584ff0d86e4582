"""ONNX graphs of less usual forms: networks, regressors, dicts as output, and weights in other files."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import ensembles
from ensembles.errors import BuildError, InputError
from ensembles.members.libraries.onnx_graph import without_zip_map
from tests.ensembles.members.notebook import alone, as_a_worker_would, assert_same, definition

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 3)).astype(np.float32)
HIDDEN, LAST = rng.normal(size=(3, 400)).astype(np.float32), rng.normal(size=(400, 3)).astype(np.float32) / 20


def network(width, *operators):
    """A graph that ends in these operators, and its logits for X."""
    make = onnx.helper
    steps = [("MatMul", "hidden"), ("Relu",), ("MatMul", "last"), *((name,) for name in operators)]
    nodes = [make.make_node(name, [f"v{i}", *more], [f"v{i + 1}"]) for i, (name, *more) in enumerate(steps)]
    ends = [
        [make.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None, size])]
        for name, size in (("v0", 3), (f"v{len(steps)}", width))
    ]
    weights = [
        onnx.numpy_helper.from_array(*pair) for pair in ((HIDDEN, "hidden"), (LAST[:, :width], "last"))
    ]
    graph = make.make_graph(nodes, "network", *ends, weights)
    model = make.make_model(graph, ir_version=8, opset_imports=[make.make_opsetid("", 17)])
    return model, np.maximum(X @ HIDDEN, 0) @ LAST[:, :width]


def written(folder, model):
    onnx.save(model, folder / "m.onnx")
    return "m.onnx"


@pytest.mark.parametrize("operators", [("Sigmoid",), ("Sigmoid", "Identity"), ()])
def test_a_network_with_one_output_is_a_classifier_by_its_classes(tmp_path, operators):
    model, logits = network(1, *operators)
    expected = np.hstack([expit(-logits), expit(logits)])
    ensemble = alone(tmp_path, written(tmp_path, model), classes=["no", "yes"])
    assert_same(ensemble, X, expected, 1e-5)
    assert ensemble.predict(X).tolist() == np.where(logits[:, 0] > 0, "yes", "no").tolist()
    output = as_a_worker_would(tmp_path, X, path="m.onnx", classes=["no", "yes"])[1]
    np.testing.assert_allclose(output.values, expected, atol=1e-5)
    with pytest.raises(BuildError, match="has 2 classes, and `classes` lists 3"):
        alone(tmp_path, "m.onnx", classes=["a", "b", "c"])
    # Without them it gives its own number.
    assert_same(alone(tmp_path, "m.onnx"), X, (expit(logits) if operators else logits)[:, 0], 1e-5)


def test_a_network_with_one_output_is_told_to_name_its_classes(tmp_path):
    onnx.save(network(2, "Softmax")[0], tmp_path / "two.onnx")
    one = written(tmp_path, network(1, "Sigmoid")[0])
    with pytest.raises(BuildError, match="`classes`"):
        ensembles.load(definition(tmp_path, {"one": one, "two": "two.onnx"}))
    data = pd.DataFrame(X, columns=["x0", "x1", "x2"]).assign(y=np.where(X[:, 0] > 0, "yes", "no"))
    with pytest.raises(BuildError, match="`classes`"):
        alone(tmp_path, one, data)


@pytest.mark.parametrize("width", [2, 3])
def test_logits_need_classes_and_probabilities_do_not(tmp_path, width):
    model, logits = network(width)
    with pytest.raises(BuildError, match=r"logits.*`classes`.*several targets"):
        alone(tmp_path, written(tmp_path, model))
    assert_same(alone(tmp_path, "m.onnx", classes=list("abc")[:width]), X, softmax(logits, axis=1), 1e-5)
    for last in ("Softmax", "LogSoftmax"):
        assert_same(alone(tmp_path, written(tmp_path, network(width, last)[0])), X, softmax(logits, 1), 1e-5)


def test_two_sigmoids_that_sum_to_one_only_at_zero_are_not_probabilities(tmp_path):
    with pytest.raises(BuildError, match="not probabilities"):
        alone(tmp_path, written(tmp_path, network(2, "Sigmoid")[0]))
    members = {"m": {"path": "m.onnx", "classes": ["no", "yes"]}}
    hard = ensembles.load(definition(tmp_path, members, combiner={"kind": "vote", "voting": "hard"}))
    assert hard.predict(X).tolist() == np.where(network(2)[1].argmax(axis=1), "yes", "no").tolist()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", [Ridge(), RandomForestRegressor(2), MLPRegressor(max_iter=3)], ids=repr)
def test_a_regressor_with_two_targets_is_refused_as_such(tmp_path, model):
    skl2onnx = pytest.importorskip("skl2onnx")
    shares = softmax(X[:, :2], axis=1)  # which look like probabilities
    file = written(tmp_path, skl2onnx.to_onnx(model.fit(X, shares), X[:1]))
    for keys in ({}, {"classes": ["no", "yes"]}):
        with pytest.raises(BuildError, match="predicts 2 targets"):
            alone(tmp_path, file, **keys)


@pytest.mark.parametrize("labels", [[10, 2, 7], ["b", "c", "a"]], ids=str)
def test_a_final_zip_map_is_left_out_and_the_answers_stay(tmp_path, labels):
    runtime, export = pytest.importorskip("onnxruntime"), pytest.importorskip("skl2onnx").to_onnx
    model = export(LogisticRegression().fit(X, np.take(labels, X.argmax(axis=1))), X[:1])
    votes, dicts = runtime.InferenceSession(model.SerializeToString()).run(None, {"X": X})
    assert runtime.InferenceSession(without_zip_map(model)).run(None, {"X": X})[1].shape == (60, 3)
    ensemble = ensembles.build({"m": tmp_path / written(tmp_path, model)})
    assert ensemble.predict_proba(X).tolist() == [[row[c] for c in sorted(labels)] for row in dicts]
    assert ensemble.predict(X).tolist() == votes.tolist()


def test_a_network_with_an_output_for_each_target_is_refused(tmp_path):
    model, _ = network(1, "Neg")
    model.graph.output.append(onnx.helper.make_tensor_value_info("v3", onnx.TensorProto.FLOAT, [None, 1]))
    with pytest.raises(BuildError, match="predicts 2 targets"):
        alone(tmp_path, written(tmp_path, model))


def mlflow_folder(folder):
    """As `mlflow.onnx.save_model` writes it by default."""
    model, logits = network(3, "Softmax")
    folder.mkdir()
    (folder / "MLmodel").write_text("flavors: {onnx: {data: model.onnx}}")
    onnx.save_model(model, folder / "model.onnx", save_as_external_data=True, location="weights")
    return softmax(logits, axis=1)


def test_an_mlflow_folder_brings_its_external_weights(tmp_path):
    expected = mlflow_folder(tmp_path / "folder")
    assert_same(alone(tmp_path, "folder"), X, expected, 1e-5)
    np.testing.assert_allclose(as_a_worker_would(tmp_path, X, path="folder")[1].values, expected, atol=1e-5)
    with pytest.raises(BuildError, match="weights in other files"):
        alone(tmp_path, "folder/model.onnx")
    (tmp_path / "folder/weights").write_bytes(b"short")
    with pytest.raises(BuildError, match="cut short"):
        alone(tmp_path, "folder")


@pytest.mark.parametrize("location", ["../weights", "{}/weights", "link/weights", "absent"])
def test_external_weights_come_only_from_inside_the_folder(tmp_path, location):
    mlflow_folder(folder := tmp_path / "folder")
    (folder / "weights").rename(tmp_path / "weights")
    (folder / "link").symlink_to(tmp_path)
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location.format(tmp_path)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(BuildError, match="not a file inside"):
        alone(tmp_path, "folder")


@pytest.mark.parametrize("encoded", [["city"], ["shop"], ["plan", "city"]], ids=str)
def test_an_encoder_that_fails_on_unknown_categories_fails_only_their_rows(tmp_path, encoded):
    to_onnx = pytest.importorskip("skl2onnx").to_onnx
    labels = {"city": ["Oslo", "Lima", "Rome"], "plan": ["month", "year"], "shop": [30, 70, 110]}
    rows = pd.DataFrame({"x": X[:, 0]} | {name: np.resize(labels[name], len(X)) for name in sorted(encoded)})
    rows = rows.astype({name: object for name in encoded if name != "shop"})
    steps = make_column_transformer((OneHotEncoder(), encoded), ("passthrough", ["x"]))
    model = make_pipeline(steps, Ridge()).fit(rows, X[:, 0] + np.resize([0, 1, 5], len(X)))
    ensemble = alone(tmp_path, written(tmp_path, to_onnx(model, rows)))
    assert_same(ensemble, rows, model.predict(rows), 1e-5)
    with pytest.raises(InputError, match=encoded[-1]):
        ensemble.predict(rows[:1].assign(**{encoded[-1]: 5 if encoded == ["shop"] else "Bern"}))
