"""A column reaches a model, or the user's own step, in the dtype that it had in training."""

import json
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, LabelEncoder, OneHotEncoder, StandardScaler

import ensembles
from ensembles.data.from_frames import as_table
from ensembles.data.from_rows import from_rows
from ensembles.data.schema import Input, Schema
from ensembles.errors import BuildError, InputError, VotaryError
from ensembles.members.inputs.converter import InputConverter
from ensembles.tables import read_table
from tests.ensembles.members.notebook import as_a_worker_would, definition, expecting, saved
from tests.ensembles.recipes.own_code import Features, Predictor

ROWS = 120
rng = np.random.default_rng(0)
LOAD = rng.normal(size=ROWS).round(3)
GRADES = pd.CategoricalDtype(["low", "mid", "high"], ordered=True)
HOURS = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 8000, ROWS), "h"))


def among(*values, dtype=None):
    return pd.Series([values[i] for i in rng.integers(len(values), size=ROWS)], dtype=dtype)


# For each case: a column, and what the user's step makes of it.
CASES = {
    "bool": (among(True, False), lambda x: ~x),
    "mapped bool": (among(True, False), lambda x: x.map({True: 3, False: 1})),
    "nullable bool": (among(True, False, None, dtype="boolean"), lambda x: (~x).fillna(True)),
    "nullable int": (among(1, 22, None, dtype="Int64"), lambda x: x.astype(str).str.len().fillna(9)),
    "int": (among(1, 22, 333), lambda x: x.astype(str).str.len()),
    "flag": (among(0, 1, 2), lambda x: x == 0),
    "doubled": (among(3, 14, 25), lambda x: x * 2),
    "zero for a gap": (among(0, 14, 25), lambda x: x.replace(0, 20)),
    "int8": (among(5, 60, 100, dtype="int8"), lambda x: x * x),
    "large int": (among(*range(2**60, 2**60 + 4)), lambda x: x % 4),
    "digits": (among("7", "12", "103"), lambda x: x.isin(["7", "103"])),
    "leading zeros": (among("01067", "4109"), lambda x: x.astype(str).str.len()),
    "compact date": (HOURS.dt.strftime("%Y%m%d"), lambda x: pd.to_datetime(x).dt.month),
    "flag text": (among("True", "False"), lambda x: x == "True"),
    "lower flag text": (among("true", "false"), lambda x: x == "true"),
    "signed digits": (among("+44", "+1"), lambda x: x == "+44"),
    "dotted code": (among("250.1", "250.10", "8.45"), lambda x: x == "250.10"),
    "blank": (among("1.5", "20.25", " "), lambda x: x.replace(" ", "0").astype(float)),
    "day first": (HOURS.dt.strftime("%d/%m/%Y"), lambda x: pd.to_datetime(x, dayfirst=True).dt.month),
    "cased text": (among("us", "US", "de"), lambda x: x == "us"),
    "ordered": (among("low", "mid", "high", dtype=GRADES), lambda x: x >= "mid"),
    "codes": (among("low", "mid", "high", dtype=GRADES), lambda x: x.cat.codes),
    "int category": (among(10, 30, 20, dtype="category"), lambda x: x.cat.codes),
    "interval": (pd.cut(among(1, 7, 20), [0, 5, 10, 50]), lambda x: x.map(lambda i: i.right)),
    "datetime": (HOURS, lambda x: (x - pd.Timestamp("2024-01-01")).dt.days),
    "unit": (HOURS.dt.as_unit("ns"), lambda x: x.astype("int64") / 1e16 - 170),
    "parsed unit": (HOURS.dt.as_unit("ns"), lambda x: pd.to_datetime(x).astype("int64") / 1e16 - 170),
    "utc": (HOURS.dt.tz_localize("UTC"), lambda x: x.dt.tz_convert("Asia/Tokyo").dt.hour),
    "zone": (HOURS.dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin"), lambda x: x.dt.hour),
    "date": (HOURS.dt.date, lambda x: x.map(date.weekday)),
    "duration": (HOURS - HOURS.min(), lambda x: x.dt.days),
    "decimal": (among(Decimal("1.5"), Decimal("2.5")), lambda x: x.map(lambda d: d + Decimal(1))),
}


def own_step(frame, case):
    return frame.assign(x=CASES[case][1](frame["x"]).astype(float))


def notebook(case):
    """The rows, a model whose answer follows the column closely, and its target."""
    X = pd.DataFrame({"x": CASES[case][0], "load": LOAD})
    made = own_step(X, case)["x"]
    y = (made - made.mean()) / made.std() + LOAD / 4
    return X, make_pipeline(FunctionTransformer(own_step, kw_args={"case": case}), Ridge()).fit(X, y), y


def as_json(X):
    rows = X.astype(object).where(X.notna(), None).to_dict("records")
    return json.loads(
        json.dumps(rows, default=lambda cell: str(cell).replace(" 0", "T0", isinstance(cell, date)))
    )


def load(folder, model, X=None, y=None, form="parquet", **keys):
    data = {}
    if X is not None:
        table, path = X.assign(y=y), folder / f"rows.{form}"
        table.to_csv(path, index=False) if form == "csv" else table.to_parquet(path)
        data = {"data": {"path": path.name, "target": "y"}}
    path = definition(folder, {"m": {"path": saved(folder, model), **keys}})
    path.write_text(json.dumps(json.loads(path.read_text()) | data))
    return ensembles.load(path)


def assert_served(ensemble, X, expected, ways=("frame", "json", "csv", "parquet")):
    for way in ways:
        if way in ("csv", "parquet"):
            content = X.to_csv(index=False).encode() if way == "csv" else X.to_parquet()
            rows = read_table(content, ensemble.schema)[0]
        else:
            rows = X if way == "frame" else as_json(X)
        for part in (slice(None), slice(1), slice(1, 4)):
            np.testing.assert_allclose(ensemble.predict(rows[part]), expected[part], 1e-6, 1e-6, err_msg=way)


@pytest.mark.parametrize("case", [case for case in CASES if case != "interval"])
def test_parquet_data_gives_a_step_its_dtype_however_rows_are_sent(tmp_path, case):
    X, model, y = notebook(case)
    assert_served(load(tmp_path, model, X, y), X, model.predict(X))


@pytest.mark.parametrize("case", sorted(CASES.keys() - {"int8", "ordered", "codes", "decimal", "zone"}))
def test_csv_data_is_read_as_the_step_shows_it_must_be(tmp_path, case):
    X, model, y = notebook(case)
    assert_served(load(tmp_path, model, X, y, "csv"), X, model.predict(X), ("frame", "json", "csv"))


@pytest.mark.parametrize(
    "case",
    [
        "bool",
        "mapped bool",
        "int",
        "flag",
        "large int",
        "leading zeros",
        "compact date",
        "flag text",
        "cased text",
        "utc",
        "zone",
    ],
)
def test_without_evidence_a_value_keeps_its_own_type(tmp_path, case):
    X, model, _ = notebook(case)
    assert_served(load(tmp_path, model), X, model.predict(X))


@pytest.mark.parametrize("with_data", [False, True])
def test_a_null_is_answered_though_no_row_of_the_build_had_one(tmp_path, with_data):
    X, model, y = notebook("nullable bool")
    full = X["x"].notna()
    assert_served(load(tmp_path, model, X[full] if with_data else None, y[full], "csv"), X, model.predict(X))


def test_without_evidence_a_frames_dates_keep_their_unit(tmp_path):
    X, model, _ = notebook("unit")
    assert_served(load(tmp_path, model), X, model.predict(X), ("frame", "parquet"))


@pytest.mark.parametrize(
    ("case", "written"),
    [
        ("digits", "text"),
        ("bool", "bool"),
        ("large int", "int"),
        ("datetime", "datetime"),
        ("unit", "datetime64[ns]"),
        ("int8", "int8"),
        ("nullable bool", "boolean"),
        ("codes", ["low", "mid", "high"]),
    ],
    ids=str,
)
def test_the_key_types_settles_it(tmp_path, case, written):
    X, model, _ = notebook(case)
    assert_served(load(tmp_path, model, types={"x": written}), X, model.predict(X))
    _, output = as_a_worker_would(tmp_path, as_json(X), path="model.joblib", types={"x": written})
    np.testing.assert_allclose(output.values[:, 0], model.predict(X), 1e-6, 1e-6)


@pytest.mark.parametrize("case", ["ordered", "codes"])
def test_the_order_of_categories_in_csv_is_never_guessed(tmp_path, case):
    X, model, y = notebook(case)
    with pytest.raises(BuildError, match=r"keeps no order.*`types: \{x: \["):
        load(tmp_path, model, X, y, "csv")
    X.assign(prediction=model.predict(X)).to_csv(tmp_path / "expect.csv", index=False)
    assert_served(load(tmp_path, model, expect="expect.csv"), X, model.predict(X))


@pytest.mark.parametrize(("cell", "word"), [("7", "int"), ("True", "bool")])
def test_a_csv_cell_that_could_be_text_is_refused_where_that_matters(tmp_path, cell, word):
    (tmp_path / "rows.csv").write_text(f"x,load\n{cell},1\n")
    schema = Schema((Input("x", "any", verbatim=True, needs_type=True), Input("load")))
    with pytest.raises(InputError, match=f"or `{word}`") as refusal:
        read_table(tmp_path / "rows.csv", schema)
    assert refusal.value.code == "ambiguous_type"


def as_number(frame):
    return frame.assign(x=frame["x"].astype(float))


def as_code(frame):
    return frame.assign(x=frame["x"].cat.codes)


def test_a_category_with_no_known_values_keeps_them_or_is_refused(tmp_path):
    X = pd.DataFrame({"x": pd.Categorical(np.resize([1, 2, 5], ROWS)), "load": LOAD})
    trees = HistGradientBoostingRegressor(max_iter=3)
    model = make_pipeline(FunctionTransformer(as_number), trees).fit(X, X["x"].astype(float))
    assert_served(load(tmp_path, model, types={"x": "category"}), X, model.predict(X))
    model = make_pipeline(FunctionTransformer(as_code), Ridge()).fit(X, X["x"].astype(float))
    with pytest.raises(BuildError, match="list its values in order"):
        load(tmp_path, model, types={"x": "category"})


def test_text_that_a_step_compares_by_order_needs_its_type(tmp_path):
    with pytest.raises(BuildError, match="keeps no order"):
        load(tmp_path, notebook("ordered")[1])


def test_offsets_in_csv_show_local_time_unless_the_target_shows_utc(tmp_path):
    X, model, y = notebook("zone")
    assert_served(load(tmp_path, model, X, y, "csv"), X, model.predict(X))
    X = X.assign(x=X["x"].dt.tz_convert("Asia/Tokyo"))
    in_utc = X.assign(x=X["x"].dt.tz_convert("UTC"))
    model.fit(in_utc, y := in_utc["x"].dt.hour + LOAD)
    assert_served(load(tmp_path, model, X, y, "csv"), X, model.predict(in_utc))


@pytest.mark.parametrize("signed", [False, True])
def test_utc_is_refused_by_a_step_that_reads_local_time_in_an_unknown_zone(tmp_path, signed):
    X, model, _ = notebook("zone")
    in_utc = X.assign(x=X["x"].dt.tz_convert("UTC"))
    log(tmp_path / "logged", model, "datetime")
    ensemble = ensembles.load(definition(tmp_path, {"m": "logged"})) if signed else load(tmp_path, model)
    assert_served(ensemble, X, model.predict(X))
    for way in ("frame", "json", "csv"):
        with pytest.raises(InputError, match=r"is in UTC.*`types`"):
            assert_served(ensemble, in_utc, model.predict(X), [way])
    assert_served(
        load(tmp_path, model, types={"x": "datetime64[ns, Europe/Berlin]"}), in_utc, model.predict(X)
    )
    assert_served(load(tmp_path, model, types={"x": "datetime"}), in_utc, model.predict(in_utc))


def test_a_unit_that_nothing_shows_is_asked_for(tmp_path):
    with pytest.raises(BuildError, match=r"types: \{x: \"datetime\[ns\]\"\}"):
        load(tmp_path, notebook("unit")[1], types={"x": "datetime"})


@pytest.mark.parametrize(
    "types", [{"y": "int"}, {"x": "integer"}, {"x": "datetime64[never]"}, {"x": []}], ids=str
)
def test_a_mistake_in_types_is_refused(tmp_path, types):
    with pytest.raises(VotaryError, match="types"):
        load(tmp_path, notebook("int")[1], types=types)


def test_one_rows_type_never_changes_anothers_answer(tmp_path):
    X, model, y = notebook("int")
    rows = [{"x": x, "load": 0.5} for x in (22, 1.5, None, 333)]
    for ensemble in (load(tmp_path, model), load(tmp_path, model, X, y)):
        alone = [model.predict(pd.DataFrame([row]))[0] for row in rows if row["x"]]
        np.testing.assert_allclose(ensemble.predict([row for row in rows if row["x"]]), alone)


@pytest.mark.parametrize(
    ("case", "cell", "problem"),
    [
        ("bool", 2, "true or false"),
        ("int", 2**60, "would be rounded"),
        ("datetime", "1/2/2024", "is not a date"),
        ("zone", "2024-01-02T03:00:00", "has no time zone"),
        ("duration", 5, "has no unit"),
    ],
)
def test_a_cell_that_cannot_have_the_dtype_is_refused_by_row_and_column(tmp_path, case, cell, problem):
    X, model, y = notebook(case)
    rows = as_json(X[:5])
    rows[3]["x"] = cell
    with pytest.raises(InputError, match=f'Row 3, column "x".*{problem}'):
        load(tmp_path, model, X, y).predict(rows)


def hashed(frame):
    return frame.assign(x=pd.util.hash_pandas_object(frame["x"], index=False) % 7)


def test_csv_digits_are_refused_where_text_and_numbers_answer_differently(tmp_path):
    X = pd.DataFrame({"x": CASES["digits"][0], "load": LOAD})
    model = make_pipeline(FunctionTransformer(hashed), Ridge()).fit(X, LOAD)
    ensemble = load(tmp_path, model)
    assert_served(ensemble, X, model.predict(X), ("frame", "json", "parquet"))
    with pytest.raises(InputError, match="could be a number or text"):
        assert_served(ensemble, X, model.predict(X), ("csv",))


@pytest.mark.parametrize("case", ["interval", "large int", "datetime", "zone", "date", "int category"])
def test_an_encoder_knows_categories_that_are_no_plain_labels(tmp_path, case):
    X = pd.DataFrame(
        {"x": CASES[case][0][:12].sample(ROWS, replace=True, random_state=0).array, "load": LOAD}
    )
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["x"]), remainder="passthrough"
    )
    model = make_pipeline(columns, Ridge()).fit(X, X["x"].astype(str).rank())
    assert_served(load(tmp_path, model), X, model.predict(X), ("frame", "json", "csv"))


