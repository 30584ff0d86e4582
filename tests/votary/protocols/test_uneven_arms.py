"""Splits whose arm has other classes or members than control, through every reply format, in process.

The oracle is each arm's own scikit-learn models, and every reply must be in control's classes.
"""

import io
import json
import struct
import sys
from contextlib import closing
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.linear_model import LogisticRegression

import ensembles
from ensembles.result import label_text
from ensembles.result_columns import PREDICTION, FlatColumn, ResultColumn, columns_of
from tests.votary.scoring.harness import Harness
from votary.protocols.inference import HEADER, InferCodec
from votary.protocols.kserve import KServePredictCodec
from votary.protocols.mlflow import MLflowCodec
from votary.protocols.tensors import NUMBERS

X = np.random.default_rng(0).normal(size=(60, 2))
ROWS = X.tolist()
ABC, BOTH = ["a", "b", "c"], ["one", "two"]
# The classes and members of control, and then of the arm.
CASES = {
    "no first class": (ABC, BOTH, ["b", "c"], BOTH),
    "no middle class": ([1, 2, 3], BOTH, [1, 3], BOTH),
    "no last class": (ABC, BOTH, ["a", "b"], BOTH),
    "floats for integers": ([0, 1, 2], BOTH, [1.0, 2.0], BOTH),
    "booleans for integers": ([0, 1], BOTH, [False, True], BOTH),
    "integers for booleans": ([False, True], BOTH, [0, 1], BOTH),
    "fewer members": (ABC, BOTH, ABC, ["two"]),
    "more members": (ABC, ["two"], ABC, BOTH),
    "members reordered": (ABC, BOTH, ABC, ["two", "one"]),
    "other members and classes": (ABC, BOTH, ["a", "c"], ["three"]),
}
TABLE_READERS = {
    "text/csv": lambda content: pd.read_csv(io.BytesIO(content)),
    "application/vnd.apache.parquet": lambda content: pd.read_parquet(io.BytesIO(content)),
    "application/vnd.apache.arrow.stream": lambda content: pa.ipc.open_stream(content).read_pandas(),
}


