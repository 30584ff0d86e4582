"""`adapt: true` through real servers."""

import io
import json
from contextlib import ExitStack

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import ensembles
from tests.servers import TOKEN, Server, wait_for
from tests.stores import place
from tests.votary.quality.feeds import NOISE, definition, label, learned, one, predict, problem, rows, send
from votary.client import Client, ReplyError

pytestmark = pytest.mark.slow

VOTE, STACK = {"kind": "vote", "adapt": True}, {"kind": "stack", "adapt": True}
ROW = dict.fromkeys(NOISE, 0.5)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    with Server(folder, record=1, api_keys="a-key-for-callers", mlflow_ensemble="protocols") as running:
        yield running


@pytest.fixture
def client(server):
    with Client(server.url, TOKEN) as connected:
        yield connected


def brier(answers, frame):
    return np.square(answers["probability_yes"] - (frame["label"] == "yes")).mean()


@pytest.mark.parametrize("combiner", [VOTE, STACK], ids=["vote", "stack"])
def test_a_broken_member_loses_its_weight_and_the_loss_halves(client, tmp_path, combiner):
    name = f"broken-{combiner['kind']}"
    client.apply(name, definition(tmp_path, combiner=combiner))
    later = rows(3000, 3, broken=True)
    fixed = predict(client, name, later.assign(id=later["id"] + "-fixed"))
    assert set(fixed["revision"]) == {0}
    assert fixed["weight_good"][0] > 0.5
    send(client, name, rows(600, 2, broken=True))
    entry = learned(client, name, 600)
    answers = predict(client, name, later)
    assert set(answers["revision"]) == {entry.revision}
    assert answers["weight_good"][0] < 0.1
    assert brier(answers, later) < 0.5 * brier(fixed, later)
    described = client.describe(name)
    assert described.revision == entry.revision
    assert not problem(client, name)
    assert {member: about["weight"] for member, about in described.members.items()} == entry.weights
    assert one(client, name).predictions[0].weights == pytest.approx(entry.weights)


def test_a_regression_adapts_on_its_members_scale(client, tmp_path):
    client.apply("price", definition(tmp_path, "price", combiner=VOTE, output="expm1"))
    frame = rows(601, 2, broken=True, target="price")
    frame.loc[0, "label"] = -5  # which expm1 never gives
    send(client, "price", frame)
    assert learned(client, "price", 600).weights["good"] < 0.15
    (answer,) = one(client, "price").predictions
    mean = sum(answer.weights[member] * vote for member, vote in answer.votes.items())
    assert answer.prediction == pytest.approx(np.expm1(mean))


def test_every_protocol_names_the_revision(server, client, tmp_path):
    client.apply("protocols", definition(tmp_path, combiner=VOTE))
    send(client, "protocols", rows(50, 2))
    revision, post = learned(client, "protocols", 50).revision, server.admin.post
    for path, body in {
        "/v1/ensembles/protocols/predict": {"rows": [ROW]},
        "/v1/ensembles/protocols/explain": {"rows": [ROW]},
        "/v1/models/protocols:predict": {"instances": [ROW]},
        "/invocations": {"dataframe_records": [ROW]},
    }.items():
        reply = post(path, json=body).json()
        assert (reply["version"], reply["revision"]) == (1, revision), path
    large = post("/v1/ensembles/protocols/predict", json={"rows": [ROW] * 5000}).json()
    assert large["revision"] == revision
    table = post("/v1/ensembles/protocols/predict", json={"rows": [ROW]}, headers={"Accept": "text/csv"})
    assert pd.read_csv(io.StringIO(table.text)).iloc[0, -2:].to_dict() == {"version": 1, "revision": revision}
    tensors = [{"name": name, "datatype": "FP64", "shape": [1], "data": [0.5]} for name in NOISE]
    reply = post(
        "/v2/models/protocols/infer", json={"inputs": tensors, "outputs": [{"name": "revision"}]}
    ).json()
    assert reply["parameters"]["revision"] == revision
    assert reply["outputs"][0]["data"] == [revision]

    client.apply("protocols", definition(tmp_path), allow=["worse"])
    assert "revision" not in post("/v1/ensembles/protocols/predict", json={"rows": [ROW]}).json()
    with pytest.raises(ReplyError, match="has no revisions"):
        client.revisions("protocols")
    shown = server.votary("revisions", "protocols", "--version", 1)
    assert f"version 1 is at revision {revision}" in shown.stdout
    assert "weight of good" in shown.stdout


