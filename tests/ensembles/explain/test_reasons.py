import gc
import json
import tracemalloc
import weakref
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeRegressor

import ensembles
from ensembles.builds.revisions import revised
from ensembles.data.from_rows import from_rows
from ensembles.data.schema import Input, Schema
from ensembles.engine import cache as disk_cache
from ensembles.errors import InputError
from ensembles.explain import reasons
from ensembles.explain.reasons import WantedReasons, reasons_of
from ensembles.result import Result
from ensembles.result_columns import REASONS
from tests.ensembles.samples import prepared, table, trio

FRESH = table(12, 2)[0]


@cache
def built(classes=("no", "yes"), **combiner):
    rows, labels = table(60, 1, classes)
    return ensembles.build(trio(classes), combiner or None, X=rows, y=labels)


def pairs(row):
    return [(reason["column"], pytest.approx(reason["effect"], abs=1e-9)) for reason in row]


@pytest.mark.parametrize("combiner", [{}, {"voting": "hard", "min_share": 0.9}], ids=["answers", "abstains"])
def test_reasons_are_the_largest_features_that_push_toward_the_answer(combiner):
    ensemble = built(("a", "b", "c"), **combiner)
    explained, found = ensemble.explain(FRESH, features=True), ensemble.reasons(FRESH, 3)
    for row, why, sent in zip(found, explained, FRESH.to_dict("records"), strict=True):
        pushing = [(name, effect) for name, effect in why["features"].items() if effect > 1e-11]
        assert pairs(row) == sorted(pushing, key=lambda pair: -pair[1])[:3]
        assert [reason["value"] for reason in row] == [sent[reason["column"]] for reason in row]
    assert min(map(len, found)) < 3
    assert any(why["prediction"] is None for why in explained) == bool(combiner)


def test_a_linear_regression_is_ranked_by_size_and_keeps_its_signs():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 4)), columns=list("abcd"))
    model = LinearRegression().fit(rows, rows.a)
    model.coef_ = np.array([1.0, -5.0, 0.0, 2.0])
    ensemble = ensembles.build({"line": model}, X=rows, y=model.predict(rows))
    effects = (rows - rows.mean()) * model.coef_
    for row, (_, own) in zip(ensemble.reasons(rows, 9), effects.iterrows(), strict=True):
        assert pairs(row) == [(name, own[name]) for name in own.abs().nlargest(3).index]


@pytest.mark.parametrize(
    ("classes", "spellings"), [((0, 1), [0, "0", 0.0]), ((False, True), [False, "false"])]
)
def test_toward_names_a_class_by_its_value_or_its_text(classes, spellings):
    rows, labels = table(60, 1, classes)
    ensemble = ensembles.build({"only": prepared(LogisticRegression()).fit(rows, labels)}, X=rows, y=labels)
    expected = []
    for why in ensemble.explain(FRESH, features=True):
        sign = 1 if why["prediction"] == classes[0] else -1
        pushing = [(name, sign * effect) for name, effect in why["features"].items() if sign * effect > 0]
        expected.append(sorted(pushing, key=lambda pair: -pair[1]))
    for toward in spellings:
        assert list(map(pairs, ensemble.reasons(FRESH, 4, toward=toward))) == expected


@pytest.mark.parametrize(
    ("classes", "count", "toward", "message"),
    [
        *((("no", "yes"), count, None, "from 1 to 1,000") for count in (0, -1, 1001, 2.5, True, "3")),
        (("no", "yes"), 3, "yess", 'Did you mean "yes"'),
        (("no", "yes"), 3, ["yes"], "a list is not one"),
        (("no", "yes"), None, "yes", "Give `reasons` too"),
        ((), 3, "up", "a regression has none"),
    ],
)
def test_a_wrong_count_or_class_is_refused_with_the_fix(classes, count, toward, message):
    with pytest.raises(InputError, match=message):
        built(classes).reasons(FRESH, count, toward=toward)


def test_a_row_has_the_same_reasons_alone_and_in_any_step(monkeypatch):
    whole = built().reasons(FRESH)
    monkeypatch.setattr(reasons, "STEP_CELLS", 20)
    assert built().reasons(FRESH) == whole
    assert built().reasons(FRESH[5:6]) == whole[5:6]
    assert built().reasons(FRESH[:0]) == []


