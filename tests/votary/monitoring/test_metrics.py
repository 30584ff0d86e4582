import json
import re
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import psutil
import pytest

from tests.needs import ROOT
from tests.servers import ROW, TOKEN, people, wait_for
from tests.votary.monitoring.conftest import samples, total

pytestmark = pytest.mark.slow

FRESH = {"connection": "close"}  # a new connection may reach another worker
RULES = ROOT / "deploy/prometheus/alerts.yaml"


def rows(count, seed=5):
    return people(count, seed)[list(ROW)].to_dict("records")


def send(server, name, batches):
    """The predictions for batches of rows, sent over many connections at once."""

    def one(batch):
        return server.http.post(f"/v1/ensembles/{name}/predict", json={"rows": batch}, headers=FRESH)

    with ThreadPoolExecutor(8) as pool:
        return [p for reply in pool.map(one, batches) for p in reply.json().get("predictions", ())]


def growth(server, before, name, row_count):
    """Once every worker has published: a function that tells how much a metric has grown."""

    def grown(found, metric, **labels):
        return total(found, metric, ensemble=name, **labels) - total(before, metric, ensemble=name, **labels)

    after = wait_for(lambda: grown(found := samples(server), "rows_total") >= row_count and found)
    return lambda metric, **labels: grown(after, metric, **labels)


def test_counts_match_the_replies_over_all_workers(pair):
    before, sent = samples(pair), rows(700)
    for row in sent[:30]:
        row["city"] = "Atlantis"
    for row in sent[20:65]:
        row["age"] = None
    predictions = send(pair, "churn", [[row] for row in sent[:300]] + [sent[300:]])
    grown = growth(pair, before, "churn", 700)

    assert grown("rows_total") == grown("batch_rows_sum") == 700
    assert grown("unknown_categories_total", column="city") == 30
    assert grown("missing_values_total", column="age") == grown("missing_values_total") == 45
    for label, count in Counter(p["prediction"] for p in predictions).items():
        assert grown("predictions_total", **{"class": label}) == count
    for member in ("linear", "boost", "forest"):
        differing = sum(p["votes"][member] != p["prediction"] for p in predictions)
        assert grown("member_disagreements_total", member=member) == differing > 0


def test_a_cascade_counts_exits_and_only_members_that_ran(pair):
    before = samples(pair)
    sent = rows(200)
    predictions = send(pair, "staged", [[row] for row in sent[:100]] + [sent[100:]])
    grown = growth(pair, before, "staged", 200)

    went_on = sum("linear" in p["votes"] for p in predictions)
    assert 0 < went_on < 200
    assert grown("cascade_exits_total", member="forest") == 200 - went_on
    assert (
        grown("cascade_exits_total", member="linear")
        == grown("member_rows_total", member="linear")
        == went_on
    )
    assert grown("member_rows_total", member="boost") == 0


def test_a_regression_sums_each_members_distance_from_the_answer(pair):
    before = samples(pair)
    predictions = send(pair, "spend", [rows(50)])
    distance = sum(abs(p["votes"]["linear"] - p["prediction"]) for p in predictions)
    assert growth(pair, before, "spend", 50)("member_deviation_total", member="linear") == pytest.approx(
        distance
    )


def test_no_total_falls_whichever_worker_answers(pair):
    seen = []
    for _ in range(25):
        send(pair, "churn", [[ROW]] * 4)
        pair.http.get("/health/live", headers=FRESH)
        seen.append(total(samples(pair), "rows_total"))
    assert seen == sorted(seen)
    assert seen[0] < seen[-1]


def test_no_caller_can_make_a_label_value(pair):
    def refusals():
        return total(samples(pair), "request_errors_total", route="explain", ensemble="", status="404")

    before = refusals()
    pair.http.get("/made-up-path")
    pair.http.get("/console/made-up.js")
    pair.http.request("PATCH", "/v1/ensembles/made-up/predict")
    pair.http.get("/v1/ensembles/made-up/drift")
    pair.predict(rows=[ROW | {"city": "made-up", "made-up": 1}], id="made-up", unit="made-up")
    pair.http.post("/v1/ensembles/made-up/explain", json={"rows": [ROW]})
    wait_for(lambda: refusals() > before)
    assert "made-up" not in pair.http.get("/metrics").text


def test_a_failed_build_is_counted_and_logged_with_its_request_id(pair):
    assert total(samples(pair), "live_version", ensemble="spend") == 1
    reply = pair.admin.put(
        "/v1/ensembles/spend/members/linear", files={"file": b"no model"}, headers={"x-request-id": "swap-17"}
    )
    assert reply.status_code == 422
    wait_for(lambda: total(samples(pair), "failed_builds_total", ensemble="spend") == 1)
    lines = [json.loads(line) for line in pair.log.splitlines() if line.startswith("{")]
    assert {"ensemble": "spend", "request_id": "swap-17"}.items() <= lines[-1].items()


