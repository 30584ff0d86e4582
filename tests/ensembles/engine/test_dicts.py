"""DictVectorizer, against its own pipelines."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import BaggingClassifier
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler

import ensembles
from ensembles.errors import InputError
from tests.ensembles.audit.files import audited
from tests.ensembles.engine.test_encoders import booster
from tests.ensembles.members.notebook import alone, saved


def dicts(count, seed, *, mixed=False, unknown=False):
    """Rows that each lack some keys, and their labels, which tell a count of 0 from an absent one."""
    rng = np.random.default_rng(seed)
    rows = []
    for _ in range(count):
        row = {
            "plan": str(rng.choice(["basic", "plus", "", *(["trial"] if unknown else [])])),
            "visits": int(rng.integers(3)),
            "fee": rng.normal(),
            "city": str(rng.choice(["Oslo", "a=b", "Lima"])),
            "paid": bool(rng.integers(2)),
        }
        if mixed:
            row["rooms"] = ["studio", "2", 2, 0, 3.5, True, "9" if unknown else 1][rng.integers(7)]
        rows.append({key: cell for key, cell in row.items() if rng.random() < 0.75})
    signs = [(r.get("visits") == 0) ^ (r.get("plan") == "plus") ^ (r.get("rooms") == 2) for r in rows]
    return rows, np.array(signs, dtype=int)


def model_of(name):
    if name == "linear":
        return [MaxAbsScaler(), LogisticRegression()]
    return [booster(name)]


def checked(folder, model, missing=None, **options):
    model.fit(*dicts(300, 0, **options))
    ensemble, rows = alone(folder, model, missing=missing), dicts(100, 1, unknown=True, **options)[0]
    np.testing.assert_allclose(ensemble.predict_proba(rows), model.predict_proba(rows), atol=1e-5)
    assert [ensemble.predict([row])[0] for row in rows] == model.predict(rows).tolist()
    return ensemble.members[0]


@pytest.mark.needs("boosters")
@pytest.mark.parametrize("name", ["linear", "lightgbm", "xgboost"])
@pytest.mark.parametrize("sparse", [True, False])
@pytest.mark.parametrize(
    ("options", "mixed"), [({}, False), ({}, True), ({"sort": False, "dtype": np.float32}, True)]
)
def test_it_compiles(tmp_path, name, sparse, options, mixed):
    model = make_pipeline(DictVectorizer(sparse=sparse, **options), *model_of(name))
    member = checked(tmp_path, model, "absent" if name == "xgboost" and not sparse else None, mixed=mixed)
    assert member.compiled, member.why
    audited(member)


@pytest.mark.needs("boosters")
def test_xgboost_behind_a_scaler_keeps_its_stored_zeros(tmp_path):
    model = make_pipeline(DictVectorizer(), MaxAbsScaler(), *model_of("xgboost"))
    assert "stored zeros" in checked(tmp_path, model).why


def test_a_key_may_be_absent_unless_another_member_needs_it():
    rows, labels = dicts(100, 0)
    model = make_pipeline(DictVectorizer(), LogisticRegression()).fit(rows, labels)
    expected = model.predict_proba([{"plan": "plus"}])
    np.testing.assert_allclose(ensembles.build({"m": model}).predict_proba([{"Plan": "plus"}]), expected)
    other = LogisticRegression().fit(pd.DataFrame(rows)[["fee"]].fillna(0), labels)
    both = ensembles.build({"m": model, "other": other})
    assert len(both.predict([{"fee": 1}])) == 1
    with pytest.raises(InputError, match="absent"):
        both.predict([{"plan": "plus"}])


def test_the_only_learner_of_a_bagging_model_reads_a_key_of_numbers_and_text(tmp_path):
    rows, labels = dicts(100, 0, mixed=True)
    bagging = BaggingClassifier(LogisticRegression(), n_estimators=1, random_state=0)
    model = make_pipeline(DictVectorizer(sparse=False), bagging).fit(rows, labels)
    (path := tmp_path / "ensemble.yaml").write_text(f"from: {saved(tmp_path, model)}")
    np.testing.assert_allclose(ensembles.load(path).predict_proba(rows), model.predict_proba(rows), atol=1e-6)


@pytest.mark.needs("boosters")
@pytest.mark.parametrize("sparse", [True, False])
def test_lightgbm_compiles_with_a_split_just_below_zero(sparse):
    rows = [{"fee": fee} for fee in (-2, -1, 0, 1)] * 10
    model = make_pipeline(DictVectorizer(sparse=sparse), booster("lightgbm")).fit(rows, [1, 1, 0, 0] * 10)
    ensemble, edge = ensembles.build({"m": model}), float(np.float32(1e-35))
    assert ensemble.compiled, ensemble.members[0].why
    rows = [{"fee": fee} for fee in (-1, -edge, -edge / 2, 0, edge)]
    np.testing.assert_allclose(ensemble.predict_proba(rows), model.predict_proba(rows), atol=1e-6)