@pytest.mark.parametrize("cells", [among(True, False), among("True", "False")], ids=["bool", "text"])
@pytest.mark.parametrize("library", ["catboost", "lightgbm", "LabelEncoder"])
def test_booleans_are_the_categories_that_they_were(tmp_path, library, cells):
    X = given = pd.DataFrame({"x": cells.astype("category"), "load": LOAD})
    keys = {}
    if library == "catboost":
        options = {"cat_features": ["x"], "verbose": 0, "thread_count": 1, "allow_writing_files": False}
        model = pytest.importorskip(library).CatBoostRegressor(4, **options)
    elif library == "lightgbm":
        model = pytest.importorskip(library).LGBMRegressor(n_estimators=4, verbose=-1, n_jobs=1)
    else:
        model, encoder = Ridge(), LabelEncoder().fit(cells)
        given, keys = (
            X.assign(x=encoder.transform(cells)),
            {"before": [saved(tmp_path, {"x": encoder}, "x.pkl")]},
        )
    model.fit(given, LOAD + 5 * X["x"].cat.codes)
    assert_served(load(tmp_path, model, **keys), X, model.predict(given))


@pytest.mark.parametrize("case", ["interval", "large int", "datetime", "utc", "bool"])
def test_dummies_know_them_too(tmp_path, case):
    X = pd.DataFrame(
        {"x": CASES[case][0][:12].sample(ROWS, replace=True, random_state=0).array, "load": LOAD}
    )
    dummies = pd.get_dummies(X, columns=["x"])
    model = Ridge().fit(dummies, X["x"].astype(str).rank())
    assert_served(load(tmp_path, model, dummies=["x"]), X, model.predict(dummies), ("frame", "json", "csv"))


