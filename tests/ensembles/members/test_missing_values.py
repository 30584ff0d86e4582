"""Missing values and absent keys in front of a DictVectorizer, against the user's own call."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor, StackingRegressor
from sklearn.feature_extraction import DictVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

import ensembles
from ensembles.builds.guards import new_column
from ensembles.errors import BuildError, DefinitionError, InputError
from ensembles.tables import read_table
from tests.ensembles.audit.files import audited
from tests.ensembles.members.notebook import alone, assert_same, expecting, readings, saved

# Old versions of LightGBM name the columns of an array, and scikit-learn then warns of its own call.
pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")


def table(count, seed, gaps=0.2):
    """Rows with gaps in numbers and in text, and a target that tells a gap from 0."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "fee": rng.normal(size=count).round(2),
            "visits": rng.integers(4, size=count).astype(float),
            "plan": rng.choice(["basic", "plus", "none"], count),
        }
    )
    frame = frame.mask(rng.random(frame.shape) < gaps)
    target = frame.isna() @ [3, -2, 4] + frame["fee"].fillna(0) + (frame["visits"] == 0)
    return frame, (target + 2 * (frame["plan"] == "none")).to_numpy()


def with_nan(frame):
    return frame.to_dict("records")


def without_gaps(frame):
    return [{key: cell for key, cell in row.items() if pd.notna(cell)} for row in with_nan(frame)]


def as_it_is(matrix):
    return matrix


def steps_of(name):
    if name == "xgboost":
        from xgboost import XGBRegressor

        return [XGBRegressor(n_estimators=8, max_depth=4, n_jobs=1)]
    if name == "lightgbm":
        from lightgbm import LGBMRegressor

        return [LGBMRegressor(n_estimators=8, min_child_samples=3, verbose=-1, n_jobs=1)]
    if name == "catboost":
        from catboost import CatBoostRegressor

        return [CatBoostRegressor(8, depth=4, verbose=0, allow_writing_files=False, thread_count=1)]
    return {
        "histogram": [HistGradientBoostingRegressor(max_iter=8)],
        "forest": [RandomForestRegressor(8, random_state=0)],
        "imputer": [SimpleImputer(add_indicator=True), Ridge()],
        "native": [FunctionTransformer(as_it_is), DecisionTreeRegressor(random_state=0)],
        "linear": [Ridge()],
    }[name]


def trained(name, dicts_of, *, sparse=False):
    return make_pipeline(DictVectorizer(sparse=sparse), *steps_of(name)).fit(dicts_of(X), y)


def from_csv(ensemble, frame, folder):
    frame.to_csv(folder / "rows.csv", index=False)
    return read_table(folder / "rows.csv", ensemble.schema)[0]


X, y = table(300, 0)
NEW = table(60, 1)[0]


@pytest.mark.needs("boosters")
@pytest.mark.parametrize(
    ("name", "sparse"),
    [(name, False) for name in ("histogram", "forest", "catboost", "native")]
    + [(name, sparse) for name in ("xgboost", "lightgbm", "imputer") for sparse in (False, True)],
)
def test_a_model_that_was_trained_with_nan_gets_nan_in_every_format(tmp_path, name, sparse):
    model = trained(name, with_nan, sparse=sparse)
    ensemble, expected = ensembles.build({"m": model}), model.predict(with_nan(NEW))
    nulls = json.loads(NEW.to_json(orient="records"))
    for rows in (with_nan(NEW), nulls, NEW, pa.table(NEW), from_csv(ensemble, NEW, tmp_path)):
        assert_same(ensemble, rows, expected, 1e-5)
    # An absent key is not a null one.
    rows = [
        {key: cell for key, cell in row.items() if key != X.columns[i % 3]} for i, row in enumerate(nulls)
    ]
    assert_same(ensemble, rows, model.predict(rows), 1e-5)
    member = ensemble.members[0]
    assert member.compiled == (name != "native"), member.why
    if member.compiled:
        audited(member)


@pytest.mark.needs("boosters")
@pytest.mark.parametrize(
    ("name", "sparse"), [("linear", False), ("lightgbm", False), ("xgboost", True), ("forest", True)]
)
def test_a_model_that_refuses_nan_or_takes_it_for_an_absent_key_needs_no_key(name, sparse):
    model = trained(name, without_gaps, sparse=sparse)
    assert_same(ensembles.build({"m": model}), NEW, model.predict(without_gaps(NEW)), 1e-5)


@pytest.mark.parametrize("name", ["forest", "native", "imputer"])
@pytest.mark.parametrize("with_data", [False, True])
def test_without_evidence_only_the_rows_with_a_missing_number_are_refused(tmp_path, name, with_data):
    model, (rows, target) = trained(name, without_gaps), table(120, 2, gaps=0)
    ensemble = ensembles.build({"m": model}, **({"X": rows, "y": target} if with_data else {}))
    assert any("refuses a missing value" in reading for reading in readings(ensemble))
    ensemble.save(tmp_path / "it.votary")
    for each in (ensemble, ensembles.load(tmp_path / "it.votary", pickle=True)):
        assert_same(each, without_gaps(NEW), model.predict(without_gaps(NEW)))
        assert_same(each, rows, model.predict(with_nan(rows)))
        for method in (each.predict, each.explain, each.reasons):
            with pytest.raises(InputError, match=r"`missing: nan`.*`missing: absent`") as refused:
                method(rows.assign(visits=rows["visits"].mask(rows.index == 70)))
            assert (refused.value.row, refused.value.column) == (70, "visits")


