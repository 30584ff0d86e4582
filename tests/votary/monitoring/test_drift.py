from dataclasses import replace
from types import SimpleNamespace

import joblib
import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier
from scipy import stats
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import ensembles
from ensembles.data.from_frames import as_table
from tests.servers import ROW, fitted, people, wait_for
from tests.votary.monitoring.conftest import samples, total
from votary.monitoring.drift import measure_drift
from votary.monitoring.monitor import Monitor
from votary.monitoring.sample import DRAW, WINDOW
from votary.monitoring.significance import chance_of_excess, chance_of_rise
from votary.monitoring.traffic import read_traffic
from votary.registry import Serving, Version


def churn(data_rows=300, seed=100):
    data = people(data_rows, seed)
    return ensembles.build({"linear": MODEL}, {"kind": "vote"}, X=data[list(ROW)], y=data["churn"])


MODEL = fitted(LogisticRegression())


def drift_after(ensemble, *frames, workers=(None,), for_admin=False):
    """The drift once the frames have been answered, one after another and by the workers in turn."""
    version = Version("churn", 1, ensemble, {"description": ensemble.describe()})
    registry = SimpleNamespace(serving={"churn": Serving(version)})
    monitors = [Monitor(registry, folder) for folder in workers]
    for i, frame in enumerate(frames):
        table, monitor = as_table(ensemble.schema, frame), monitors[i % len(monitors)]
        monitor.scored(SimpleNamespace(version=version, table=table, result=ensemble.answer(table)))
        monitor.publish()
        monitor.cascades.check()
    return measure_drift(monitors[0].read(), version, for_admin=for_admin)


@pytest.mark.parametrize("data_rows", [40, 300, 5000])
def test_unshifted_rows_raise_no_alarm(data_rows):
    for seed in range(4):
        ensemble = churn(data_rows, seed + 100)
        for count in (35, 100, 500):
            assert drift_after(ensemble, people(count, seed + 1)).status == "steady"


def test_repeats_of_a_few_rows_are_no_more_evidence_than_those_rows():
    ensemble, few = churn(5000), people(32, 3)
    assert drift_after(ensemble, *[pd.concat([few] * 15)] * 4).status == "steady"
    assert drift_after(ensemble, pd.DataFrame([ROW] * 400)).status == "waiting"


def test_a_text_column_is_left_out_and_the_others_are_still_watched():
    def rows(seed):
        return people(300, seed).assign(note=lambda frame: "lives in " + frame.city)

    columns = make_column_transformer((TfidfVectorizer(), "note"), (StandardScaler(), ["age"]))
    model = make_pipeline(columns, LogisticRegression()).fit(rows(0)[["note", "age"]], rows(0).churn)
    ensemble = ensembles.build({"m": model}, X=rows(1), y=rows(1).churn)
    drift = drift_after(ensemble, rows(2).assign(age=lambda frame: frame.age + 30))
    assert ([column.name for column in drift.inputs], drift.moved) == (["age"], ["age"])


def test_one_text_that_is_sent_again_and_again_is_one_row():
    def rows(seed):
        return people(300, seed).assign(note=lambda frame: frame.churn + " at " + frame.income.astype(str))

    model = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(rows(0).note, rows(0).churn)
    ensemble = ensembles.build({"m": model}, X=rows(1)[["note"]].rename(columns={"note": "text"}))
    assert drift_after(ensemble, pd.DataFrame({"text": ["yes"] * 400})).status == "waiting"
    assert drift_after(ensemble, pd.DataFrame({"text": rows(2).note})).status == "steady"
    assert drift_after(ensemble, pd.DataFrame({"text": rows(2).query("churn == 'no'").note})).answers.moved


def shoppers(count, seed):
    """`people`, with one of 400 equally common shops, and an address that no other row has."""
    shops = np.random.default_rng(seed).integers(400, size=count)
    return people(count, seed).assign(shop=shops.astype(str), mail=[f"{seed}.{i}@" for i in range(count)])