@pytest.mark.parametrize(
    ("dtypes", "compiled"),
    [
        (("float32", "float32"), True),
        (("float32", "float64"), True),
        (("float32", "int8"), True),
        (("int8", "int8"), False),
    ],
    ids=str,
)
def test_narrow_numbers_are_computed_as_in_training(tmp_path, dtypes, compiled):
    X = pd.DataFrame({"a": abs(LOAD) * 30, "b": abs(LOAD[::-1]) * 30}).astype(
        dict(zip("ab", dtypes, strict=True))
    )
    first = StandardScaler() if compiled else FunctionTransformer(np.log1p)
    model = make_pipeline(first, Ridge()).fit(X, LOAD * 1000)
    ensemble = load(tmp_path, model, X, LOAD * 1000)
    np.testing.assert_allclose(ensemble.predict(as_json(X)), model.predict(X), 1e-5, 1e-4)
    assert ensemble.compiled == compiled


@pytest.mark.parametrize("with_data", [False, True])
@pytest.mark.parametrize("case", ["bool", "leading zeros", "large int", "cased text"])
def test_two_members_take_one_column_in_different_types(case, with_data):
    X, own, y = notebook(case)
    theirs = X.replace("us", "US") if case == "cased text" else X.astype({"x": float})
    step = OneHotEncoder() if case == "cased text" else StandardScaler()
    other = make_pipeline(make_column_transformer((step, ["x"]), remainder="passthrough"), Ridge()).fit(
        theirs, y
    )
    ensemble = ensembles.build({"own": own, "other": other}, **({"X": X} if with_data else {}))
    assert_served(ensemble, X, (own.predict(X) + other.predict(theirs)) / 2)
    assert not as_table(ensemble.schema, X).warnings()


