import json
from unittest.mock import ANY

import numpy as np
import pytest
from sklearn import metrics

from tests.servers import ROW, example_members, people
from tests.votary.experiments.conftest import LINEAR, Lab, succeeded, traffic
from votary.experiments.bodies import Arm
from votary.experiments.starting import _edit

ARMS = {"b": LINEAR, "stacked": {"combiner": {"kind": "stack"}}}


def test_in_shadow_mode_callers_get_control_and_every_arm_and_member_is_scored(lab):
    rows, feedback = traffic(400, seed=11)
    before = lab.predict(rows, id_column="key")
    versions = lab.start(arms=ARMS)["versions"]
    assert lab.predict(rows, id_column="key", unit_column="user") == before
    receipt = {"accepted": 400, "rejected": 0, "refused": [], "trusted": True, "blank": 0}
    # What has `matched` depends on how soon the outcomes are stored.
    assert succeeded(lab.send(feedback)) == receipt | {"matched": ANY, "unmatched": ANY}

    report, truth = lab.report(400), [item["label"] for item in feedback]
    answers = {
        arm: np.array([row["prediction"] for row in lab.predict(rows, params={"version": version})])
        for arm, version in versions.items()
    }
    for arm, given in answers.items():
        measured = report["arms"][arm]
        assert (measured["rows"], measured["labelled"], measured["errors"]) == (400, 400, 0)
        assert measured["score"] == pytest.approx(metrics.accuracy_score(truth, given))
        assert measured["positive_rate"] == pytest.approx(np.mean(given == "yes"))
        assert measured["latency_ms"] > 0
    assert report["arms"]["b"]["disagreement"] == pytest.approx(np.mean(answers["b"] != answers["control"]))
    frame, members = people(400, 11)[list(ROW)], example_members()["churn"]
    assert report["members"] == pytest.approx({name: m.score(frame, truth) for name, m in members.items()})
    assert lab.report()["rows"] == 400  # asking a version by its number is not traffic


def test_probabilities_are_scored_for_arms_and_members(lab):
    stages = [{"member": "linear", "threshold": 0.8}, {"member": "forest"}]
    versions = lab.start(metric="log_loss", arms={"b": {"combiner": {"kind": "cascade", "stages": stages}}})[
        "versions"
    ]
    rows, feedback = traffic(200, seed=12)
    for row in rows[:20]:
        lab.predict([row], id=row["key"])
    lab.predict(rows[20:], id_column="key")
    lab.send(feedback)

    report, truth, frame = lab.report(200), [item["label"] for item in feedback], people(200, 12)[list(ROW)]
    chances = [row["probabilities"]["yes"] for row in lab.predict(rows, params={"version": versions["b"]})]
    assert report["arms"]["b"]["score"] == pytest.approx(metrics.log_loss(truth, chances), rel=1e-5)
    losses = {
        name: metrics.log_loss(truth, m.predict_proba(frame))
        for name, m in example_members()["churn"].items()
    }
    assert report["members"] == pytest.approx(losses, rel=1e-5)


def test_a_regression_is_judged_by_its_errors(regression):
    regression.start(metric="mae", arms={"b": {"members": {"forest": None}}})
    rows, feedback = traffic(3000, seed=13, target="spend")
    regression.predict(rows, id_column="key")
    regression.send(feedback)
    report, linear = regression.report(3000), example_members()["spend"]["linear"]
    error = metrics.mean_absolute_error(people(3000, 13)["spend"], linear.predict(people(3000, 13)))
    assert report["arms"]["b"]["score"] == report["members"]["linear"] == pytest.approx(error)
    assert report["winner"] == "b"