def test_the_log_has_every_change_and_no_input_or_token(pair):
    pair.admin.post("/v1/ensembles/churn/predict", json={"rows": [ROW | {"age": "private-value"}]})
    pair.predict(rows=[ROW | {"city": "private-value"}])
    lines = [json.loads(line) for line in pair.log.splitlines() if line.startswith("{")]
    live = {line["ensemble"] for line in lines if line["message"] == "Made a version live"}
    assert live == {"churn", "spend", "staged", "bounded"}
    assert "private-value" not in pair.log
    assert TOKEN not in pair.log


def test_traffic_has_recent_requests_and_errors(pair):
    def traffic():
        return pair.http.get("/v1/ensembles/spend/traffic").json()

    send(pair, "spend", [[ROW], [ROW], [{"age": 1}]])
    recent = wait_for(
        lambda: (found := traffic()["last_minute"])["errors"] == 1 and found["median_ms"] and found
    )
    assert 0 < recent["median_ms"] <= recent["p99_ms"]
    assert sum(period["errors"] for period in traffic()["timeline"]) == 1


def dashboard_queries():
    panels = json.loads((ROOT / "deploy/grafana/votary.json").read_text())["panels"]
    return [target["expr"] for panel in panels for target in panel["targets"]]


def test_the_dashboard_alerts_and_manual_agree_with_the_metrics(pair):
    served = set(re.findall(r"# TYPE (\w+)", pair.http.get("/metrics").text))
    used = re.findall(r"votary_\w+", " ".join(dashboard_queries()) + RULES.read_text())
    assert {re.sub("_(bucket|sum|count)$", "", name) for name in used} <= served
    manual = "".join((ROOT / "docs" / page).read_text() for page in ("monitoring.md", "quality.md"))
    assert served <= set(re.findall(r"votary_\w+", manual))


@contextmanager
def prometheus(folder, target):
    """A function that queries a real Prometheus, which scrapes `target` and has the shipped rules."""
    job = {"job_name": "votary", "scrape_interval": "1s", "static_configs": [{"targets": [target]}]}
    (folder / "prometheus.yaml").write_text(json.dumps({"rule_files": [str(RULES)], "scrape_configs": [job]}))
    options = [
        "--config.file=prometheus.yaml",
        "--storage.tsdb.path=data",
        "--web.listen-address=127.0.0.1:0",
    ]
    log = folder / "log"
    with log.open("w") as out, subprocess.Popen(["prometheus", *options], cwd=folder, stderr=out) as process:
        try:
            wait_for(lambda: process.poll() is not None or "Server is ready" in log.read_text())
            address = re.search(r'Listening on"? .*address=(127\.0\.0\.1:\d+)', log.read_text())
            with httpx.Client(base_url=f"http://{address[1]}", trust_env=False) as client:

                def query(text):
                    reply = client.get("/api/v1/query", params={"query": text}).raise_for_status()
                    return [float(series["value"][1]) for series in reply.json()["data"]["result"]]

                yield query
        finally:
            process.terminate()


@pytest.mark.needs("prometheus")
def test_prometheus_totals_match_the_requests_sent(pair, tmp_path):
    series = '{ensemble="staged", route="explain"'
    with prometheus(tmp_path, f"127.0.0.1:{pair.port}") as query, ThreadPoolExecutor(16) as pool:

        def explain(row):
            return pair.http.post(
                "/v1/ensembles/staged/explain", json={"rows": [row]}, headers=FRESH
            ).status_code

        wait_for(lambda: query("up") == [1])
        workers = [p for p in psutil.Process(pair.process.pid).children() if "spawn_main" in str(p.cmdline())]
        assert len(workers) == 2
        for paused in workers:  # so that each answers exactly half
            paused.suspend()
            try:
                assert Counter(pool.map(explain, [ROW] * 150 + [{}] * 10)) == {200: 150, 422: 10}
            finally:
                paused.resume()
        wait_for(lambda: query(f"sum(votary_requests_total{series}}})") == [320])
        assert query(f'votary_requests_total{series}, status="200"}}') == [300]
        assert query(f"votary_request_errors_total{series}}}") == [20]
        assert query(f'votary_request_duration_seconds_bucket{series}, le="+Inf"}}') == [320]
        assert query("sum(resets(votary_requests_total[10m]))") == [0]
        for text in dashboard_queries():
            query(re.sub(r"\$__\w+", "1m", text).replace("$ensemble", ".+"))