def test_the_learners_of_a_forest_refuse_a_missing_number_as_the_whole_does(tmp_path):
    model = trained("forest", without_gaps)
    (path := tmp_path / "ensemble.yaml").write_text(f"from: {saved(tmp_path, model)}")
    assert_same(opened := ensembles.load(path), without_gaps(NEW), model.predict(without_gaps(NEW)))
    with pytest.raises(InputError, match="`missing: nan`"):
        opened.predict(NEW)


def test_gaps_in_data_need_the_key_or_evidence(tmp_path):
    model = trained("forest", without_gaps)
    with pytest.raises(BuildError, match=r"`missing: nan`.*`missing: absent`"):
        ensembles.build({"m": model}, X=NEW)
    with pytest.raises(BuildError, match=r"In `data`.*`missing: nan`"):
        ensembles.build({"m": model}, X=with_nan(X), y=y)
    with pytest.raises(DefinitionError, match='"nan" or "absent"'):
        ensembles.build({"m": model}, missing="absent")
    for missing, dicts_of in (("nan", with_nan), ("absent", without_gaps)):
        expected = model.predict(dicts_of(NEW))
        assert_same(alone(tmp_path, model, missing=missing), NEW, expected)
        ensembles.build({"m": model}, X=NEW, missing={"m": missing}).save(tmp_path / f"{missing}.votary")
        assert_same(ensembles.load(tmp_path / f"{missing}.votary"), NEW, expected)
        assert_same(expecting(tmp_path, model, {"prediction": expected}, NEW), NEW, expected)


@pytest.mark.needs("boosters")
def test_the_zeros_of_a_later_sparse_matrix_are_no_sign_of_nan():
    encoder = OneHotEncoder(handle_unknown="ignore")
    sparse = make_column_transformer((encoder, [4]), remainder="passthrough", sparse_threshold=1)
    model = make_pipeline(DictVectorizer(sparse=False), sparse, *steps_of("xgboost")).fit(without_gaps(X), y)
    with pytest.raises(InputError, match="`missing: nan`"):
        ensembles.build({"m": model}).predict(NEW)


def test_a_change_that_would_begin_to_refuse_missing_values_trips_a_guard():
    linear, forest = (
        ensembles.build({"m": trained(n, without_gaps)}).describe() for n in ("linear", "forest")
    )
    assert "`missing: nan`" in new_column(linear, forest)[0]
    assert (new_column(forest, forest), new_column(forest, linear)) == (None, None)


def test_labels_show_that_gaps_were_left_out():
    model, (rows, target) = trained("forest", without_gaps), table(600, 2)
    ensemble = ensembles.build({"m": model}, X=rows, y=target)
    assert_same(ensemble, NEW, model.predict(without_gaps(NEW)))
    assert any("clearly better" in why for why in readings(ensemble).values())


def test_members_that_are_read_differently_share_their_rows():
    forest, linear = trained("forest", with_nan), trained("linear", without_gaps)
    ensemble = ensembles.build({"forest": forest, "linear": linear})
    rows = [{"fee": None, "plan": "plus"}, {"visits": None, "plan": "basic"}, {"plan": "none"}]
    expected = forest.predict(rows) + linear.predict(without_gaps(pd.DataFrame(rows)))
    assert_same(ensemble, rows, expected / 2)


@pytest.mark.needs("boosters")
def test_a_key_is_required_if_no_cell_stands_for_its_absence():
    both = {"forest": trained("forest", with_nan), "xgboost": trained("xgboost", with_nan, sparse=True)}
    with pytest.raises(InputError, match="absent"):
        ensembles.build(both).predict([{"fee": 1, "plan": "plus"}])
    both = {
        "forest": trained("forest", without_gaps),
        "xgboost": trained("xgboost", without_gaps, sparse=True),
    }
    with pytest.raises(InputError, match="absent") as refused:
        ensembles.build(both).predict([{"fee": 1, "visits": 2}, {"fee": 1, "plan": "plus"}])
    assert (refused.value.row, refused.value.column) == (1, "visits")


@pytest.mark.parametrize("keys", ["", ", missing: nan"])
def test_the_learners_of_a_stack_are_read_as_the_whole_is(tmp_path, keys):
    learners = [(f"depth{depth}", DecisionTreeRegressor(max_depth=depth)) for depth in (1, 6)]
    model = make_pipeline(DictVectorizer(sparse=False), StackingRegressor(learners, cv=2)).fit(with_nan(X), y)
    (path := tmp_path / "ensemble.yaml").write_text(f"from: {{path: {saved(tmp_path, model)}{keys}}}")
    for rows in (with_nan(NEW), without_gaps(NEW)):
        assert_same(ensembles.load(path), rows, model.predict(rows))


def test_digits_in_a_key_of_text_with_gaps_are_not_guessed_from_csv(tmp_path):
    def coded(frame):
        return frame.replace({"plan": {"basic": "10", "plus": "20"}})

    model = trained("forest", lambda frame: with_nan(coded(frame)))
    with pytest.raises(InputError, match="could be a number or text"):
        from_csv(alone(tmp_path, model), coded(NEW), tmp_path)
    ensemble = alone(tmp_path, model, types={"plan": "text"})
    assert_same(ensemble, from_csv(ensemble, coded(NEW), tmp_path), model.predict(with_nan(coded(NEW))))


def test_the_key_is_refused_without_a_vectoriser(tmp_path):
    with pytest.raises(BuildError, match="applies only"):
        alone(tmp_path, Ridge().fit(X[["fee"]].fillna(0), y), missing="nan")
