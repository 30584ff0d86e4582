"""Canaries through a real server."""

import json

import joblib
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import ensembles
import votary
from tests.servers import ROW, TOKEN, fitted, people, wait_for
from tests.votary.changes.helpers import model, problems, refusal, rollback, swap, upload, write_folder
from tests.votary.experiments.automatic.conftest import CALLER, Site, contrary, done, twin
from tests.votary.experiments.conftest import Lab, succeeded

pytestmark = pytest.mark.slow

STEP = ("step", "new", "observations")


def canary(site, what, **params):
    return swap(site.server, site.name, "a", what, canary="accuracy", **params)


def with_data(server):
    table = people(2000, seed=100)[[*ROW, "churn"]].to_csv(index=False).encode()
    return Site(server, data={"path": upload(server, table), "target": "churn"})


def test_an_equal_version_gets_more_traffic_with_trusted_labels_only_and_is_promoted(keyed):
    site = with_data(keyed)
    outcome = succeeded(canary(site, twin(), margin=0.08, note="weekly"))
    started = outcome["canary"]
    assert (outcome["version"], started["name"], started["deadline"]) == (1, "canary-2", 7 * 86_400)
    assert "labels a day" in started["estimate"]["summary"]

    answers, items = site.serve(6000)
    assert 20 < sum(answer["arm"] == "new" for answer in answers) < 120
    site.label(items, headers=CALLER)
    wait_for(lambda: "its labels are not trusted" in keyed.log)
    report = site.report(6000)
    assert "6,000 rows have only an untrusted label" in report["summary"]
    assert (report["actions"], report["labelled"]) == ([], 0)
    assert site.metric("votary_experiment_share", arm="new") == 0.01
    assert site.metric("votary_experiment_verdict", arm="new", verdict="undecided") == 1

    # The arm's rows are labelled alike whatever the salt, so that chance cannot hold the step back.
    site.label(right(answers, items))
    site.until(lambda found: found["actions"])
    wait_for(lambda: site.metric("votary_experiment_share", arm="new") != 0.01)

    def goes_on():
        answers, items = site.serve(3000)
        if "arm" in answers[0]:
            site.label(right(answers, items))
            site.report()
        return site.newest()["status"] != "running"

    wait_for(goes_on)
    *steps, last = done(ended := site.ended())
    assert (set(steps), last) == ({STEP}, ("promote", "new", "no_worse"))
    assert [each["shares"]["new"] for each in ended["actions"][:-1]] == [0.05, 0.25, 0.5][: len(steps)]
    history = site.history()
    assert [entry["route"] for entry in history] == ["apply", "canary", *["auto"] * len(steps), "promote"]
    assert (history[1]["note"], history[-1]["note"]) == ("weekly", site.report()["summary"])
    assert keyed.predict(site.name)["version"] == 2
    wait_for(lambda: site.metric("votary_experiment_actions_total", action="promote") == 1)

    succeeded(rollback(keyed, site.name))
    report = site.report()
    assert report["status"] == site.newest()["status"] == "rolled_back"
    assert "version 1 is live: start a new" in report["summary"]
    assert f"votary experiment promote {site.name} canary-2 new" in report["summary"]
    succeeded(keyed.admin.post(f"{site.base}/experiments/canary-2/promote", json={"arm": "new"}))
    assert site.report()["status"] == "promoted"


def right(answers, items):
    """Labels by which every arm is wrong on exactly each seventh of its rows."""
    seen, other = {"control": 0, "new": 0}, {"yes": "no", "no": "yes"}
    for answer, item in zip(answers, items, strict=True):
        seen[answer["arm"]] += 1
        item["label"] = answer["prediction"] if seen[answer["arm"]] % 7 else other[answer["prediction"]]
    return items