def test_a_number_is_the_category_that_another_member_had_as_text():
    texts, numbers = (Schema((Input("x", "category", each),)) for each in (("1", "2"), (1, 2)))
    table = from_rows(Schema.merge([texts, numbers]), [[2], ["2"]])
    assert table.to(texts).values.tolist() == table.to(numbers).values.tolist() == [[1], [1]]


def to_categories(frame):
    return frame.astype({"x": "category"})


def to_codes(frame):
    return frame.assign(x=frame["x"].astype("category").cat.codes)


@pytest.mark.parametrize("form", [None, "csv", "parquet"])
@pytest.mark.parametrize("library", ["sklearn", "lightgbm"])
def test_a_step_that_casts_to_category_is_served(tmp_path, library, form):
    X = pd.DataFrame({"x": among("day", "month", "year", None), "load": LOAD})
    last = HistGradientBoostingRegressor(max_iter=5, min_samples_leaf=5)
    if library == "lightgbm":
        last = pytest.importorskip(library).LGBMRegressor(
            n_estimators=5, min_data_per_group=5, verbose=-1, n_jobs=1
        )
    y = LOAD + 3 * (X["x"] == "year")
    model = make_pipeline(FunctionTransformer(to_categories), last).fit(X, y)
    ensemble = load(tmp_path, model, X if form else None, y, form)
    assert_served(ensemble, X, model.predict(X))
    gaps = X["x"].isna()
    np.testing.assert_allclose(ensemble.predict(as_json(X[gaps])), model.predict(X)[gaps])