def test_in_a_split_a_unit_keeps_its_arm_and_gets_that_arms_answer(lab):
    arms, shares = {"b": LINEAR, "idle": {"version": 1}}, {"control": 0.75, "b": 0.25, "idle": 0}
    started = lab.start(mode="split", metric="reward", arms=arms, shares=shares)
    assert started["warnings"] == ['The arm "idle" is the same as control.']
    rows, _ = traffic(1000, seed=14)
    served = lab.predict(rows, id_column="key", unit_column="user")
    pinned = {
        arm: lab.predict(rows, params={"version": number}) for arm, number in started["versions"].items()
    }
    for place, answer in enumerate(served):
        assert answer["version"] == started["versions"][answer["arm"]]
        assert answer["probabilities"] == pinned[answer["arm"]][place]["probabilities"]
    assert [lab.predict([ROW], unit=row["user"])[0]["arm"] for row in rows[:30]] == [
        a["arm"] for a in served[:30]
    ]

    lab.send([{"id": answer["id"], "reward": answer["arm"] == "b"} for answer in served])
    arms = lab.report(1030)["arms"]
    assert 170 < arms["b"]["labelled"] == sum(answer["arm"] == "b" for answer in served) < 330
    assert (arms["control"]["score"], arms["b"]["score"], arms["idle"]["rows"]) == (0, 1, 0)
    assert arms["b"]["verdict"] == "better"


def test_rows_without_a_unit_are_split_one_by_one(lab):
    lab.start(mode="split")
    first, again = ([row["arm"] for row in lab.predict([ROW] * 100, id="many")] for _ in range(2))
    assert first == again
    assert set(first) == {"control", "b"}
    report = lab.report(200)
    assert (report["rows"], report["without_unit"], report["repeated"]) == (100, 100, 100)


def test_rows_past_the_cap_are_counted_as_dropped(lab):
    lab.start(max_rows=25)
    for sent in (20, 40, 60):
        lab.predict([ROW] * 20)
        report = lab.report(sent)
    assert (report["rows"], report["dropped"]) == (25, 35)


def test_default_label_fills_rows_older_than_the_delay(lab):
    lab.start(label_delay="0s", default_label="NO", metric={"cost": {"yes": 5, "no": 1}})
    answer = lab.predict([ROW] * 3, id="delayed")[0]["prediction"]
    lab.send([{"id": "delayed", "row": 2, "label": "yes"}])
    report = lab.report(3)
    assert (report["labelled"], report["defaulted"], report["default_label"]) == (3, 2, "no")
    assert report["arms"]["control"]["score"] == pytest.approx((5 if answer == "no" else 2) / 3)


def test_an_experiment_holds_changes_back_until_an_arm_is_promoted(recording):
    lab, admin = Lab(recording, "changing"), recording.admin
    versions = lab.start()["versions"]
    for reply in (
        Lab(recording, "changing").ask(),
        admin.put(f"{lab.base}/combiner", json={"kind": "stack"}),
    ):
        assert (reply.status_code, reply.json()["code"]) == (409, "experiment_running")
    assert admin.delete(lab.path).status_code == 409
    assert admin.post(f"{lab.path}/promote", json={"arm": "bb"}).json()["code"] == "unknown_arm"
    succeeded(admin.post(f"{lab.path}/promote?dry_run=true", json={"arm": "b"}))
    assert lab.report()["status"] == "running"

    assert succeeded(admin.post(f"{lab.path}/promote", json={"arm": "b"}))["version"] == versions["b"]
    assert recording.predict("changing")["version"] == versions["b"]
    assert (lab.report()["status"], lab.report()["promoted"]) == ("promoted", "b")
    assert lab.ask().json()["code"] == "experiment_exists"
    assert succeeded(admin.post(f"{lab.base}/rollback"))["version"] == versions["control"]