def test_a_worse_version_is_stopped_and_the_command_tells_it(keyed, tmp_path):
    site = Site(keyed)
    joblib.dump(contrary(), file := tmp_path / "a.joblib")
    ran = keyed.votary("swap", site.name, "a", file, "--canary", "accuracy", "--deadline", "2h")
    assert "canary-2 is running, and version 1 stays live" in ran.stdout, ran.stderr
    assert refusal(swap(keyed, site.name, "a", 3)) == (409, "experiment_running")
    site.label(site.serve(10_000)[1])
    ran = keyed.votary("experiment", "wait", site.name)
    assert (ran.returncode, ran.stdout.split(":")[0]) == (3, 'Stopped "new", so control stays live')
    assert done(site.ended()) == [("stop", "new", "worse")]
    assert site.history()[-1]["changes"] == [ran.stdout.strip()]
    assert "An experiment acted by itself" in keyed.log

    promote = f"{site.base}/experiments/canary-2/promote"
    assert refusal(keyed.admin.post(promote, json={"arm": "new"})) == (422, "worse")
    assert keyed.predict(site.name)["version"] == 1
    assert (
        keyed.votary("experiment", "promote", site.name, "canary-2", "new", "--allow=worse").returncode == 0
    )
    assert keyed.predict(site.name)["version"] == 2


def test_control_returns_at_the_deadline(keyed, tmp_path):
    site = Site(keyed)
    joblib.dump(twin(), tmp_path / "a.joblib")
    (file := tmp_path / f"{site.name}.yaml").write_text("members: {a: a.joblib}")
    ran = keyed.votary("apply", file, "--canary=brier", "--deadline=1s", "--wait", "--json")
    assert ran.returncode == 4, ran.stderr
    assert done(json.loads(ran.stdout)) == [("stop", "new", "deadline")]
    assert keyed.predict(site.name)["version"] == 1


def test_a_version_that_fails_on_requests_is_stopped_but_not_for_a_callers_fault(keyed):
    site, rows = Site(keyed, first=strict(["Lima", "Oslo", "Pune"])), [ROW | {"city": "Nowhere"}]
    succeeded(canary(site, strict(["Lima", "Oslo"])))

    def send(rows, times):
        replies = [keyed.admin.post(f"{site.base}/predict", json={"rows": rows}) for _ in range(times)]
        return {reply.status_code for reply in replies}

    wait_for(lambda: send(rows, 50) == {422} and site.report()["arms"]["new"]["errors"] >= 4)
    assert site.newest()["status"] == "running"
    # These requests call both arms, so it takes more failures than a share of 1% would.
    assert send([ROW] * 3000, 2) == {200}
    site.report(6000)
    wait_for(lambda: send([ROW | {"city": "Pune"}] * 1000, 1) and site.newest()["actions"])
    assert done(ended := site.ended()) == [("stop", "new", "failures")]
    assert int(ended["actions"][0]["summary"].split("failed on ")[1].split()[0]) > 5
    assert send([ROW | {"city": "Pune"}] * 1000, 1) == {200}


def strict(cities):
    """A model that refuses any other city."""
    rows = people().query("city in @cities")
    pipeline = fitted(LogisticRegression())
    pipeline[0].transformers[1][1].set_params(handle_unknown="error")
    return pipeline.fit(rows[list(ROW)], rows["churn"])


def test_a_rollback_or_a_stop_returns_to_control_and_old_canaries_are_deleted(keyed):
    site = Site(keyed)
    succeeded(swap(keyed, site.name, "a", 1))
    by_hand = Lab(keyed, site.name, "canary-1")
    by_hand.start(mode="canary", arms={"new": {"version": 1}})
    succeeded(by_hand.stop())
    succeeded(canary(site, 2))
    outcome = succeeded(rollback(keyed, site.name))
    assert (outcome["version"], outcome["changed"], site.newest()["status"]) == (2, False, "rolled_back")
    assert site.history()[-1]["changes"] == outcome["changes"]
    for number in (3, 4, 5):
        name = succeeded(canary(site, number))["canary"]["name"]
        succeeded(keyed.admin.post(f"{site.base}/experiments/{name}/stop"))
    assert [entry["route"] for entry in site.history()[3:]] == ["canary", "stop"] * 4
    listed = succeeded(keyed.admin.get(f"{site.base}/experiments"))["experiments"]
    assert [each["name"] for each in listed] == ["canary-6", "canary-5", "canary-4", "canary-1"]
    assert succeeded(rollback(keyed, site.name))["version"] == 1