def test_intervals_that_parquet_holds_as_text_pass_through_a_step(tmp_path):
    X = pd.DataFrame({"x": CASES["interval"][0], "load": LOAD})
    y = LOAD + 3 * X["x"].cat.codes
    last = HistGradientBoostingRegressor(max_iter=5, min_samples_leaf=5)
    model = make_pipeline(FunctionTransformer(to_categories), last).fit(X, y)
    ensemble = load(tmp_path, model, X.assign(x=X["x"].cat.rename_categories(str)), y)
    assert_served(ensemble, X, model.predict(X), ("frame", "json", "csv"))


def test_a_step_that_numbers_a_batchs_own_categories_is_refused(tmp_path):
    X = pd.DataFrame({"x": among("day", "month", "year"), "load": LOAD})
    model = make_pipeline(FunctionTransformer(to_codes), Ridge()).fit(X, LOAD + (X["x"] == "year"))
    for keys in ({}, {"types": {"x": "text"}}):
        with pytest.raises(BuildError, match="depend on the other rows"):
            load(tmp_path, model, **keys)


def test_a_vote_of_boosters_keeps_a_space_in_a_columns_name(tmp_path):
    X = pd.DataFrame({"monthly fee": LOAD, "age": LOAD[::-1]})
    learners = [
        ("x", pytest.importorskip("xgboost").XGBClassifier(n_estimators=3, n_jobs=1)),
        ("l", pytest.importorskip("lightgbm").LGBMClassifier(n_estimators=3, verbose=-1, n_jobs=1)),
    ]
    for order in (learners, learners[::-1]):
        model = VotingClassifier(order, voting="soft").fit(X, LOAD > 0)
        np.testing.assert_allclose(load(tmp_path, model).predict_proba(X), model.predict_proba(X), atol=1e-5)


def test_a_converter_that_the_last_release_stored_converts_as_it_did():
    schema = Schema((Input("n", "any"), Input("day", "any", typical="2024-01-15"), Input("code", "any")))
    feed = InputConverter("frame", schema.names, ("integers", "dates", "plain"))
    frame = feed(from_rows(schema, [[2.0, "2024-03-01T05:00+09:00", "007"]]))
    assert frame.iloc[0].tolist() == [2, pd.Timestamp("2024-03-01 05:00"), 7.0]
    assert list(map(str, frame.dtypes)) == ["int64", "datetime64[us]", "float64"]


def log(folder, model, kind):
    folder.mkdir()
    inputs = json.dumps([{"name": "x", "type": kind}, {"name": "load", "type": "double"}])
    flavours = {"sklearn": {"pickled_model": saved(folder, model)}}
    (folder / "MLmodel").write_text(json.dumps({"flavors": flavours, "signature": {"inputs": inputs}}))


@pytest.mark.parametrize("with_data", [False, True])
def test_an_mlflow_signature_does_not_show_that_text_had_no_order(tmp_path, with_data):
    X, model, y = notebook("ordered")
    log(tmp_path / "logged", model, "string")
    with pytest.raises(BuildError, match='depends on the order of the values in "x"'):
        ensembles.load(definition(tmp_path, {"m": "logged"}, X.assign(y=y) if with_data else None))


@pytest.mark.parametrize(("case", "kind"), [("digits", "string"), ("bool", "boolean"), ("large int", "long")])
def test_an_mlflow_signature_gives_a_step_its_types(tmp_path, case, kind):
    X, model, _ = notebook(case)
    log(tmp_path / "logged", model, kind)
    ensemble = ensembles.load(definition(tmp_path, {"m": "logged"}))
    assert_served(ensemble, X, model.predict(X))
    assert "its MLflow signature says so" in [reading.why for reading in ensemble.members[0].readings]


@pytest.mark.parametrize("case", ["lower flag text", "signed digits", "dotted code", "blank", "day first"])
def test_expect_as_csv_shows_text_as_it_is_written_and_gives_an_example(tmp_path, case):
    X, model, _ = notebook(case)
    ensemble = expecting(tmp_path, model, {"prediction": model.predict(X)}, X)
    assert_served(ensemble, X, model.predict(X))
    example = pd.DataFrame([ensemble.schema.example])
    assert_served(ensemble, example, model.predict(example), ["json"])