@pytest.fixture(scope="module")
def catboost():
    """CatBoost keeps only hashes of its categories, so drift has to take them from `data`."""
    train, data, words = shoppers(300, 0), shoppers(3000, 1), ["city", "shop", "mail"]
    model = CatBoostClassifier(5, cat_features=words, verbose=0, allow_writing_files=False, thread_count=1)
    model.fit(train[["age", "income", *words]], train.churn)
    return ensembles.build({"m": model}, X=data, y=data.churn)


def test_catboosts_categories_raise_no_false_alarm_and_name_no_single_row(catboost):
    for seed in range(2, 22, 4):
        drift = drift_after(catboost, *(shoppers(500, seed + i) for i in range(4)))
        assert (drift.status, len(drift.inputs)) == ("steady", 5)
        assert "@" not in drift.model_dump_json()


@pytest.mark.parametrize(("to", "words"), [("Christiania", "seldom or never"), ("Lima", "is in")])
def test_catboosts_categories_are_watched(catboost, to, words):
    rows = shoppers(400, 2).replace({"city": {"Oslo": to}})
    drift = drift_after(catboost, rows)
    (city,) = (column for column in drift.inputs if column.moved)
    assert (city.name, words in city.why) == ("city", True)
    shares = rows.city.replace("Christiania", "(rare or new)").value_counts(normalize=True).to_dict()
    assert {found.label: found.observed for found in city.bins if found.observed} == pytest.approx(shares)


def test_a_fault_in_one_ensembles_figures_loses_no_other_ensembles(caplog):
    sound = churn()
    stray = replace(sound.reference, inputs={"absent": sound.reference.answers})
    served = {"bad": replace(sound, reference=stray), "good": sound}
    versions = [Version(name, 1, ensemble, {}) for name, ensemble in served.items()]
    monitor = Monitor(SimpleNamespace(serving={version.name: Serving(version) for version in versions}))
    table = as_table(sound.schema, people(100, 1))
    for _ in range(2):
        for version in versions:
            monitor.scored(SimpleNamespace(version=version, table=table, result=sound.answer(table)))
        snapshot = monitor.read()
    assert snapshot.counts["rows", "good"] == monitor.drifts(snapshot)[-1].rows == 200
    assert [record.ensemble for record in caplog.records] == ["bad"]


def test_an_arm_that_writes_its_classes_otherwise_is_counted_in_controls():
    rows = people()
    inputs, labels = rows[["age"]], rows.churn == "yes"
    control, arm = (
        Version("churn", number, ensembles.build({"m": LogisticRegression().fit(inputs, y)}), {})
        for number, y in ((1, labels.astype(int)), (2, labels))
    )
    monitor = Monitor(SimpleNamespace(serving={"churn": Serving(control)}))
    table = as_table(arm.ensemble.schema, inputs)
    monitor.scored(SimpleNamespace(version=arm, table=table, result=arm.ensemble.answer(table)))
    positive = arm.ensemble.predict(inputs).sum()
    assert read_traffic(monitor.read(), control).predictions == {"0": len(rows) - positive, "1": positive}


def test_a_large_sorted_request_is_sampled_evenly():
    drift = drift_after(churn(), people(20_000, 2).sort_values("age"))
    assert (drift.status, drift.rows) == ("steady", WINDOW)


def test_one_large_request_takes_only_its_part_of_a_full_window():
    drift = drift_after(churn(), people(WINDOW, 1), people(20_000, 2).assign(age=None))
    age = next(column for column in drift.inputs if column.name == "age")
    assert (drift.rows, age.bins[-1].observed) == (WINDOW, pytest.approx(DRAW / WINDOW))


def scored_rows(count, positive, seed):
    """Rows that `SIGN` answers with "yes" at this rate. No single input tells the answer."""
    random = np.random.default_rng(seed)
    a, b = random.normal(size=(2, count))
    signs = np.where(random.random(count) < positive, 1, -1)
    return pd.DataFrame({"a": a, "b": np.abs(b) * np.sign(a) * signs})