def test_a_stopped_canary_does_not_come_back_from_the_models_folder(keyed):
    write_folder(keyed.folder, name="filed")
    wait_for(lambda: keyed.admin.get("/v1/ensembles/filed").status_code == 200)
    site = Site(keyed, "filed")
    succeeded(canary(site, 5))
    write_folder(keyed.folder, a=5, name="filed")
    wait_for(lambda: "is running" in problems(keyed).get("filed", ""))
    succeeded(keyed.admin.post(f"{site.base}/experiments/canary-2/stop"))
    wait_for(lambda: "superseded" in problems(keyed).get("filed", ""))
    assert keyed.predict("filed")["version"] == 1


def test_a_dry_run_the_guard_and_a_change_of_nothing_start_no_canary(keyed):
    site = with_data(keyed)
    planned = succeeded(canary(site, twin(), dry_run=True))["canary"]
    assert (planned["status"], planned["versions"]) == ("planned", {"control": 1, "new": 2})
    error = 1 - succeeded(keyed.admin.get(site.base))["scores"]["accuracy"]
    assert planned["margin"] == pytest.approx(error / 10)
    assert succeeded(canary(site, 0))["canary"] is None
    assert refusal(canary(site, contrary(), allow="weak_member")) == (422, "worse")
    wider = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(
        people().assign(plan="a")[["city", "plan"]], people()["churn"]
    )
    bare = Site(keyed)
    reply = canary(bare, wider, allow="new_column", dry_run=True)
    assert 'needs the column "plan"' in reply.json()["error"]
    assert len(site.history()) == len(bare.history()) == 1


def test_a_first_version_goes_live_and_a_bundle_brings_its_label_delay(keyed, tmp_path):
    rows, keys = people(500, seed=100), {"label_delay": "30d", "default_label": "no"}
    first, second = (
        ensembles.build({"a": each}, X=rows[list(ROW)], y=rows["churn"], **keys)
        for each in (model(0), twin())
    )
    with votary.Client(keyed.url, TOKEN) as client:
        outcome = client.apply("bundled", first, canary="accuracy")
        assert (outcome.version, outcome.canary) == (1, None)
        assert "needs no canary" in outcome.warnings[-1]
        hasty = client.apply("bundled", second, canary="accuracy", deadline="37d", dry_run=True).canary
        assert "give a deadline of over 120 days" in hasty.estimate.summary
        started = client.apply("bundled", second, canary={"cost": {"yes": 5, "no": 1}}).canary
        assert (started.label_delay, started.default_label) == (30 * 86_400, "no")
        assert (started.deadline, started.estimate.arms["new"].difference) == (127 * 86_400, 0)
        assert "Its deadline leaves 7 days" in started.estimate.summary
        assert client.wait("bundled", started.name, timeout=0).status == "running"


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"canary": "auc"}, "not a mean over rows"),
        ({"canary": "mae"}, "does not apply"),
        ({"canary": "cost"}, "Add `costs`"),
        ({"canary": "{cost"}, "JSON"),
        ({"canary": ""}, "is not a metric"),
        ({"canary": "accuracy", "margin": -1}, "margin"),
        ({"canary": "accuracy", "margin": "nan"}, "margin"),
        ({"canary": "accuracy", "deadline": "soon"}, "duration"),
        ({"canary": "accuracy", "deadline": "0s"}, "No label would count"),
        ({"margin": 0.01}, "Add --canary"),
        ({"canry": "accuracy"}, "canary"),
    ],
)
def test_a_mistaken_canary_changes_nothing(keyed, params, cause):
    reply = keyed.admin.put("/v1/ensembles/churn/combiner", json={"kind": "stack"}, params=params)
    assert reply.status_code in (400, 422)
    assert cause in reply.json()["error"]
    assert len(Site(keyed, "churn").history()) == 1


def test_only_a_change_that_builds_a_version_takes_a_canary(keyed):
    reply = keyed.admin.delete("/v1/ensembles/churn", params={"canary": "accuracy"})
    assert 'no option "canary"' in reply.json()["error"]