def test_a_date_outside_the_zone_that_csv_shows_is_refused_until_the_zone_is_named(tmp_path):
    X, model, _ = notebook("zone")
    winter, in_utc = X[X["x"].dt.month < 3], X.assign(x=X["x"].dt.tz_convert("UTC"))
    answers = {"prediction": model.predict(winter)}
    ensemble = expecting(tmp_path, model, answers, winter)
    assert_served(ensemble, X, model.predict(X))
    with pytest.raises(InputError, match=r"not in the time zone.*UTC\+01:00.*`types`"):
        ensemble.predict(in_utc)
    ensemble = expecting(tmp_path, model, answers, winter, types={"x": "datetime64[ns, Europe/Berlin]"})
    assert_served(ensemble, in_utc, model.predict(X))


@pytest.mark.skipif(pd.__version__ < "3", reason="pandas 2 parses every date in nanoseconds")
def test_the_unit_of_dates_that_a_step_parses_is_never_guessed(tmp_path):
    X, model, _ = notebook("parsed unit")
    with pytest.raises(BuildError, match=r'`types: \{x: text\}`.*`types: \{x: "datetime\[ns\]"\}`'):
        load(tmp_path, model)
    assert_served(load(tmp_path, model, types={"x": "datetime[ns]"}), X, model.predict(X))


def catboost_on(X, y):
    options = {"cat_features": ["x"], "verbose": 0, "thread_count": 1, "allow_writing_files": False}
    return pytest.importorskip("catboost").CatBoostRegressor(6, 0.5, **options).fit(X, y)


@pytest.mark.parametrize("evidence", ["types", "csv", "parquet"])
def test_catboost_gets_integer_categories_however_they_are_spelled(tmp_path, evidence):
    texts = pd.DataFrame({"x": among("01067", "04109", "80331"), "load": LOAD})
    X = texts.astype({"x": int})
    model = catboost_on(X, y := X["x"] % 4 + LOAD / 4)
    if evidence == "types":
        ensemble = load(tmp_path, model, types={"x": "int"})
    else:
        ensemble = load(tmp_path, model, texts, y, evidence)
    for rows in (X, texts, X.astype(float)):
        assert_served(ensemble, rows, model.predict(X))


@pytest.mark.parametrize("words", [("true", "false"), ("01", "1"), ("1", "01")])
def test_catboost_gets_text_categories_as_they_are(tmp_path, words):
    X = pd.DataFrame({"x": np.resize(words, ROWS), "load": LOAD})
    model = catboost_on(X, y := (X["x"] == words[0]) + LOAD / 4)
    assert_served(load(tmp_path, model, X, y, "csv"), X, model.predict(X))


def test_the_example_suits_a_member_that_takes_a_category_as_a_number(tmp_path):
    X = pd.DataFrame({"x": among(1, 2, 3), "load": LOAD})
    models = {"a": catboost_on(X, X["x"] + LOAD), "b": Ridge().fit(X, X["x"] + LOAD)}
    members = {name: saved(tmp_path, model, name) for name, model in models.items()}
    expected = sum(model.predict(X) for model in models.values()) / 2
    assert_served(ensembles.load(definition(tmp_path, members)), X, expected)


def spelled_out(frame):
    return frame.assign(x=frame["x"].astype(object).map(str))


@pytest.mark.parametrize("gap", [np.nan, None])
def test_a_missing_text_is_nan_unless_an_encoder_knows_none(tmp_path, gap):
    X = pd.DataFrame({"x": among("a", "b", gap, dtype=object), "load": LOAD})
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["x"]), remainder="passthrough"
    )
    model = make_pipeline(FunctionTransformer(spelled_out), encoder, Ridge()).fit(
        X, y := X["x"].isna() + LOAD
    )
    assert_served(load(tmp_path, model, X, y, "csv"), X, model.predict(X))


def test_text_of_digits_and_text_of_booleans_are_found_together(tmp_path):
    X = pd.DataFrame({"a": among("True", "False"), "b": among("7", "12"), "load": LOAD})
    cast = FunctionTransformer(pd.DataFrame.astype, kw_args={"dtype": {"a": "category", "b": "category"}})
    y = (X["a"] == "True") * 3 + (X["b"] == "7") * 2 + LOAD
    model = make_pipeline(cast, HistGradientBoostingRegressor(max_iter=5)).fit(X, y)
    assert_served(load(tmp_path, model, X, y, "csv"), X, model.predict(X))


def test_the_example_has_a_large_integer_that_an_encoder_knows(tmp_path):
    X = pd.DataFrame({"x": among(*range(2**60 + 1, 2**60 + 4)), "load": LOAD})
    encoder = make_column_transformer((OneHotEncoder(), ["x"]), remainder="passthrough")
    model = make_pipeline(FunctionTransformer(pd.DataFrame.copy), encoder, Ridge()).fit(X, X["x"] % 4 + LOAD)
    ensemble = expecting(tmp_path, model, {"prediction": model.predict(X)}, X, "expect.parquet")
    assert_served(ensemble, X, model.predict(X))


