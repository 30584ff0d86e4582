"""A learned cascade's disagreement with the full vote, measured on live rows."""

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import ensembles
from tests.servers import ROW, people, wait_for
from tests.votary.monitoring.conftest import samples, total
from tests.votary.monitoring.test_drift import drift_after


def points(count, seed, *, related=True):
    """Three noisy readings of one number. The members agree only while the readings are related."""
    random = np.random.default_rng(seed)
    signal = random.normal(size=(count, 1 if related else 3))
    return pd.DataFrame(signal + random.normal(0, 0.2, (count, 3)), columns=["a", "b", "c"])


def members_by_column(kind=LogisticRegression):
    train = points(500, 0)
    return {name: kind().fit(train[[name]], train.sum(axis=1) > 0) for name in train}


def full_vote(models, rows):
    mean = np.mean([m.predict_proba(rows[m.feature_names_in_]) for m in models.values()], axis=0)
    return next(iter(models.values())).classes_[mean.argmax(axis=1)]


CASCADE = {"kind": "cascade", "max_disagreement": 0.01}


@pytest.mark.parametrize("related", [True, False])
def test_the_real_disagreement_is_reported_though_no_input_has_moved(related):
    models, rows = members_by_column(), points(1000, 2, related=related)
    ensemble = ensembles.build(models, CASCADE, X=points(2000, 1))
    drift = drift_after(ensemble, rows)
    assert drift.cascade.disagreement == np.mean(ensemble.predict(rows) != full_vote(models, rows))
    assert (drift.cascade.rows, drift.cascade.lapsed, drift.moved) == (1000, not related, [])
    assert (drift.status, "`max_disagreement` of 1%" in drift.summary) == (
        ("steady", False) if related else ("moved", True)
    )


class Counting(LogisticRegression):
    """It runs natively, and refuses rows that are far out."""

    rows = 0

    def predict_proba(self, X):
        if (X.to_numpy() > 100).any():
            raise ValueError("too far out")
        Counting.rows += len(X)
        return super().predict_proba(X)


def test_native_members_run_on_few_rows_that_the_cascade_spared_them():
    ensemble = ensembles.build(members_by_column(Counting), CASCADE, X=points(2000, 1))
    sure, Counting.rows = points(2000, 2) + 20, 0
    checked = drift_after(ensemble, sure).cascade.rows
    assert 0 < checked < 200
    assert Counting.rows == len(sure) + 3 * checked


def test_a_member_that_refuses_rows_which_it_was_spared_leaves_drift_working():
    ensemble = ensembles.build(members_by_column(Counting), CASCADE, X=points(2000, 1))
    last = ensemble.describe()["combiner"]["learned"]["stages"][-1]["member"]
    drift = drift_after(ensemble, (points(2000, 2) + 20).assign(**{last: 1000}))
    assert (drift.rows, drift.cascade.rows, drift.cascade.disagreement) == (2000, 0, None)


@pytest.mark.needs("tables")
def test_on_the_digits_of_other_writers_the_bound_is_seen_to_lapse(workloads):
    folder = workloads / "pendigits"
    models = {file.stem: joblib.load(file) for file in sorted(folder.glob("*.joblib"))}
    fit, test = (pd.read_csv(folder / f"{part}.csv").drop(columns="class") for part in ("fit", "test"))
    ensemble, rows = ensembles.build(models, CASCADE, X=fit), test[:2000]
    found = drift_after(ensemble, rows).cascade
    assert found.disagreement == np.mean(ensemble.predict(rows) != full_vote(models, rows))
    assert (found.lapsed, drift_after(ensemble, fit).cascade.lapsed) == (True, False)


@pytest.mark.slow
def test_a_server_checks_in_the_background_and_names_new_categories_to_its_admin(pair):
    pair.predict("bounded", people(300, 9)[list(ROW)].assign(city="Christiania").to_dict("records"))
    url = "/v1/ensembles/bounded/drift"
    drift = wait_for(lambda: ((found := pair.admin.get(url).json())["cascade"] or {}).get("rows") and found)
    assert {"Christiania": 300} in [column["new_categories"] for column in drift["inputs"]]
    assert "Christiania" not in pair.http.get(url).text
    share = drift["cascade"]["disagreement"]
    wait_for(lambda: any(each.name == "votary_cascade_disagreement" for each in samples(pair)))
    assert total(samples(pair), "cascade_disagreement", ensemble="bounded") == share
