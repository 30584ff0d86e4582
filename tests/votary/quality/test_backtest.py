"""Backtests through a real server. The library's tests check what is learned from which rows."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, mean_absolute_error

from tests.servers import TOKEN, Server, wait_for
from tests.votary.quality.feeds import definition, label, members, predict, rows, send
from votary.client import Client, ReplyError

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("models"), api_keys="a-key-for-callers") as running:
        yield running


@pytest.fixture
def client(server):
    with Client(server.url, TOKEN) as connected:
        yield connected


def stored(client, name, labels):
    wait_for(lambda: client.quality(name).labelled == labels)


def scores(ranked):
    return {each.name: each.score for each in ranked}


def test_it_ranks_combiners_on_the_rows_of_versions_with_todays_members(server, client, tmp_path):
    written = definition(tmp_path)
    client.apply("it", written | {"members": written["members"] | {"poor": written["members"]["fair"]}})
    send(client, "it", rows(70, 2))
    client.apply("it", written | {"combiner": {"voting": "hard"}}, allow=["worse", "new_column"])
    send(client, "it", rows(200, 3))
    client.apply("it", written, allow=["worse"])
    later = rows(800, 4, broken=True)
    answers = pd.concat(send(client, "it", later[start : start + 40]) for start in range(0, 800, 40))
    stored(client, "it", 1070)

    page = tmp_path / "page.html"
    shown = server.votary("compare", "it", "--live", "--since", "1h", "--json", "--html", page)
    report = json.loads(shown.stdout)
    assert (report["rows"], report["left_out"]) == (800, {"other_members": 70})
    assert "70 labelled rows are left out" in shown.stderr
    assert "adaptive stack" in page.read_text()
    found = {each["name"]: each for each in report["members"] + report["strategies"]}
    assert found["soft vote"]["current"]
    assert found["soft vote"]["score"] == pytest.approx(accuracy_score(later["label"], answers["prediction"]))
    for name, model in members().items():
        assert found[name]["score"] == pytest.approx(model.score(later[[name]], later["label"]))
    assert found["adaptive weights"]["score"] > found["soft vote"]["score"]
    assert "not recorded" in report["skipped"]["linear gate"]


def test_a_gate_is_scored_by_its_recorded_answers_in_the_targets_scale(server, client, tmp_path):
    client.apply("gate", definition(tmp_path, "price", combiner="gate", output="expm1"))
    answers = send(client, "gate", frame := rows(500, 2, target="price"))
    stored(client, "gate", 500)
    report = client.compare("gate", metric="mae")
    assert scores(report.strategies)["as defined"] == pytest.approx(
        mean_absolute_error(frame["label"][100:], answers["prediction"][100:])
    )
    mean = np.expm1(
        np.mean([model.predict(frame[[name]]) for name, model in members("number").items()], axis=0)
    )
    assert scores(report.strategies)["mean"] == pytest.approx(
        mean_absolute_error(frame["label"][100:], mean[100:])
    )


def test_under_a_cascade_it_says_which_rows_and_members_are_left_out(server, client, tmp_path):
    stages = [{"member": "fair", "threshold": 0.8}, {"member": "good", "threshold": 0.5}, {"member": "poor"}]
    client.apply("cascade", definition(tmp_path, combiner={"kind": "cascade", "stages": stages}))
    answers = send(client, "cascade", rows(600, 2))
    stored(client, "cascade", 600)
    shown = server.votary("compare", "cascade", "--live", "--metric", "{cost: {no: 1, yes: 5}}")
    assert (
        f"{answers['vote_good'].isna().sum()} labelled rows are left out: not every member ran"
        in shown.stderr
    )
    assert 'seldom or never ran, so they are left out: "poor"' in shown.stderr
    assert "learn only from earlier rows" in shown.stdout
    assert "Not tried: linear gate" in shown.stdout
    assert "Keep the combiner as it is. These are only the hard rows" in shown.stdout


def test_a_cascade_with_too_few_hard_rows_is_refused_with_the_fix(client, tmp_path):
    stages = [{"member": "good", "threshold": 0.52}, {"member": "fair"}]
    client.apply("sure", definition(tmp_path, combiner={"kind": "cascade", "stages": stages}))
    send(client, "sure", rows(300, 2))
    stored(client, "sure", 300)
    with pytest.raises(ReplyError, match="Serve a vote of all the members"):
        client.compare("sure")


def test_a_cascades_hard_rows_stay_out_where_a_vote_has_answered_others(client, tmp_path):
    stages = [{"member": "poor", "threshold": 0.9}, {"member": "fair", "threshold": 0.9}, {"member": "good"}]
    client.apply("mixed", definition(tmp_path))
    send(client, "mixed", rows(100, 2))
    client.apply(
        "mixed", definition(tmp_path, combiner={"kind": "cascade", "stages": stages}), allow=["worse"]
    )
    send(client, "mixed", rows(300, 3))
    stored(client, "mixed", 400)
    report = client.compare("mixed")
    assert (report.rows, report.left_out) == (80, {"skipped_members": 300})
    assert "hard rows" not in report.recommendation.why


def test_the_live_weights_are_replayed_without_a_member_that_never_ran(client, tmp_path):
    client.apply("idle", definition(tmp_path, combiner={"weights": {"good": 1, "fair": 1, "poor": 0}}))
    send(client, "idle", rows(50, 2))
    client.set_combiner("idle", {"weights": {"good": 3, "fair": 1, "poor": 0}})
    answers = send(client, "idle", later := rows(200, 3))
    stored(client, "idle", 250)
    found = scores(client.compare("idle").strategies)["as defined"]
    assert found == pytest.approx(accuracy_score(later["label"], answers["prediction"]))


def test_a_member_without_weight_that_ran_for_a_few_rows_costs_no_other_row(client, tmp_path):
    combiner = {"voting": "hard", "weights": {"good": 0, "fair": 1, "poor": 1}, "ties": {"member": "good"}}
    client.apply("tied", definition(tmp_path, combiner=combiner))
    answers = send(client, "tied", frame := rows(250, 2))
    assert 0 < answers["vote_good"].count() < 100
    stored(client, "tied", 250)
    report = client.compare("tied")
    assert (report.rows, report.left_out) == (200, {})
    assert scores(report.strategies)["as defined"] == pytest.approx(
        accuracy_score(frame["label"][50:], answers["prediction"][50:])
    )

    # A new version whose only row was a tie does not bring the member back.
    client.apply("tied", definition(tmp_path, combiner=combiner) | {"label_delay": "0.001s"})
    send(client, "tied", frame[answers["vote_good"].notna().to_numpy()][:1].assign(id="tie"))
    stored(client, "tied", 251)
    report = client.compare("tied")
    assert report.left_out == {}
    assert "It cannot be replayed" in json.dumps(report.model_dump())


def test_what_it_cannot_do_is_refused(server, client, tmp_path):
    client.apply("few", definition(tmp_path))
    with pytest.raises(ReplyError, match=r"needs 50 labelled rows .* has 0. Predict with ids"):
        client.compare("few")
    predict(client, "few", frame := rows(100, 2))
    label(client, "few", frame[:49])
    stored(client, "few", 49)
    with pytest.raises(ReplyError, match="has 49"):
        client.compare("few")
    label(client, "few", frame)
    assert client.quality("few", since=0).rows == 0
    with pytest.raises(ReplyError, match="has 0"):
        client.compare("few", since=0)
    with pytest.raises(ReplyError, match="brier") as caught:
        client.compare("few", metric="briar")
    assert caught.value.status == 422
    for params, status in ({"since": "soon"}, 422), ({"sinse": "1d"}, 422), ({"metric": "{cost"}, 400):
        assert server.admin.get("/v1/ensembles/few/compare", params=params).status_code == status
    caller = {"Authorization": "Bearer a-key-for-callers"}
    for route in ("compare", "revisions"):
        assert server.http.get(f"/v1/ensembles/few/{route}", headers=caller).status_code == 403
    assert "Add --live" in server.votary("compare", "few", "--since", "1d").stderr