SIGN = make_pipeline(PolynomialFeatures(), LogisticRegression()).fit(
    pd.DataFrame({"a": [1, 1, -1, -1], "b": [1, -1, 1, -1]}), ["yes", "no", "no", "yes"]
)


@pytest.mark.parametrize(("before", "after"), [(0.19, 0.36), (0.01, 0.08), (0.01, 0), (0.99, 1)])
def test_a_change_in_the_rate_of_an_answer_is_found(before, after):
    ensemble = ensembles.build({"m": SIGN}, X=scored_rows(2500, before, 0))
    assert drift_after(ensemble, scored_rows(2000, before, 1)).status == "steady"
    rows = scored_rows(2000, after, 2)
    drift = drift_after(ensemble, rows)
    rare = "yes" if before < 0.5 else "no"
    assert (drift.status, drift.moved, drift.answers.psi < 0.2) == ("moved", [], True)
    assert f'The answer is "{rare}" for {np.mean(SIGN.predict(rows) == rare):.1%} of recent' in drift.summary


def test_members_that_know_the_rows_of_data_by_heart_raise_no_alarm_on_new_rows():
    def rows(seed):
        random = np.random.default_rng(seed)
        frame = pd.DataFrame(random.normal(size=(1500, 3)), columns=["a", "b", "c"])
        return frame, frame.a + random.normal(size=1500) > 1.8

    (frame, labels), fold = rows(0), np.arange(1500) % 3
    folds = [
        RandomForestClassifier(25, random_state=k).fit(frame[fold != k], labels[fold != k]) for k in range(3)
    ]
    ensemble, recent = ensembles.build({"m": folds}, X=frame, y=labels, fold=fold), rows(1)[0]
    assert ensemble.predict(frame).mean() > 1.5 * ensemble.predict(recent).mean()
    assert drift_after(ensemble, recent, rows(2)[0][:DRAW]).status == "steady"
    assert drift_after(ensemble, recent.assign(a=recent.a + 1)).answers.moved


def test_a_small_change_in_the_rate_of_an_answer_is_steady_however_sure():
    ensemble = ensembles.build({"m": SIGN}, X=scored_rows(50_000, 0.24, 0))
    assert drift_after(ensemble, scored_rows(2000, 0.29, 1)).status == "steady"


@pytest.mark.parametrize(("factor", "word"), [(1 / 1000, "smaller"), (1000, "larger")])
@pytest.mark.parametrize(
    "draw",
    [
        lambda random, count: random.lognormal(8, 1, count) * (random.random(count) < 0.15),
        lambda random, count: 1.0 + (random.random(count) < 0.1),
        lambda random, count: 2.0 - (random.random(count) < 0.1),
        lambda random, count: random.normal(0, 50, count),
    ],
    ids=["mostly zero", "mostly its least", "mostly its most", "around zero"],
)
def test_another_unit_is_found_on_small_data(draw, factor, word):
    def rows(count, seed):
        random = np.random.default_rng(seed)
        return pd.DataFrame({"a": random.normal(size=count), "b": draw(random, count)})

    ensemble, recent = ensembles.build({"m": SIGN}, X=rows(50, 0)), rows(300, 1)
    assert drift_after(ensemble, recent).status == "steady"
    drift = drift_after(ensemble, recent.assign(b=recent.b * factor))
    assert (drift.moved, f"10 times {word}" in drift.inputs[1].why) == (["b"], True)


def test_the_exact_tests_agree_with_scipy():
    random = np.random.default_rng(0)
    for _ in range(50):
        rows = random.integers(1, 2000, 2)
        hits = random.binomial(rows, random.choice([0.002, 0.1, 0.9], 2))
        fisher = stats.fisher_exact(np.array([hits, rows - hits]), alternative="less").pvalue
        assert chance_of_rise(hits * 1.0, rows * 1.0) == pytest.approx(fisher, rel=1e-6)
        binomial = stats.binomtest(hits[0], rows[0], 0.01, alternative="greater").pvalue
        assert chance_of_excess(hits[0], rows[0], 0.01) == pytest.approx(binomial, rel=1e-6, abs=1e-200)


