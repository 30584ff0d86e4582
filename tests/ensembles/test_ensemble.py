import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import ensembles
from ensembles import threads
from ensembles.data.from_frames import as_table
from ensembles.members.outputs import Outputs
from ensembles.result_columns import rows_of
from tests.ensembles.samples import Scripted, numbered, saying, table, trio

GOOD = {"a": 0.5, "b": -1, "c": 2, "kind": "red"}


@pytest.fixture(scope="module")
def ensemble():
    return ensembles.build(trio())


def mean_of(members, rows):
    return np.mean([model.predict_proba(rows) for model in members.values()], axis=0)


@pytest.mark.parametrize("count", [1, 30, 100])
def test_rows_may_come_in_any_container(ensemble, count):
    import polars as pl

    rows, _ = table(count, 1)
    forms = [
        rows[["kind", "c", "b", "a"]].assign(extra="x"),
        rows.astype({"kind": "category", "a": "Float64"}),
        rows.rename(columns=lambda name: f" {name.upper()} ").assign(**{" KIND ": rows.kind.str.title()}),
        rows.astype(object).to_numpy(),
        rows.to_dict("records"),
        [{name: str(cell) for name, cell in row.items()} for row in rows.to_dict("records")],
        rows.to_numpy().tolist(),
        rows.to_dict("list"),
        pl.from_pandas(rows),
        pa.Table.from_pandas(rows),
    ]
    for form in forms:
        np.testing.assert_allclose(ensemble.predict_proba(form), mean_of(trio(), rows), atol=1e-9)


def test_members_trained_with_columns_in_different_orders_each_get_their_own():
    rows, labels = table(200)
    orders = {"one": ["a", "b", "c"], "two": ["c", "a"]}
    members = {name: LogisticRegression().fit(rows[order], labels) for name, order in orders.items()}
    expected = np.mean([members[name].predict_proba(rows[order]) for name, order in orders.items()], axis=0)
    np.testing.assert_allclose(
        ensembles.build(members).predict_proba(rows[["b", "c", "a"]]), expected, atol=1e-9
    )


def test_a_null_reaches_the_imputer_as_missing_alone_and_in_a_batch():
    rows, labels = table(200)
    rows["kind"] = rows.kind.replace({"blue": "None", "green": "007"})
    words = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder())
    model = make_pipeline(make_column_transformer((words, ["kind"])), LogisticRegression()).fit(rows, labels)
    ensemble = ensembles.build({"m": model})
    expected = model.predict_proba(pd.DataFrame({"kind": [np.nan, "None", "007"]}, dtype=object))
    np.testing.assert_allclose(ensemble.predict_proba([{"kind": k} for k in (None, "None", "007")]), expected)
    for row in ({"kind": None}, {"kind": pd.NA}, pd.Series({"a": 1, "kind": pd.NA, "b": 2})):
        np.testing.assert_allclose(ensemble.predict_proba(row), expected[:1])


@pytest.mark.parametrize("good", [1, 40_000])
@pytest.mark.parametrize(
    ("bad", "code", "column", "member"),
    [
        ({"a": "many"}, "not_a_number", "a", None),
        ({"b": float("inf")}, "not_finite", "b", None),
        ({"kind": ["red"]}, "bad_value", "kind", None),
        ({"c": None}, "missing_value", "c", "linear"),
    ],
)
def test_a_bad_cell_is_named_by_row_column_and_member(ensemble, good, bad, code, column, member):
    with pytest.raises(ensembles.InputError) as refusal:
        ensemble.predict([GOOD] * good + [GOOD | bad])
    assert (refusal.value.code, refusal.value.row, refusal.value.column, refusal.value.member) == (
        code,
        good,
        column,
        member,
    )


def test_an_absent_column_is_named_with_the_nearest(ensemble):
    with pytest.raises(ensembles.InputError, match=r'Row 0, column "kind".*"knid"'):
        ensemble.predict([{"a": 1, "b": 2, "c": 3, "knid": "red"}])


def test_unknown_categories_pass_unless_the_definition_refuses_them(ensemble):
    rows = [GOOD, GOOD | {"kind": "rede"}]
    np.testing.assert_allclose(ensemble.predict_proba(rows), mean_of(trio(), pd.DataFrame(rows)), atol=1e-9)
    with pytest.raises(ensembles.InputError, match=r'Row 1, column "kind".*Did you mean "red"'):
        ensembles.build(trio(), unknown="error").predict(rows)


def test_a_large_table_is_answered_in_slices_as_its_rows_are_alone(monkeypatch):
    monkeypatch.setattr(threads, "_budget", 3)
    stages = [{"member": "linear", "threshold": 0.8}, {"member": "forest"}]
    cascade = ensembles.build(trio(), {"kind": "cascade", "stages": stages})
    rows = as_table(cascade.schema, table(50_001, 1)[0])
    assert rows_of(cascade.answer(rows))[::500] == [
        rows_of(cascade.answer(rows[i : i + 1]))[0] for i in range(0, 50_001, 500)
    ]


def test_shared_outputs_run_each_member_once_for_each_row():
    members = {name: Scripted([[0.95, 0.05], [0.4, 0.6]], name) for name in "ab"}
    cascade = ensembles.build(
        members, {"kind": "cascade", "stages": [{"member": "a", "threshold": 0.9}, {"member": "b"}]}
    )
    parts = [
        Outputs(as_table(cascade.schema, numbered(2)[rows]))
        for rows in (slice(0, 1), slice(1, 2), slice(0, 2))
    ]
    Scripted.asked.clear()
    for part in parts:
        cascade.answer(part.table, part)
    whole = Outputs.concat(parts)
    for member in cascade.members:
        assert whole.of(member).values[:, 1].tolist() == [0.05, 0.6] * 2
    assert sorted(Scripted.asked) == sorted([(name, row) for name in "ab" for row in (0, 1)] * 2)


def test_the_example_is_typical_and_never_a_real_row():
    rows, labels = table(201, 1)
    example = ensembles.build(trio(), X=rows, y=labels).describe()["example"]
    assert example == {name: pytest.approx(rows[name].median(), rel=1e-3) for name in "abc"} | {
        "kind": rows.kind.mode()[0]
    }
    assert ensembles.build(trio(), X=[GOOD] * 20).describe()["example"] != GOOD


def test_members_that_cannot_be_joined_are_refused():
    rows, labels = table(100)
    bare = LogisticRegression().fit(rows[["a", "b"]].to_numpy(), labels)
    with pytest.raises(ensembles.BuildError, match=r'"bare".*2 unnamed columns.*`columns`'):
        ensembles.build(trio() | {"bare": bare})
    with pytest.raises(ensembles.BuildError, match=r'"number".*is a regressor'):
        ensembles.build(trio() | {"number": saying(1)})
    with pytest.raises(ensembles.DefinitionError, match="must map names to fitted models"):
        ensembles.build([bare])


def test_a_long_frame_is_decoded_in_slices_with_the_same_answers_and_row_numbers(ensemble):
    rows = table(40_000, 1)[0].set_axis(np.arange(40_000)[::-1])
    np.testing.assert_allclose(ensemble.predict_proba(rows), mean_of(trio(), rows), atol=1e-9)
    rows.iloc[39_000, 0] = np.inf
    with pytest.raises(ensembles.InputError, match='Row 39000, column "a"'):
        ensemble.predict(rows)
