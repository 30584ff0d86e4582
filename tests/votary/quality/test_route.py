"""Outcomes and quality through real servers."""

import json
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

import votary
from tests.servers import ROW, TOKEN, Server, example_members, people, wait_for, write_models
from tests.stores import BACKENDS, place
from tests.votary.monitoring.conftest import samples, total
from tests.votary.quality.oracle import assert_scores
from tests.votary.records.outcomes.shop import build, built

pytestmark = pytest.mark.slow

ROWS = people(600, seed=1).reset_index(names="key")
LEANING = {"kind": "vote", "weights": {"linear": 4, "boost": 2, "forest": 1}}


def with_segments(folder, names=("churn", "spend")):
    with (write_models(folder, names) / "churn.yaml").open("a") as definition:
        definition.write("segments: [city]\n")
    return folder


def predict(client, rows, name="churn"):
    client.predict(name, rows[["key", *ROW]], id_column="key")


def label(client, rows, name="churn"):
    return client.feedback(name, rows, id_column="key", label_column=name)


@pytest.mark.parametrize("backend", BACKENDS)
def test_two_replicas_give_scikit_learns_scores_across_a_swap_and_a_restart(tmp_path, backend):
    folder, members = with_segments(tmp_path, ["churn"]), example_members()["churn"]
    (empty := tmp_path / "empty").mkdir()
    with place(backend) as where:
        where = where or {"database": f"sqlite:///{tmp_path}/shared.db", "files": tmp_path / "files"}
        with Server(folder, keep_versions=1, **where) as first, votary.Client(first.url, TOKEN) as one:
            with Server(empty, **where) as second, votary.Client(second.url, TOKEN) as other:
                predict(one, ROWS[:150])
                predict(other, ROWS[150:300])
                label(one, ROWS[150:300])  # These may overtake their predictions.
                one.set_combiner("churn", {"voting": "hard"})
                one.set_combiner("churn", LEANING)
                assert first.admin.get("/v1/ensembles/churn/versions/1/bundle").status_code == 404
                predict(other, ROWS[300:])
            assert label(one, pd.concat([ROWS[:150], ROWS[300:]])).matched == 450
            with Server(empty, **where) as second, votary.Client(second.url, TOKEN) as other:
                quality = other.quality("churn", since="30d", every="1h", by="city")
            assert quality == one.quality("churn", every="1h")
    assert_scores(quality.versions[0], built(), ROWS[:300], "churn")
    assert_scores(quality.versions[1], build(combiner=LEANING), ROWS[300:], "churn")
    assert quality.versions[0].on_data["accuracy"] > 0.7
    for name, model in members.items():
        assert_scores(quality.members[name], model, ROWS, "churn")
        for segment in quality.segments:
            assert_scores(segment.members[name], model, ROWS[ROWS.city == segment.value], "churn")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(with_segments(tmp_path_factory.mktemp("models")), "--record", 1, api_keys="caller") as server:
        server.http.headers["Authorization"] = "Bearer caller"
        yield server


@pytest.fixture
def client(server):
    """Each test starts without outcomes."""
    with votary.Client(server.url, TOKEN) as client:
        yield client
        client.quality("churn")  # This waits until all are stored.
    with closing(sqlite3.connect(server.folder / ".votary/votary.db")) as db, db:
        db.execute("DELETE FROM log_chunks")


def test_only_rows_with_a_callers_id_are_recorded_by_any_protocol(server, client):
    made_up = server.predict()["id"]
    assert "No row is on record" in client.quality("churn").warnings[0]
    server.predict(rows=[ROW] * 2, id="body")
    server.predict(params={"id": "query", "version": 1})
    client.explain("churn", [ROW], id="explained")
    tensors = [
        {"name": name, "datatype": "BYTES" if name == "city" else "FP64", "shape": [1], "data": [cell]}
        for name, cell in ROW.items()
    ]
    client.infer("churn", tensors, id="tensors")
    items = [{"id": each, "label": "yes"} for each in ("body", "query", "explained", "tensors", made_up)]
    receipt = client.feedback("churn", [*items, {"id": "body", "row": 1, "label": "no"}])
    assert (receipt.matched, [(each.code, each.items) for each in receipt.unmatched]) == (
        5,
        [("unknown_id", 1)],
    )
    assert client.quality("churn").labelled_by_class == {"no": 1, "yes": 4}
    assert [each.label for each in client.past_decision("churn", "body").predictions] == ["yes", "no"]
    assert client.past_decision("churn", made_up).predictions[0].label == "yes"