def test_new_categories_are_named_to_the_admin_alone_and_a_rare_one_to_nobody(tmp_path):
    cities = ["Christiania"] * 40 + ["x" * 5000] * 3 + ["half \ud800"] * 3 + ["ann@example.com"] * 2
    rows = people(400, 7).astype({"city": object})
    rows.loc[: len(cities) - 1, "city"] = cities
    parts = rows[::2], rows[1::2]
    for_admin = drift_after(churn(), *parts, workers=[tmp_path], for_admin=True)
    city = next(column for column in for_admin.inputs if column.name == "city")
    assert city.new_categories == {"Christiania": 40, "x" * 100: 3, "half ?": 3}
    assert 'New here: "Christiania"' in city.why
    assert not any(b"ann@" in file.read_bytes() for file in tmp_path.iterdir())
    assert "Christiania" not in drift_after(churn(), *parts).model_dump_json()


@pytest.mark.parametrize(
    ("column", "change", "words"),
    [
        ("income", lambda values: values / 1000, "lower"),
        ("age", lambda values: values * 12, "higher"),
        ("city", lambda values: values.replace("Oslo", "Christiania"), "unknown category"),
        ("city", lambda values: values.replace("Oslo", "Lima"), "is in"),
        ("age", lambda values: values.mask(np.arange(len(values)) % 3 == 0), "missing"),
    ],
)
def test_only_the_changed_column_moves(column, change, words):
    rows = people(400, 7)
    drift = drift_after(churn(), rows.assign(**{column: change(rows[column])}))
    assert drift.moved == [column]
    assert words in next(found.why for found in drift.inputs if found.moved)


def test_old_rows_leave_the_window_whichever_worker_saw_them(tmp_path):
    shifted = people(500, 1).assign(age=200)
    later = [people(500, seed) for seed in range(2, 6)]
    workers = [tmp_path] * 5
    assert drift_after(churn(), shifted, *later[:1], workers=workers).moved == ["age"]
    drift = drift_after(churn(), shifted, *later, workers=workers)
    assert (drift.status, drift.rows) == ("steady", WINDOW)


@pytest.mark.needs("tables")
def test_on_real_rows_a_rare_renamed_category_and_a_mostly_zero_unit_are_found(workloads):
    folder = workloads / "adult"
    fit, test = pd.read_csv(folder / "fit.csv"), pd.read_csv(folder / "test.csv")
    members = {"linear": joblib.load(folder / "linear.joblib")}
    ensemble = ensembles.build(members, {"kind": "vote"}, X=fit.drop(columns="income"), y=fit["income"])
    parts = [test[start : start + 500] for start in range(0, 2000, 500)]
    assert drift_after(ensemble, *parts).status == "steady"
    cents = [part.assign(**{"capital_gain": part["capital_gain"] * 100}) for part in parts]
    assert drift_after(ensemble, *cents).moved == ["capital_gain"]
    renamed = [part.replace({"workclass": {"Federal-gov": "Federal"}}) for part in parts]
    assert drift_after(ensemble, *renamed).moved == ["workclass"]


def test_drift_shows_in_the_api_and_the_metrics(pair):
    rows = people(500, 9)[list(ROW)]
    pair.predict("spend", rows.assign(income=rows["income"] / 1000).to_dict("records"))
    drift = wait_for(lambda: (found := pair.http.get("/v1/ensembles/spend/drift").json())["moved"] and found)
    assert (drift["moved"], drift["answers"]["moved"]) == (["income"], True)
    wait_for(lambda: total(samples(pair), "input_drift_moved", ensemble="spend", column="income") == 1)
    assert total(samples(pair), "input_drift_moved", ensemble="spend") == 1
    assert pair.http.get("/v1/ensembles/staged/drift").json()["status"] == "no_data"
