"""The label queue through a real server."""

import csv
import io
from datetime import UTC, datetime

import pytest

import votary
from tests.servers import ROW, TOKEN, Server, people, wait_for, write_models
from tests.stores import BACKENDS, place
from tests.votary.experiments.conftest import Lab, disputed_and_agreed, succeeded, traffic
from votary.cli.label_queue import as_csv
from votary.replies import QueuedRow

KEY = "an-ordinary-api-key"


def queue(lab, **params):
    return succeeded(lab.server.admin.get(f"{lab.path}/queue", params=params))


def test_the_queue_has_the_unlabelled_rows_that_the_arms_dispute_oldest_first(lab):
    versions = lab.start(labels="queue")["versions"]
    (disputed, _), (agreed, _) = disputed_and_agreed(lab, versions["b"])
    lab.predict([agreed | {"key": 1}, disputed | {"key": 2}, disputed | {"key": "007"}], id_column="key")
    lab.predict([agreed, disputed], id="order")
    lab.predict([disputed], id="007")  # An id that comes again is queued once.
    lab.report(6)
    found = queue(lab)
    assert [(each["id"], each["row"]) for each in found["queue"]] == [(2, 0), ("007", 0), ("order", 1)]
    assert {*found["queue"][0]} == {"id", "row", "at", "inputs"}
    assert [each["inputs"] for each in found["queue"]] == [disputed] * 3
    assert queue(lab, limit=1, offset=1) == {"queue": found["queue"][1:2], "queued": 3}

    succeeded(lab.send([{"id": "order", "row": 1, "label": "yes"}, {"id": 1, "label": "no"}]))
    report = lab.report()
    assert (report["labels"], report["queued"], report["arms"]["b"]["skipped"]) == ("queue", 2, 2)
    with votary.Client(lab.server.url, token=TOKEN) as client:
        assert [each.id for each in client.label_queue("churn", lab.name).queue] == [2, "007"]


def test_the_labels_of_rows_that_were_handed_out_stay_out_of_live_quality(lab):
    def counts():
        quality = succeeded(lab.server.admin.get(f"{lab.base}/quality"))
        return quality["labelled"], quality["queued"]

    (disputed, _), (agreed, _) = disputed_and_agreed(lab, lab.start(labels="queue")["versions"]["b"])
    labelled, queued = counts()
    lab.predict([disputed | {"key": "asked"}, agreed | {"key": "unasked"}], id_column="key")
    lab.report(2)
    wait_for(lambda: lab.send([{"id": "unasked", "label": "no"}]) and counts()[0] == labelled + 1)
    succeeded(lab.send([{"id": each["id"], "label": "no"} for each in queue(lab)["queue"]]))
    assert counts() == (labelled + 1, queued + 1)


def test_deleting_an_experiment_deletes_its_ids(lab):
    (disputed, _), _ = disputed_and_agreed(lab, lab.start(labels="queue")["versions"]["b"])
    for sent in ("again", " again"):  # These have one key, and SQLite gives both experiments one id.
        lab.predict([disputed], id=sent)
        lab.report(1)
        assert [each["id"] for each in queue(lab)["queue"]] == [sent]
        succeeded(lab.stop())
        succeeded(lab.server.admin.delete(lab.path))
        lab.start(labels="queue")


def test_a_queue_is_refused_where_it_cannot_work(lab):
    for fields, cause in [
        ({"mode": "split"}, '"mode": "shadow"'),
        ({"label_delay": "1d", "default_label": "no"}, "Leave out `default_label`"),
    ]:
        reply = lab.ask(labels="queue", **fields)
        assert reply.is_client_error
        assert cause in reply.json()["error"]
    lab.start()
    reply = lab.server.admin.get(f"{lab.path}/queue")
    assert (reply.status_code, reply.json()["code"]) == (409, "no_queue")
    assert lab.server.http.get(f"{lab.path}/queue").status_code == 401


@pytest.mark.slow
def test_a_macro_average_asks_for_few_undisputed_rows_if_the_arms_are_alike_on_data(lab):
    lab.start(labels="queue", metric="balanced_accuracy", arms={"b": {"version": 1}})
    lab.predict(traffic(2000)[0], id_column="key")
    assert 5 < lab.report(2000)["queued"] < 100  # 2% are expected, and without `data` 10%


def test_the_commands_file_goes_back_as_feedback_with_a_row_skipped(lab, tmp_path):
    run, file = lab.server.votary, tmp_path / "rows.csv"
    arm = "--arm=b={kind: vote, weights: {linear: 1, boost: 0, forest: 0}}"
    ran = run("experiment", "start", "churn", lab.name, arm, "--metric=accuracy", "--labels=queue")
    assert ran.returncode == 0, ran.stderr
    (disputed, answer), _ = disputed_and_agreed(lab, lab.report()["versions"]["b"])
    ids = ["=HYPERLINK(1)", "0042", 'a "b", c', "é", *(f"file-{row}" for row in range(30))]
    lab.predict([disputed | {"key": key} for key in ids], id_column="key")
    lab.report(len(ids))

    assert run("experiment", "queue", "churn", "-o", file).returncode == 0
    rows = list(csv.DictReader(io.StringIO(file.read_text())))
    assert list(rows[0]) == ["id", "row", "label", *ROW]
    assert [row["id"] for row in rows] == ["'=HYPERLINK(1)", "'0042", *ids[2:]]
    for row in rows:
        row["label"] = "" if row["id"] == "file-3" else {"yes": "no", "no": "yes"}[answer]
    with file.open("w", newline="") as out:
        writer = csv.DictWriter(out, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    assert run("feedback", "churn", file).returncode == 0
    assert [each["id"] for each in queue(lab)["queue"]] == ["file-3"]
    assert run("experiment", "report", "churn").stdout.startswith('Promote "b"')


def test_inputs_stay_text_and_are_not_taken_for_feedback():
    inputs = {"Label": "=1+1", "reward": -2.5, "=name": 3.0, "note": None}
    text = as_csv([QueuedRow(id=7, row=0, at=datetime.now(UTC), inputs=inputs)]).decode()
    assert text == "id,row,label,input_Label,input_reward,'=name,note\n7,0,,'=1+1,-2.5,3,\n"
    assert as_csv([]) == b"id,row,label\n"


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS)
def test_the_queue_outlives_a_restart_and_under_auto_waits_for_trusted_labels(tmp_path, backend):
    folder, frame = write_models(tmp_path, ["churn"]), people(30_000, 7)[list(ROW)]
    with place(backend) as where:
        with Server(folder, **where) as server, votary.Client(server.url, token=TOKEN) as client:
            version = (lab := Lab(server)).start(labels="queue", auto=True)["versions"]["b"]
            served = client.predict("churn", frame.assign(key=frame.index + 2**40), id_column="key")
            disputed = served["id"][
                served["prediction"] != client.predict("churn", frame, version=version)["prediction"]
            ]
        with Server(folder, api_keys=KEY, **where) as lab.server:
            found = queue(lab, limit=10_000)["queue"]
            assert [each["id"] for each in found] == disputed.tolist()
            assert found[0]["inputs"] is None
            for token, left in ((KEY, len(found)), (TOKEN, len(found) - 1)):
                with votary.Client(lab.server.url, token=token) as client:
                    client.feedback("churn", [{"id": found[0]["id"], "label": "yes"}])
                assert queue(lab)["queued"] == left