@pytest.mark.parametrize("combiner", [VOTE, STACK], ids=["vote", "stack"])
def test_a_past_decision_is_explained_by_the_revision_that_made_it(client, tmp_path, combiner):
    name, answers = f"past-{combiner['kind']}", {}
    client.apply(name, definition(tmp_path, combiner=combiner))
    for step in range(3):
        answers[step] = client.explain(name, [ROW], id=f"order-{step}")
        send(client, name, rows(100, 2 + step, broken=True))
        learned(client, name, 100 * (step + 1))
    assert len({answer.predictions[0].weights["good"] for answer in answers.values()}) == 3
    for step, answer in answers.items():
        (decision,) = client.past_decision(name, f"order-{step}").predictions
        assert decision.revision == answer.revision
        assert (decision.probabilities, decision.members) == (
            answer.predictions[0].probabilities,
            answer.predictions[0].members,
        )


def test_a_label_counts_once_and_a_correction_replaces_it(client, tmp_path):
    first, second = rows(200, 2, broken=True), rows(30, 3)
    for name in ("once", "often"):
        client.apply(name, definition(tmp_path, combiner=VOTE))
        predict(client, name, first)
    label(client, "once", first)
    label(client, "often", first.assign(label=first["label"].sample(frac=1, random_state=0).to_numpy()))
    learned(client, "often", 200)
    for _ in range(3):
        label(client, "often", pd.concat([first, first[:50]]))
    for name in ("once", "often"):
        send(client, name, second)
    assert learned(client, "often", 230).weights == pytest.approx(learned(client, "once", 230).weights)


def test_a_new_version_and_a_rollback_start_afresh(client, tmp_path):
    client.apply("afresh", definition(tmp_path, combiner=VOTE))
    built = one(client, "afresh").predictions[0].weights
    send(client, "afresh", rows(300, 2, broken=True))
    first = learned(client, "afresh", 300)

    client.pull("afresh", tmp_path / "it.votary")
    assert ensembles.load(tmp_path / "it.votary").explain([ROW])[0]["weights"] == built
    client.apply("bundled", tmp_path / "it.votary")
    send(client, "bundled", rows(300, 2, broken=True))
    assert learned(client, "bundled", 300).weights == pytest.approx(first.weights)

    client.apply("afresh", definition(tmp_path, combiner=VOTE, threshold={"yes": 0.4}))
    reply = one(client, "afresh")
    assert (reply.version, reply.revision, reply.predictions[0].weights) == (2, 0, built)
    assert one(client, "afresh", version=1).predictions[0].weights == pytest.approx(first.weights)
    send(client, "afresh", rows(40, 3))
    learned(client, "afresh", 40)

    client.rollback("afresh")
    reply = one(client, "afresh")
    assert (reply.version, reply.revision, reply.predictions[0].weights) == (1, 0, built)
    send(client, "afresh", rows(30, 4))
    assert (
        learned(client, "afresh", 30).revision > first.revision
    )  # No number stands for two sets of weights.


@pytest.mark.parametrize("combiner", [VOTE, STACK], ids=["vote", "stack"])
def test_labels_for_one_class_alone_pause_it_until_the_others_come(client, tmp_path, combiner):
    name, frame = f"biased-{combiner['kind']}", rows(900, 2)
    client.apply(name, definition(tmp_path, combiner=combiner))
    predict(client, name, frame)
    label(client, name, frame[frame["label"] == "yes"])
    assert 'The latest labels are all "yes"' in wait_for(lambda: problem(client, name))
    label(client, name, frame[frame["label"] == "no"][::10])
    wait_for(lambda: "The labelled rows are unlike the rest" in problem(client, name))
    assert one(client, name).revision == 0
    label(client, name, frame)
    learned(client, name, 900)
    wait_for(lambda: not problem(client, name))