def fitted_on(classes, member="one"):
    """A model whose class rises with one column of `X`. Which column depends on the member."""
    ranks = X[:, int(member != "one")].argsort().argsort()
    return LogisticRegression().fit(X, np.array(classes)[ranks * len(classes) // len(X)])


def oracle(models, classes):
    """The JSON prediction that a soft vote of `models` should give for each row of `X`, among `classes`."""
    own = [classes.index(label) for label in next(iter(models.values())).classes_]
    mean = np.zeros((len(X), len(classes)))
    mean[:, own] = np.mean([model.predict_proba(X) for model in models.values()], axis=0)
    votes = {name: model.predict(X) for name, model in models.items()}
    return [
        {
            "prediction": classes[mean[row].argmax()],
            "probabilities": dict(zip(map(label_text, classes), mean[row].tolist(), strict=True)),
            "votes": {name: classes[classes.index(votes[name][row])] for name in models},
            "weights": dict.fromkeys(models, 1 / len(models)),
        }
        for row in range(len(X))
    ]


@cache
def built(case):
    classes, members, arm_classes, arm_members = CASES[case]
    models = {
        "control": {name: fitted_on(classes, name) for name in members},
        "b": {name: fitted_on(arm_classes, name) for name in arm_members},
    }
    return {arm: (ensembles.build(each), oracle(each, classes)) for arm, each in models.items()}


@pytest.fixture
def harness():
    with closing(Harness()) as harness:
        yield harness


@pytest.fixture(params=CASES)
def case(request, harness):
    arms = built(request.param)
    harness.serve(arms["control"][0], b=arms["b"][0])
    return request.param


@pytest.fixture(params=["both arms", "the arm alone", "in slices"])
def sent(request, case):
    """The rows to send, the unit to send them under, and the predictions to expect."""
    rows = ROWS * (40 if request.param == "in slices" else 1)
    unit = "b" if request.param == "the arm alone" else None
    arms = [unit or ("control", "b")[row % 2] for row in range(len(rows))]
    expected = [
        built(case)[arm][1][row % len(X)] | {"arm": arm, "version": 1 + (arm == "b")}
        for row, arm in enumerate(arms)
    ]
    return rows, unit, expected


def as_columns(predictions, members, absent_weight=None):
    """JSON predictions as the columns of a table."""
    columns = {"prediction": [row["prediction"] for row in predictions]}
    for label in predictions[0]["probabilities"]:
        columns[f"probability_{label}"] = [row["probabilities"][label] for row in predictions]
    for name in members:
        columns[f"vote_{name}"] = [row["votes"].get(name) for row in predictions]
    for name in members:
        columns[f"weight_{name}"] = [row["weights"].get(name, absent_weight) for row in predictions]
    return columns | {key: [row[key] for row in predictions] for key in ("version", "arm")}


def assert_same(found, expected):
    assert list(found) == list(expected)
    for name, values in expected.items():
        if name.startswith("probability_"):
            np.testing.assert_allclose(found[name], values, atol=1e-12, err_msg=name)
        else:
            assert found[name] == values, name


def all_members(case):
    return list(dict.fromkeys(CASES[case][1] + CASES[case][3]))


def test_json_predictions(harness, case, sent):
    rows, unit, expected = sent
    found = harness.ask(rows, unit=unit).json["predictions"]
    assert_same(as_columns(found, all_members(case)), as_columns(expected, all_members(case)))
    assert [row["votes"].keys() for row in found] == [row["votes"].keys() for row in expected]
    bare = json.dumps([row["prediction"] for row in expected])  # as text, where 1, 1.0 and true differ
    for codec in (KServePredictCodec, MLflowCodec):
        assert harness.ask({"instances": rows}, codec, unit=unit, votes=True).json["predictions"] == found
        assert json.dumps(harness.ask({"instances": rows}, codec, unit=unit).json["predictions"]) == bare


def test_tables(harness, case, sent):
    rows, unit, expected = sent
    for media_type, read in TABLE_READERS.items():
        frame = read(harness.ask(rows, headers={"accept": media_type}, unit=unit).content).astype(object)
        found = frame.where(frame.notna(), None).to_dict("list")
        assert_same(found, as_columns(expected, all_members(case)))


def infer(harness, rows, names, binary, **query):
    """Each output as an array of its stated shape, with None for a null."""
    request = {
        "inputs": [{"name": "x", "datatype": "FP64", "shape": [len(rows), 2], "data": rows}],
        "outputs": [{"name": name} for name in names],
        "parameters": {"binary_data_output": binary},
    }
    call = harness.ask(request, InferCodec, **query)
    assert call.reply.status == 200, call.content
    stream = io.BytesIO(call.content)
    head = json.loads(stream.read(int(call.reply.headers[HEADER]) if binary else -1))
    outputs = {}
    for output in head["outputs"]:
        if not binary:
            values = output["data"]
        elif output["datatype"] == "BYTES":
            sizes = (struct.unpack("<I", stream.read(4))[0] for _ in range(np.prod(output["shape"])))
            values = [stream.read(size).decode() or None for size in sizes]
        else:
            data = stream.read(output["parameters"]["binary_data_size"])
            values = [
                v if v == v else None for v in np.frombuffer(data, NUMBERS[output["datatype"]]).tolist()
            ]
        outputs[output["name"]] = np.array(values, object).reshape(output["shape"])
    return outputs


@pytest.mark.parametrize("binary", [False, True], ids=["json", "binary"])
def test_tensors(harness, case, sent, binary):
    rows, unit, predictions = sent
    expected = as_columns(predictions, CASES[case][1], absent_weight=0)
    expected["predict"] = expected.pop("prediction")
    matrices = {"predict_proba": "probability_", "votes": "vote_", "weights": "weight_"}
    found = infer(harness, rows, [*expected, *matrices], binary, unit=unit)
    assert_same({name: found[name].ravel().tolist() for name in expected}, expected)
    for matrix, prefix in matrices.items():
        columns = [found[name] for name in expected if name.startswith(prefix)]
        assert found[matrix].tolist() == np.hstack(columns).tolist()


class Confidence(ResultColumn):
    name = "confidence"

    def cells(self, result):
        return iter(result.probabilities.max(axis=1).tolist())

    def flat(self, result):
        return [FlatColumn(self.name, result.probabilities.max(axis=1))]


def list_columns(monkeypatch, columns):
    """Put `columns` in place of `columns_of`, in every module that imports it."""
    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get("columns_of") is columns_of and module.__name__ != __name__:
            monkeypatch.setattr(module, "columns_of", columns)


def test_a_further_column_of_the_result_reaches_every_format(harness, monkeypatch):
    columns = [PREDICTION, Confidence()]
    list_columns(monkeypatch, lambda result, votes=True: columns)
    model = fitted_on(ABC)
    harness.serve(ensembles.build({"one": model}))
    found = [infer(harness, ROWS, ["confidence"], binary)["confidence"].ravel() for binary in (False, True)]
    found += [
        read(harness.ask(ROWS, headers={"accept": media_type}).content)["confidence"]
        for media_type, read in TABLE_READERS.items()
    ]
    calls = [
        harness.ask({"instances": ROWS}, codec, votes=True) for codec in (KServePredictCodec, MLflowCodec)
    ]
    found += [[row["confidence"] for row in call.json["predictions"]] for call in (harness.ask(ROWS), *calls)]
    np.testing.assert_allclose(np.array(found, float), [model.predict_proba(X).max(axis=1)] * 8)


def test_an_optional_column_is_offered_by_the_ensembles_that_have_it(harness, monkeypatch):
    class Exit(ResultColumn):
        name = "exit"

        def cells(self, result):
            return iter(result.exits.tolist())

        def flat(self, result):
            return [FlatColumn(self.name, result.exits)]

    def with_exits(result, votes=True):
        return columns_of(result, votes) + optional * (result.exits is not None)

    optional = [Exit()]
    list_columns(monkeypatch, with_exits)
    model = fitted_on(ABC)
    confidences = model.predict_proba(X).max(axis=1)
    threshold = float(confidences.mean())
    stages = [{"member": "one", "threshold": threshold}, {"member": "two"}]
    harness.serve(ensembles.build({"one": model, "two": model}, {"kind": "cascade", "stages": stages}))
    assert (
        infer(harness, ROWS, ["exit"], False)["exit"].ravel().tolist() == (confidences < threshold).tolist()
    )