def test_a_revision_gives_the_reasons_of_its_own_weights():
    adapting = built(kind="vote", adapt=True)
    before = adapting.reasons(FRESH, toward="yes")
    rows, labels = table(60, 1)
    only = ensembles.build({"linear": trio()["linear"]}, X=rows, y=labels)
    after = revised(adapting, [1.0, 0.0, 0.0]).reasons(FRESH, toward="yes")
    assert after != before
    for row, expected in zip(after, only.reasons(FRESH, toward="yes"), strict=True):
        assert pairs(row) == [(reason["column"], reason["effect"]) for reason in expected]


def test_revisions_share_the_paths_of_their_trees_and_leave_nothing_behind(monkeypatch):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 12))).add_prefix("x")
    members = {"line": LinearRegression(), "tree": DecisionTreeRegressor(max_depth=3)}
    members = {name: model.fit(rows[:30], rows.x0[:30]) for name, model in members.items()}
    adapting = ensembles.build(members, {"adapt": True}, X=rows[30:], y=rows.x0[30:])
    keys, read = set(), disk_cache.read
    monkeypatch.setattr(disk_cache, "SMALLEST_LAYOUT", 0)
    monkeypatch.setattr(disk_cache, "read", lambda kind, key: keys.add(key) or read(kind, key))
    gc.disable()
    try:
        for weight in (0.2, 0.7):
            before, revision = len(keys), revised(adapting, [weight, 1 - weight])
            revision.reasons(rows[:1])
            explainer = weakref.ref(revision.feature_explainer)
            del revision
            assert explainer() is None
    finally:
        gc.enable()
    assert 0 < before == len(keys)


def test_a_bundle_without_data_measures_against_the_example(tmp_path):
    built().save(tmp_path / "bare.votary", data=False)
    bare = ensembles.load(tmp_path / "bare.votary")
    example = bare.describe()["example"]
    raised = example | {"a": example["a"] + 3}
    before, after = bare.predict_proba([example, raised])[:, 1]
    same, other = bare.reasons([example, raised], toward="yes")
    assert (same, pairs(other)) == ([], [("a", after - before)])


class Even:
    """An explainer for which every input has the effect 1."""

    cost = 1

    def values(self, rows, classes):
        return np.ones(rows.values.shape), np.zeros(len(rows))


def evenly_explained(rows, most):
    count = len(rows)
    result = Result(None, ("m",), np.zeros(count), None, np.zeros((count, 1)), np.ones(1), np.ones(1, bool))
    result.reasons = reasons_of(Even(), rows, result, WantedReasons(most), lambda: None)
    return result


def test_values_are_the_cells_that_were_sent_and_ties_keep_the_order_of_the_inputs():
    sent = [
        (Input("age"), 23, 23),
        (Input("rate"), 0.25, 0.25),
        (Input("huge"), 1e300, 1e300),
        (Input("gap"), None, None),
        (Input("city", "category", ("Lima", "Oslo")), "Oslo", "Oslo"),
        (Input("town", "category", ("Lima", "Oslo")), "Rome", "Rome"),
        (Input("village", "category", ("Lima", "Oslo")), None, None),
        (Input("code", "category", (7, 9)), 9, 9),
        (Input("member", "any", verbatim=True), True, True),
        (Input("note", "text"), "=1+1", "=1+1"),
        (Input("at", "any", verbatim=True), pd.Timestamp("2024-01-15 10:30"), "2024-01-15 10:30:00"),
    ]
    inputs, cells, shown = zip(*sent, strict=True)
    row = next(REASONS.cells(evenly_explained(from_rows(Schema(inputs), [cells]), 20)))
    assert [reason["column"] for reason in row] == [column.name for column in inputs]
    assert json.dumps([reason["value"] for reason in row]) == json.dumps(shown)
    assert {type(reason["value"]) for reason in row} == {int, float, bool, str, type(None)}


def test_the_values_of_all_inputs_are_held_for_only_a_step_of_rows(monkeypatch):
    monkeypatch.setattr(reasons, "STEP_CELLS", 10_000)
    rows = from_rows(Schema(tuple(Input(f"x{j}") for j in range(500))), [[0] * 500])[np.zeros(4000, np.intp)]
    tracemalloc.start()
    evenly_explained(rows, 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.values.nbytes / 2