def test_a_streamed_reply_keeps_its_members_outputs(client):
    rows = people(30_000, seed=2).reset_index(names="key")
    predict(client, rows)
    label(client, rows)
    wait_for(lambda: client.quality("churn").labelled == len(rows))
    assert_scores(
        client.quality("churn").members["boost"], example_members()["churn"]["boost"], rows, "churn"
    )


def test_a_past_decision_shows_the_label_that_came_after_it(server, client):
    caller = votary.Client(server.url, "caller")
    for sender, amount in ((client, 10.5), (caller, 20), (None, None)):
        server.predict("spend", id="again")
        if sender:
            client.quality("spend")  # The label then surely comes after the prediction is stored.
            sender.feedback("spend", [{"id": "again", "label": amount}])
    client.quality("spend")
    found = client.past_decision("spend", "again").predictions
    assert [(each.label, each.label_trusted) for each in found] == [(10.5, True), (20, False), (None, None)]
    with caller, pytest.raises(votary.ReplyError, match="admin token"):
        caller.quality("spend")


def test_a_past_decision_keeps_its_label_when_the_task_changes(server, client):
    for name, sent in (("churn", "yes"), ("spend", 10.5)):
        client.apply("turned", server.folder / f"{name}.yaml", allow=["new_classes", "new_column"])
        client.predict("turned", [ROW], id=name)
        client.feedback("turned", [{"id": name, "label": sent}])
    assert client.past_decision("turned", "churn").predictions[0].label == "yes"
    client.rollback("turned")
    assert client.past_decision("turned", "spend").predictions[0].label == 10.5


def test_the_command_says_why_a_cascades_later_member_scores_low(server, client):
    stages = [{"member": "linear", "threshold": 0.8}, {"member": "boost"}]
    client.set_combiner("churn", {"kind": "cascade", "stages": stages}, allow=["worse"])
    predict(client, ROWS)
    client.rollback("churn")
    label(client, ROWS)
    assert "the rows that they ran for" in server.votary("quality", "churn").stdout
    assert "a longer `since`" in client.quality("churn", since="0s").warnings[0]


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ({"since": "a month"}, "not a duration"),
        ({"every": "0s"}, "every"),
        ({"by": "age"}, 'Use one of "city"'),
        ({"period": "1d"}, "period"),
    ],
)
def test_a_bad_query_is_refused_with_its_cause(server, query, words):
    reply = server.admin.get("/v1/ensembles/churn/quality", params=query)
    assert (reply.status_code, words in reply.json()["error"]) == (422, True), reply.text


def test_the_commands_say_what_matched_and_how_the_ensemble_does(server, client, tmp_path):
    predict(client, ROWS[:500])
    ROWS.assign(churn=ROWS.churn.where(ROWS.key > 2)).to_csv(file := tmp_path / "labels.csv")
    sent = server.votary("feedback", "churn", file, "--id-column", "key", "--label-column", "churn")
    assert sent.returncode == 0, sent.stderr
    for words in ("497 of them matched", "100 did not. No outcome has", "3 rows have no label yet"):
        assert words in sent.stdout
    shown, quality = server.votary("quality", "churn", "--since", "1d").stdout, client.quality("churn")
    assert shown.startswith("497 of 500 rows are labelled (99%).")
    for scored in (quality, quality.members["forest"], quality.segments[0]):
        assert f"{scored.scores['auc']:.4g}" in shown
    assert json.loads(server.votary("quality", "churn", "--json").stdout) == quality.model_dump(mode="json")


def test_the_gauges_follow_the_latest_labels_and_show_a_fall(server, client):
    def gauge(name, **labels):
        return total(samples(server), name, ensemble="churn", **labels)

    predict(client, ROWS)
    label(client, ROWS)
    wait_for(lambda: gauge("quality_labelled") == len(ROWS))
    quality = client.quality("churn")
    assert gauge("quality", metric="auc") == quality.scores["auc"]
    assert gauge("member_quality", member="boost") == quality.members["boost"].scores["accuracy"]
    assert (gauge("quality_labelled_share"), gauge("quality_fallen")) == (1, 0)
    label(client, ROWS.assign(churn=ROWS.churn.to_numpy()[::-1]))
    wait_for(lambda: gauge("quality_fallen", metric="accuracy"))
