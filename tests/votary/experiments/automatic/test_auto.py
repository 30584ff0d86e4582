"""`auto` through real servers: in each mode, across a restart, and on replicas that all look at once."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.servers import Server, wait_for
from tests.stores import place
from tests.votary.changes.helpers import swap
from tests.votary.experiments.automatic.conftest import Site, contrary, done, twin
from tests.votary.experiments.conftest import Lab, succeeded, traffic

pytestmark = pytest.mark.slow


def test_a_better_shadow_arm_is_promoted(keyed):
    site = Site(keyed, first=contrary())
    site.start({"b": 0}, auto=True)
    site.label(site.serve(300)[1])
    assert done(site.ended()) == [("promote", "b", "better")]
    assert keyed.votary("experiment", "wait", site.name).returncode == 0
    assert keyed.predict(site.name)["version"] == 2


def test_waiting_says_that_a_person_ended_the_experiment(keyed):
    site = Site(keyed, first=contrary())
    site.start({"b": 0}, auto=True)
    assert keyed.votary("experiment", "stop", site.name).returncode == 0
    ran = keyed.votary("experiment", "wait", site.name)
    assert (ran.returncode, "Somebody stopped the experiment" in ran.stderr) == (3, True)


def test_the_labels_that_a_queue_asks_for_promote_an_arm(keyed):
    site = Site(keyed, first=contrary())
    site.start({"b": 0}, auto=True, labels="queue")
    labels = {item["id"]: item["label"] for item in site.serve(300)[1]}
    site.report(300)
    queue = succeeded(keyed.admin.get(f"{site.base}/experiments/e/queue"))["queue"]
    site.label([{"id": each["id"], "label": labels[each["id"]]} for each in queue])
    assert done(site.ended()) == [("promote", "b", "better")]


def test_a_worse_arm_of_a_split_gives_its_units_to_control_and_no_other_moves(keyed):
    site = Site(keyed)
    site.start({"bad": contrary(), "same": twin()}, auto=True, mode="split", alpha=1e-6)
    rows, items = traffic(1500)

    def arms():
        return [each["arm"] for each in keyed.predict(site.name, rows, id_column="key")["predictions"]]

    before = arms()
    site.label(items)
    found = site.until(lambda found: found["actions"])
    assert (done(found), found["status"]) == ([("retire", "bad", "worse")], "running")
    assert found["shares"] == pytest.approx({"control": 2 / 3, "bad": 0, "same": 1 / 3})
    wait_for(lambda: site.metric("votary_experiment_share", arm="bad") == 0)
    assert arms() == [arm.replace("bad", "control") for arm in before]
    assert site.metric("votary_experiment_verdict", arm="bad", verdict="worse") == 1


def test_rows_that_outgrow_the_delay_count_without_any_new_request(keyed):
    site = Site(keyed)
    site.start({"bad": contrary()}, auto=True, label_delay="3s")
    site.label(site.serve(300)[1])
    assert done(site.ended()) == [("stop", "bad", "worse")]


def test_without_auto_the_verdict_is_a_metric_and_a_worse_arm_needs_allow(keyed):
    site = Site(keyed)
    site.start({"bad": contrary()})
    site.label(site.serve(300)[1])
    wait_for(lambda: site.metric("votary_experiment_verdict", arm="bad", verdict="worse"))
    assert (site.newest()["status"], site.newest()["actions"]) == ("running", [])
    promote = f"{site.base}/experiments/e/promote"
    assert "--allow worse" in keyed.admin.post(promote, json={"arm": "bad"}).json()["error"]
    assert (
        succeeded(keyed.admin.post(promote, json={"arm": "bad"}, params={"allow": "worse"}))["version"] == 2
    )


@pytest.mark.parametrize(("ensemble", "metric"), [("churn", "brier"), ("spend", "mae")])
def test_a_dry_run_estimates_every_mode_and_stores_nothing(keyed, ensemble, metric):
    arms = {"b": {"combiner": {"kind": "stack"}}, "c": {"members": {"forest": None}}}
    planned = succeeded(Lab(keyed, ensemble).ask({"dry_run": True}, metric=metric, arms=arms))
    assert planned["versions"] == {"control": 1, "b": 2, "c": 3}
    for needs in planned["estimate"]["arms"].values():
        assert needs["queue"]["labels"] < needs["shadow"]["labels"] < needs["split"]["labels"]
        assert needs["queue"]["rows"] >= needs["shadow"]["rows"]
    assert len(Site(keyed, ensemble).history()) == 1
    assert succeeded(keyed.admin.get(f"/v1/ensembles/{ensemble}/experiments"))["experiments"] == []


@pytest.mark.needs("postgres", "s3")
def test_replicas_with_several_workers_take_each_action_once_also_after_all_are_killed(tmp_path):
    folders = [tmp_path / name for name in ("one", "two")]
    with place() as where, ExitStack() as stack:
        for folder in folders:
            folder.mkdir()
        servers = [Server(folders[0], "--workers", 2, **where), Server(folders[1], **where)]
        with ThreadPoolExecutor(2) as pool:
            one, two = pool.map(stack.enter_context, servers)
        site = Site(one)
        succeeded(swap(two, site.name, "a", twin(), canary="accuracy", margin=0.001))

        def serve_and_label(rows, on, by, wrong=()):
            """Every answer is labelled right, except those of the arms in `wrong`."""
            answers, items = site.serve(rows, on)
            for answer, item in zip(answers, items, strict=True):
                is_yes = (answer["prediction"] == "yes") != (answer.get("arm") in wrong)
                item["label"] = "yes" if is_yes else "no"
            site.label(items, by)

        serve_and_label(5000, one, two)
        site.until(lambda found: found["actions"])
        wait_for(lambda: "An experiment acted" in one.log + two.log)
        logs = one.log + two.log
        for server in (one, two):
            server.kill()
        site.server = again = stack.enter_context(Server(folders[1], **where))
        assert site.metric("votary_experiment_share", arm="new") == 0.05
        serve_and_label(3000, again, again, wrong=["new"])
        assert done(site.ended()) == [("step", "new", "observations"), ("stop", "new", "worse")]
        assert [entry["route"] for entry in site.history()] == ["apply", "canary", "auto", "auto"]
        wait_for(lambda: "An experiment acted" in again.log)
        assert (logs + again.log).count("An experiment acted") == 2