def test_a_stopped_experiment_takes_late_labels_and_can_be_promoted_and_deleted(recording):
    lab, admin = Lab(recording, "changing"), recording.admin
    lab.start()
    lab.predict([ROW], id="before the stop")
    assert succeeded(lab.stop())["changed"] is False
    lab.predict([ROW], id="after the stop")
    lab.send([{"id": "before the stop", "label": "no"}])
    report = lab.report(1)
    assert (report["status"], report["rows"], report["labelled"]) == ("stopped", 1, 1)

    succeeded(admin.post(f"{lab.path}/promote", json={"arm": "b"}))
    assert lab.report()["promoted"] == "b"
    succeeded(admin.post(f"{lab.base}/rollback"))
    succeeded(admin.delete(lab.path))
    assert admin.get(lab.path).status_code == 404
    lab.start()
    assert lab.report()["rows"] == 0
    succeeded(admin.post(f"{lab.base}/rollback", json={"version": 1}))
    assert lab.report()["status"] == "rolled_back"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"metric": None}, "balanced_accuracy"),
        ({"metric": "f1"}, "balanced_accuracy"),
        ({"metric": ["accuracy"]}, "balanced_accuracy"),
        ({"metric": "auc"}, "not a mean over rows"),
        ({"metric": "mae"}, "predicts a class"),
        ({"metric": {"cost": {"yes": -5, "no": 1}}}, "`metric.cost.yes`"),
        ({"metric": "reward"}, "split"),
        ({"metric": {"cost": {"yes": 5}}}, "one number for each"),
        ({"metric": {"cost": {"yes": 5, "nope": 1}}}, '"nope" in `cost` is not a class'),
        ({"arms": {}}, "arms"),
        ({"arms": {"control": LINEAR}}, "another name"),
        ({"arms": {"b": {"version": 999}}}, "no version 999"),
        ({"arms": {"b": {"version": 1, **LINEAR}}}, "just one of"),
        ({"arms": {"b": {"combiner": {"kind": "stak"}}}}, 'In the arm "b"'),
        ({"arms": {"b": {"combinr": {"kind": "stack"}}}}, "combinr"),
        ({"arms": {"b": {"members": {"linear": "/etc/hostname"}}}}, 'In the arm "b"'),
        ({"arms": {"b": {"members": {"liner": None}}}}, 'Did you mean "linear"'),
        ({"shares": {"control": 0.5, "b": 0.5}}, "split"),
        ({"mode": "split", "shares": {"control": 90, "b": 10}}, "add up to 1"),
        ({"mode": "split", "shares": {"control": 0, "b": 1}}, "share above 0"),
        ({"label_delay": "3 months"}, "not a duration"),
        ({"default_label": "no"}, "label_delay"),
        ({"label_delay": "1d", "default_label": "maybe"}, "not a class"),
        ({"range": [0, 1]}, "bounds of its own"),
        ({"max_rows": 10**9}, "at most"),
        ({"name": "a/b"}, "a name has letters"),
        ({"arms": {"a/b": LINEAR}}, "a name has letters"),
        ({"margn": 1}, "Did you mean `margin`"),
    ],
)
def test_a_mistaken_start_is_refused_with_its_cause(lab, fields, cause):
    reply = lab.ask(**{"arms": {"b": {"version": 1}}} | fields)
    assert reply.status_code in (404, 422)
    assert cause in reply.json()["error"]
    assert lab.server.admin.get(lab.path).status_code == 404


@pytest.mark.parametrize("field", ["label_delay", "default_label", "metric", "name", "mode"])
def test_half_a_surrogate_pair_in_a_start_is_refused(lab, field):
    body = {"name": "odd", "metric": "accuracy", "arms": {"b": {"version": 1}}, "label_delay": "1d"}
    reply = lab.server.admin.post(f"{lab.base}/experiments", content=json.dumps(body | {field: "\ud800"}))
    assert reply.status_code == 422


def test_an_arm_with_its_own_combiner_may_remove_every_stage_of_a_cascade():
    stages = [{"member": "a", "threshold": 0.9}, {"member": "b"}]
    live = {
        "members": {name: {"path": name} for name in "abcd"},
        "combiner": {"kind": "cascade", "stages": stages},
    }
    arm = Arm(members=dict.fromkeys("abc"), combiner={"kind": "stack"})
    assert _edit(arm, ())(live) == {"members": {"d": {"path": "d"}}, "combiner": {"kind": "stack"}}


def test_only_feedback_is_open_without_the_admin_token(lab):
    http = lab.server.http
    replies = [
        http.post(f"{lab.base}/experiments", json={}),
        http.get(f"{lab.base}/experiments"),
        http.get(lab.path),
        http.post(f"{lab.path}/promote", json={"arm": "b"}),
        http.post(f"{lab.path}/stop"),
        http.delete(lab.path),
        http.get(f"{lab.base}/predictions/any"),
    ]
    assert {reply.status_code for reply in replies} == {401}