def district(frame):
    return frame.assign(x=frame["x"].astype(str).str[:2].astype("category"))


@pytest.mark.needs("boosters")
def test_a_null_among_digits_of_unknown_type_reaches_a_cast_to_category(tmp_path):
    xgboost = pytest.importorskip("xgboost", "3.1")
    X = pd.DataFrame({"x": among("01067", "10115", "80331", np.nan), "load": LOAD})
    trees = xgboost.XGBRegressor(n_estimators=4, n_jobs=1, enable_categorical=True)
    model = make_pipeline(FunctionTransformer(district), trees).fit(X, (X["x"] == "01067") + LOAD / 4)
    assert_served(load(tmp_path, model), X, model.predict(X), ("frame", "json"))


@pytest.mark.needs("boosters")
@pytest.mark.parametrize("names", [None, {1: "north", 2: "east", 5: "west"}], ids=["integers", "mapped"])
def test_xgboost_answers_a_row_whose_category_is_missing_by_itself(tmp_path, names):
    xgboost = pytest.importorskip("xgboost", "3.1")
    X = pd.DataFrame({"x": among(1, 2, 5, None).astype(pd.CategoricalDtype([1, 2, 5])), "load": LOAD})
    steps = [FunctionTransformer(pd.DataFrame.copy), FunctionTransformer(to_categories)]
    if names:
        X["x"], steps[0] = X["x"].astype(float), FunctionTransformer(renamed, kw_args={"names": names})
    trees = xgboost.XGBRegressor(n_estimators=4, n_jobs=1, enable_categorical=True)
    model = make_pipeline(*steps, trees).fit(X, y := X["x"].isna() * 3 + (X["x"] == 2) + LOAD / 4)
    for ensemble in (load(tmp_path, model), load(tmp_path, model, X, y, "csv")):
        assert_served(ensemble, X, model.predict(X), ("frame", "json"))
        gaps = X["x"].isna()
        np.testing.assert_allclose(ensemble.predict(as_json(X[gaps])), model.predict(X)[gaps], 1e-6)


def renamed(frame, names):
    return frame.assign(x=frame["x"].map(names))


@pytest.mark.parametrize("types", [{}, pytest.param({"x": "category"}, marks=pytest.mark.slow)], ids=str)
@pytest.mark.parametrize("form", [None, "csv"])
@pytest.mark.parametrize("values", [(7, 12, 103), ("7", "12", "103"), ("True", "False")], ids=str)
def test_digits_have_the_type_of_the_categories_that_a_later_step_lists(tmp_path, values, form, types):
    X = pd.DataFrame({"x": pd.Categorical(np.resize(values, ROWS)), "load": LOAD})
    trees = HistGradientBoostingRegressor(max_iter=4, learning_rate=0.5, min_samples_leaf=5)
    model = make_pipeline(FunctionTransformer(to_categories), trees).fit(X, X["x"].cat.codes / 2 + LOAD)
    # The target of `data` does not follow the column, so that it cannot be what decides.
    for each in (model, Predictor(model)):
        keys = {"columns": ["x", "load"], "types": types}
        ensemble = load(tmp_path, each, X if form else None, LOAD, form, **keys)
        assert_served(ensemble, X, model.predict(X), ("json", "csv"))


def test_so_do_those_in_a_wrapped_pipeline_whose_first_step_records_no_names(tmp_path):
    X = pd.DataFrame({"x": np.resize(["80331", "10115", "4109"], ROWS), "load": LOAD})
    # Behind an imputer the encoder does not fail on numbers, but takes them for unknown categories.
    labels = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore"))
    encoder = make_column_transformer((labels, ["x"]), ("passthrough", ["load"]))
    model = Predictor(make_pipeline(Features(), encoder, Ridge()).fit(X, X["x"].str.len() + LOAD))
    assert_served(load(tmp_path, model, None, LOAD, None), X, model.predict(X), ("json", "csv"))


def agreed(frame):
    return frame.assign(x=frame["x"] == "True")


def test_a_column_is_probed_although_an_encoder_refuses_made_up_values_of_another(tmp_path):
    X = pd.DataFrame({"x": np.resize(["True", "False"], ROWS), "shop": np.resize([1007, 2011, 3001], ROWS)})
    encoder = make_column_transformer((OneHotEncoder(drop="first"), ["shop"]), (StandardScaler(), ["x"]))
    model = make_pipeline(FunctionTransformer(agreed), encoder, Ridge()).fit(X, X["x"].str.len() + LOAD)
    assert_served(load(tmp_path, model), X, model.predict(X), ("json", "csv"))