@pytest.mark.parametrize("target", ["label", "number"])
def test_a_request_that_is_sorted_teaches_what_a_mixed_one_would(client, tmp_path, target):
    name, later = f"sorted-{target}", rows(1000, 3, target=target).drop(columns=["id", "label"])
    client.apply(name, definition(tmp_path, target, combiner=STACK))
    column = "probability_yes" if target == "label" else "prediction"
    fixed = client.predict(name, later)[column]
    # So many rows are scored in several slices.
    send(client, name, rows(40_000, 2, target=target).sort_values("label"))
    learned(client, name, 1000)
    assert abs((client.predict(name, later)[column] - fixed).mean()) < 0.03
    assert not problem(client, name)


def test_a_night_of_one_class_neither_pauses_it_nor_wrecks_the_morning(client, tmp_path):
    client.apply("night", definition(tmp_path, combiner=STACK))
    morning = rows(1000, 5)
    fixed = client.predict("night", morning[list(NOISE)])
    send(client, "night", rows(300, 2))
    day = learned(client, "night", 300)
    send(client, "night", rows(2000, 3).query("label == 'no'"))
    send(client, "night", rows(3, 4).assign(label="yes", good=2, fair=2, poor=2))
    wait_for(lambda: one(client, "night").revision > day.revision)
    assert client.revisions("night").revisions[0].labels < 400
    assert brier(client.predict("night", morning[list(NOISE)]), morning) < 1.1 * brier(fixed, morning)
    assert not problem(client, "night")


def test_with_a_default_label_one_class_of_labels_is_enough(client, tmp_path):
    client.apply("chargebacks", definition(tmp_path, combiner=VOTE, label_delay="1s", default_label="no"))
    predict(client, "chargebacks", frame := rows(600, 2, broken=True))
    label(client, "chargebacks", frame[frame["label"] == "yes"])
    wait_for(lambda: one(client, "chargebacks").predictions[0].weights["good"] < 0.1)


def test_untrusted_labels_move_nothing(server, client, tmp_path):
    client.apply("untrusted", definition(tmp_path, combiner=VOTE))
    with Client(server.url, "a-key-for-callers") as caller:
        send(caller, "untrusted", rows(300, 2, broken=True))
        assert "Only untrusted labels arrive" in wait_for(lambda: problem(client, "untrusted"))
        assert "untrusted labels" not in problem(caller, "untrusted")
    assert one(client, "untrusted").revision == 0
    send(client, "untrusted", rows(100, 3))
    assert learned(client, "untrusted", 100).weights["good"] > 0.5
    wait_for(lambda: not problem(client, "untrusted"))


def test_labels_without_any_recorded_prediction_are_a_problem(client, tmp_path):
    client.apply("nameless", definition(tmp_path, combiner=VOTE))
    client.feedback("nameless", [{"id": one(client, "nameless").id, "label": "yes"}])
    assert "Give requests an `id`" in wait_for(lambda: problem(client, "nameless"))


@pytest.mark.parametrize("mode", ["shadow", "split"])
def test_an_arm_adapts_beats_fixed_weights_and_keeps_its_state_when_promoted(client, tmp_path, mode):
    client.apply(mode, definition(tmp_path, combiner={"weights": {"good": 4, "fair": 1, "poor": 0}}))
    client.start_experiment(mode, "e", {"adaptive": {"combiner": VOTE}}, mode=mode, metric="brier")
    send(client, mode, rows(600, 2, broken=True))
    assert learned(client, mode, 600, version=2).weights["good"] < 0.1
    answers = send(client, mode, rows(3000, 3, broken=True))
    if mode == "split":
        assert answers.groupby("arm")["revision"].count().to_dict()["control"] == 0
        assert (answers["revision"][answers["arm"] == "adaptive"] > 0).all()
        for row in client.predict(mode, [ROW | {"u": u} for u in range(30)], unit_column="u").predictions:
            assert (row.revision is None) == (row.arm == "control")
    wait_for(lambda: client.report(mode, "e").winner == "adaptive")
    entry = learned(client, mode, 3600, version=2)
    client.promote(mode, "e", "adaptive")
    assert (one(client, mode).version, one(client, mode).revision) == (2, entry.revision)
    send(client, mode, rows(100, 4, broken=True))
    learned(client, mode, 3700)


