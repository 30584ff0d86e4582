"""Experiments across workers, replicas, restarts, crashes and outages."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from tests.servers import ROW, Server, wait_for, write_models
from tests.stores import BACKENDS, Relay, place
from tests.votary.experiments.conftest import Lab, succeeded, traffic

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_stop_loses_no_record_and_a_crash_no_feedback(tmp_path, backend):
    folder, (rows, feedback) = write_models(tmp_path, ["churn"]), traffic(3000)
    named = {"id_column": "key", "unit_column": "user"}
    with place(backend) as where:
        with Server(folder, "--record", 1, **where) as server:
            (lab := Lab(server)).start(mode="split")
            arms = [answer["arm"] for answer in lab.predict(rows[:2900], **named)]
            arms += [lab.predict([row], **named)[0]["arm"] for row in rows[2900:]]
        with Server(folder, **where) as lab.server:
            report = lab.report()
            assert (report["rows"], report["dropped"]) == (3000, 0)
            assert succeeded(lab.server.admin.get(f"{lab.base}/predictions/{rows[-1]['key']}"))["predictions"]
            assert [answer["arm"] for answer in lab.predict(rows, unit_column="user")] == arms
            for item in feedback[:150]:  # enough small chunks to be merged
                succeeded(lab.send([item]))
            succeeded(lab.send(feedback[150:]))
            lab.server.kill()
        with Server(folder, **where) as lab.server:
            assert lab.report()["labelled"] == 3000


@pytest.mark.needs("postgres", "s3")
def test_any_replica_serves_any_part_and_an_outage_only_delays_records(tmp_path):
    rows, feedback = traffic(200)
    (tmp_path / "empty").mkdir()
    with (
        place() as where,
        Relay(where["database"]) as relay,
        Server(write_models(tmp_path / "models", ["churn"]), "--record", 1, **where) as one,
        Server(tmp_path / "empty", **where | {"database": relay.url}) as other,
    ):
        first, second = Lab(one, name="shared"), Lab(other, name="shared")
        versions = first.start(mode="split")["versions"]
        served = first.predict(rows[:100], id_column="key", unit_column="user")
        with relay.down():
            second.predict(rows[100:], id_column="key", unit_column="user")
            again = second.predict(rows[:100], id_column="key", unit_column="user")
            assert second.send(feedback).status_code == 503
        assert again == served
        wait_for(lambda: second.send(feedback).is_success)
        report = first.report(300)
        assert (report["rows"], report["labelled"], report["repeated"], report["dropped"]) == (
            200,
            200,
            100,
            0,
        )
        assert second.report() == report
        decision = f"{first.base}/predictions/{rows[0]['key']}"
        wait_for(lambda: other.admin.get(decision).is_success)  # The first replica writes it in its own time.
        assert succeeded(other.admin.get(decision))["predictions"]
        succeeded(other.admin.post(f"{first.path}/promote", json={"arm": "b"}))
        assert one.predict(rows=[ROW])["version"] == versions["b"]


@pytest.mark.needs("tables")
def test_on_adult_a_stack_beats_a_vote_that_leans_on_linear_and_is_promoted_under_load(tmp_path, workloads):
    adult, weights = workloads / "adult", {"linear": 12, "mlp": 1, "boost": 1, "forest": 1}
    definition = {
        "members": {name: str(adult / f"{name}.joblib") for name in weights},
        "combiner": {"kind": "vote", "weights": weights},
        "data": {"path": str(adult / "fit.csv"), "target": "income"},
    }
    (tmp_path / "adult.yaml").write_text(json.dumps(definition))
    test = pd.read_csv(adult / "test.csv").reset_index(names="id")
    rows, done = json.loads(test.drop(columns="income").to_json(orient="records")), threading.Event()
    test.to_csv(tmp_path / "outcomes.csv", index=False)

    with Server(tmp_path, "--workers", 2) as server, ThreadPoolExecutor(4) as callers:
        lab, seen = Lab(server, "adult", "stack"), []

        def post(body):
            # A connection each, so that both workers get their share.
            return succeeded(
                server.http.post(f"{lab.base}/predict", json=body, headers={"connection": "close"})
            )

        def keep_calling():
            while not done.is_set():
                seen.append(post({"rows": rows[:1]})["version"])

        def votary(*arguments):
            ran = server.votary(*arguments)
            assert ran.returncode == 0, ran.stderr
            return ran.stdout

        votary("experiment", "start", "adult", "stack", "--arm", "stacked=stack", "--metric", "accuracy")
        list(
            callers.map(
                post, ({"rows": rows[at : at + 200], "id_column": "id"} for at in range(0, len(rows), 200))
            )
        )
        votary("feedback", tmp_path / "outcomes.csv", "--label-column", "income")
        report = lab.report(len(rows))
        assert (report["labelled"], report["dropped"], report["winner"]) == (len(rows), 0, "stacked")
        assert votary("experiment", "report", "adult").startswith('Promote "stacked": its accuracy is')

        load = [callers.submit(keep_calling) for _ in range(4)]
        try:
            wait_for(lambda: len(seen) > 50)
            votary("experiment", "promote", "adult", "stack", "stacked")
            assert {post({"rows": rows[:1]})["version"] for _ in range(20)} == {report["versions"]["stacked"]}
        finally:
            done.set()
        for caller in load:
            caller.result()
        assert set(seen) == set(report["versions"].values())