@pytest.mark.parametrize("dummy_na", [False, True])
def test_an_interval_sets_its_dummy_however_pandas_spells_it(tmp_path, dummy_na):
    X = pd.DataFrame({"x": pd.cut(np.resize([3, 12, 21], ROWS), [0, 5, 15, 25]), "load": LOAD})
    dummies = pd.get_dummies(X, dummy_na=dummy_na)
    model = Ridge().fit(dummies, X["x"].cat.codes + LOAD)
    ensemble = load(tmp_path, model, dummies=["x"])
    for names in (["(0, 5]", "(5, 15]", "(15, 25]"], ["(0.0, 5.0]", "(5.0, 15.0]", "(15.0, 25.0]"]):
        sent = X.assign(x=X["x"].cat.rename_categories(names))
        assert_served(ensemble, sent, model.predict(dummies), ("json", "csv"))


def after_the_dot(frame):
    return frame.assign(x=frame["x"].astype(str).str.split(".").str[1].astype(int))


def first_digit(frame):
    return frame.assign(x=frame["x"].astype(str).str[0].astype(int))


@pytest.mark.parametrize(
    ("step", "usual", "unusual", "with_data"),
    [
        (after_the_dot, ["2020.11", "2021.12"], "2020.10", False),
        (after_the_dot, ["2020.11", "2021.12"], "2020.10", True),
        (first_digit, ["712", "103"], "007", True),
    ],
)
def test_a_spelling_that_a_number_would_lose_is_refused_until_the_type_is_given(
    tmp_path, step, usual, unusual, with_data
):
    X = pd.DataFrame({"x": np.resize([unusual, *usual], ROWS), "load": LOAD})
    model = make_pipeline(FunctionTransformer(step), Ridge()).fit(X, y := step(X)["x"] + LOAD)
    seen = X["x"] != unusual
    evidence = (X[seen], y[seen], "csv") if with_data else ()
    ensemble = load(tmp_path, model, *evidence)
    assert_served(ensemble, X[seen], model.predict(X[seen]))
    for way in ("csv", "json"):
        with pytest.raises(InputError, match=f'"{unusual}" could be a number or text.*`types'):
            assert_served(ensemble, X, model.predict(X), [way])
    assert_served(load(tmp_path, model, *evidence, types={"x": "text"}), X, model.predict(X))


def test_dotted_text_that_never_repeats_may_still_be_text(tmp_path):
    X = pd.DataFrame({"x": [f"{1900 + n}.{n % 12 + 1:02}" for n in range(ROWS)], "load": LOAD})
    model = make_pipeline(FunctionTransformer(after_the_dot), Ridge())
    model.fit(X, y := after_the_dot(X)["x"] + LOAD / 4)
    assert_served(load(tmp_path, model, X, y, "csv"), X, model.predict(X))


def test_text_that_spells_booleans_has_one_of_them_as_its_example(tmp_path):
    X = pd.DataFrame({"x": among("True", "False", np.nan), "load": LOAD})
    encoder = make_column_transformer((OneHotEncoder(), ["x"]), remainder="passthrough")
    model = make_pipeline(FunctionTransformer(pd.DataFrame.copy), encoder, Ridge())
    model.fit(X, y := (X["x"] == "True") + LOAD)
    ensemble = load(tmp_path, model, X, y, "csv")
    assert ensemble.schema.example["x"] in ("True", "False")
    assert_served(ensemble, X, model.predict(X))


@pytest.mark.needs("boosters")
@pytest.mark.parametrize(
    "names",
    [("oslo", "são paulo", "zagreb", "zürich"), ("Évry", "Malmö", "Łódź", "Århus"), ("Köln", "Zug")],
    ids=str,
)
def test_xgboost_reads_a_name_beyond_ascii_alike_in_every_batch(tmp_path, names):
    xgboost = pytest.importorskip("xgboost", "3.1")
    X = pd.DataFrame({"x": among(*names, None), "load": LOAD})
    trees = xgboost.XGBRegressor(n_estimators=4, n_jobs=1, enable_categorical=True)
    model = make_pipeline(FunctionTransformer(to_categories), trees)
    model.fit(X, y := to_codes(X)["x"] + LOAD / 4)
    ensemble = load(tmp_path, model, X, y, "csv")
    assert_served(ensemble, X, model.predict(X))
    for name in names:
        for rows in (X["x"] == name, X["x"] != name):
            np.testing.assert_allclose(ensemble.predict(X[rows]), model.predict(X)[rows], 1e-6)
    with pytest.raises(InputError, match='Row 1, column "x"'):
        ensemble.predict([{"x": name, "load": 0} for name in (names[0], "Évreux")])


def test_a_signature_does_not_describe_what_a_step_in_before_takes(tmp_path):
    X, pipeline, _ = notebook("nullable bool")
    log(tmp_path / "logged", pipeline[-1], "double")
    member = {"path": "logged", "before": [saved(tmp_path, pipeline[0], "step.joblib")]}
    assert_served(ensembles.load(definition(tmp_path, {"m": member})), X, pipeline.predict(X))