def test_a_canary_learns_from_all_the_traffic(client, tmp_path):
    client.apply("canary", definition(tmp_path, combiner={"weights": "greedy"}))
    client.start_experiment("canary", "e", {"adaptive": {"combiner": STACK}}, mode="canary", metric="brier")
    answers = send(client, "canary", rows(400, 2, broken=True))
    assert (answers["arm"] == "adaptive").mean() < 0.1
    assert learned(client, "canary", 400, version=2).weights["good"] < 0.2


def test_an_arm_whose_only_labels_are_a_queues_says_so(client, tmp_path):
    client.apply("queued", definition(tmp_path))
    client.start_experiment(
        "queued", "e", {"adaptive": {"combiner": VOTE}}, labels="queue", metric="accuracy"
    )
    predict(client, "queued", frame := rows(600, 2, broken=True))
    asked = wait_for(lambda: client.label_queue("queued", "e").queue)
    label(client, "queued", frame[frame["id"].isin([each.id for each in asked])])
    assert "a queue asks for are a biased sample" in wait_for(lambda: problem(client, "queued"))
    assert client.revisions("queued", version=2).revision == 0


def test_a_shadow_arm_that_cannot_learn_says_so(client, tmp_path):
    client.apply("blind", definition(tmp_path))
    joblib.dump(
        LogisticRegression(C=0.1).fit(rows(300, 9)[["poor"]], rows(300, 9)["label"]), tmp_path / "new.joblib"
    )
    arm = {"combiner": VOTE, "members": {"poor": str(tmp_path / "new.joblib")}}
    client.start_experiment("blind", "e", {"adaptive": arm}, metric="brier")
    said = wait_for(lambda: problem(client, "blind"))
    assert 'arm "adaptive" (version 2) is not adapting' in said
    assert "`mode: split`" in said


@pytest.mark.parametrize(
    "backend", ["sqlite", pytest.param("postgres", marks=pytest.mark.needs("postgres", "s3"))]
)
def test_replicas_follow_one_state_which_a_restart_keeps(tmp_path, backend):
    for folder in ("one", "two"):
        (tmp_path / folder).mkdir()
    with place(backend) as where:
        shared = where or {"state": tmp_path / "state"}
        with ExitStack() as stack:
            servers = [stack.enter_context(Server(tmp_path / each, **shared)) for each in ("one", "two")]
            clients = [stack.enter_context(Client(each.url, TOKEN)) for each in servers]
            clients[0].apply("it", definition(tmp_path, combiner=STACK))
            for step in range(2):
                predict(clients[step], "it", frame := rows(200, 2 + step, broken=True))
                label(clients[1 - step], "it", frame)
                entries = [learned(each, "it", 200 * (step + 1)) for each in clients]
            answers = [one(each, "it").predictions for each in clients]
            history = [each.labels for each in clients[0].revisions("it").revisions]
        assert entries[0] == entries[1]
        assert answers[0] == answers[1]
        assert len(set(history)) == len(history)
        with Server(tmp_path / "one", **shared) as again, Client(again.url, TOKEN) as client:
            reply = one(client, "it")
            assert (reply.revision, reply.predictions) == (entries[0].revision, answers[0])
            send(client, "it", rows(20, 5))
            assert learned(client, "it", 420).revision == entries[0].revision + 1


def test_without_outcomes_it_says_that_it_cannot_adapt(tmp_path):
    (tmp_path / "it.yaml").write_text(json.dumps(definition(tmp_path, combiner=VOTE)))
    with Server(tmp_path, outcome_days=0) as server, Client(server.url, TOKEN) as client:
        assert "VOTARY_OUTCOME_DAYS is 0" in wait_for(lambda: problem(client, "it"))
        with pytest.raises(ReplyError, match="VOTARY_OUTCOME_DAYS is 0"):
            client.compare("it")
