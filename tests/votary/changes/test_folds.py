"""Fold models and out-of-fold answers reach a server by every route."""

import numpy as np
import pytest
from sklearn.naive_bayes import GaussianNB

import ensembles
import votary
from ensembles.errors import VotaryError
from tests.ensembles.builds.folded import crossed, fold_column
from tests.ensembles.samples import prepared, table
from tests.servers import TOKEN, Server
from tests.votary.changes.helpers import ok

pytestmark = pytest.mark.slow

NEW = table(20, 9)[0]
REFIT = "{path: linear-all.joblib, oof: linear.parquet}"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("models")) as server:
        yield server


@pytest.fixture
def client(served):
    with votary.Client(served.url, token=TOKEN) as client:
        yield client


def check(client, name, *members):
    wanted = np.mean(members, axis=0)[:, 1]
    np.testing.assert_allclose(client.predict(name, NEW).probability_yes, wanted, atol=1e-6)


def test_swaps_between_folds_and_a_file(served, client, new_name, tmp_path):
    cv = crossed(tmp_path)
    whole, forest = cv.refit("linear").predict_proba(NEW), cv.mean("forest", NEW)
    client.apply(new_name, cv.definition(linear=REFIT, forest=None))
    check(client, new_name, whole, forest)
    roles = [file.role for file in client.versions(new_name).versions[0].files]
    assert sorted(roles) == ["data", *["member forest"] * 3, "member linear", "oof of member linear"]

    swapped = client.swap(new_name, "linear", keys={"folds": tmp_path / "linear?.joblib"})
    assert swapped.comparison.rows == 240
    check(client, new_name, cv.mean("linear", NEW), forest)

    with pytest.raises(VotaryError, match="neither `folds` nor `oof`"):
        client.swap(new_name, "linear", tmp_path / "linear-all.joblib")
    client.swap(
        new_name, "linear", tmp_path / "linear-all.joblib", keys={"oof": cv.frame_of(cv.oof("linear"))}
    )
    check(client, new_name, whole, forest)

    cv.fit("bayes", prepared(GaussianNB()))
    files = [("folds", (tmp_path / f"bayes{k}.joblib").read_bytes()) for k in range(3)]
    ok(served.admin.put(f"/v1/ensembles/{new_name}/members/forest?allow=worse", files=files))
    check(client, new_name, whole, cv.mean("bayes", NEW))


def test_a_bundles_member_takes_new_data_with_a_new_oof(client, new_name, tmp_path):
    cv = crossed(tmp_path, names=["linear"])
    whole = cv.refit("linear").predict_proba(NEW)
    client.apply(new_name, ensembles.load(cv.definition(linear=REFIT)))
    data = cv.x.assign(y=cv.y, part=cv.folds)[::-1]
    with pytest.raises(VotaryError, match="`oof` of the `data` that is replaced"):
        client.swap(new_name, "linear", data=data, fold="part")
    client.swap(new_name, "linear", data=data, fold="part", keys={"oof": cv.frame_of(cv.oof("linear"))[::-1]})
    client.pull(new_name, tmp_path / "pulled.votary")
    pulled = ensembles.load(tmp_path / "pulled.votary")
    np.testing.assert_allclose(pulled.predict_proba(NEW), whole)
    np.testing.assert_allclose(pulled.built.fit_data.panel.values[0], cv.oof("linear")[::-1])


def test_the_command_swaps_folds(served, client, new_name, tmp_path):
    cv = crossed(tmp_path)
    client.apply(new_name, cv.definition(linear=None))
    done = served.votary(
        "swap", new_name, "linear", "--folds", str(tmp_path / "forest?.joblib"), "--allow", "worse"
    )
    assert done.returncode == 0, done.stderr
    check(client, new_name, cv.mean("forest", NEW))


def test_the_models_folder_follows_a_pattern(empty):
    cv = crossed(empty.path, names=["linear"])
    cv.definition(data="").rename(empty.file(".yaml"))
    for count in (3, 4):
        cv.fit("linear", cv.models["linear"][0], fold_column(240, count))
        empty.sync()
        live = empty.parts.registry.get(empty.name).live.ensemble
        np.testing.assert_allclose(live.predict_proba(NEW), cv.mean("linear", NEW))
    (empty.path / "linear3.joblib").unlink()
    assert empty.sync() == 1
    assert len(empty.parts.registry.get(empty.name).live.ensemble.members[0].models) == 3
