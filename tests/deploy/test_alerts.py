"""The alert rules, evaluated by promtool on made-up series."""

import json

import pytest

from tests.needs import ROOT
from tests.programs import run

pytestmark = pytest.mark.needs("promtool")

UP, DOWN, GONE = "1x10", "1 1 0x8", "1 1 stale"  # one sample a minute
UNREACHABLE, VANISHED = ({"instance": "0"}, "0 cannot be scraped."), ({}, "Prometheus finds no replica.")


@pytest.mark.parametrize(
    ("replicas", "alerts"),
    [([UP, UP], []), ([DOWN, UP], [UNREACHABLE]), ([GONE, GONE], [VANISHED]), ([GONE, UP], [])],
    ids=["all are up", "one is down", "all have vanished", "one was scaled away"],
)
def test_votary_down(tmp_path, replicas, alerts):
    series = [
        {"series": f'up{{job="votary", instance="{n}"}}', "values": up} for n, up in enumerate(replicas)
    ]
    expected = [
        {
            "exp_labels": {"job": "votary", "severity": "critical"} | labels,
            "exp_annotations": {"summary": summary},
        }
        for labels, summary in alerts
    ]
    check_alerts(tmp_path, series, {"eval_time": "5m", "alertname": "VotaryDown", "exp_alerts": expected})


@pytest.mark.parametrize(
    ("counts", "fires"),
    [("0x30", False), ("0x25 1x4", True), ("_x25 1x5", True), ("1x30", False)],
    ids=["none", "found by a running replica", "found by a new replica", "long ago"],
)
def test_unclean_stop(tmp_path, counts, fires):
    series = [{"series": 'votary_unclean_stops_total{instance="a"}', "values": counts}]
    summary = "A worker crashed, so some past decisions may be missing. The log of a says from when."
    alert = {"exp_labels": {"instance": "a", "severity": "warning"}, "exp_annotations": {"summary": summary}}
    check = {"eval_time": "30m", "alertname": "VotaryUncleanStop", "exp_alerts": [alert] * fires}
    check_alerts(tmp_path, series, check)


@pytest.mark.parametrize(
    ("fallen", "fires"),
    [("0x60", False), ("0x20 1x40", True), ("0x40 1x5 0x15", False), ("1x30 0x30", False)],
    ids=["steady", "a lasting fall", "a brief one", "recovered"],
)
def test_quality_fell(tmp_path, fallen, fires):
    name = 'votary_quality_fallen{{ensemble="churn", metric="auc", instance="{}"}}'
    series = [{"series": name.format(replica), "values": fallen} for replica in "ab"]
    alert = {
        "exp_labels": {"ensemble": "churn", "metric": "auc", "severity": "warning"},
        "exp_annotations": {"summary": "The auc of churn on live labels is worse than it should be."},
    }
    check = {"eval_time": "60m", "alertname": "VotaryQualityFell", "exp_alerts": [alert] * fires}
    check_alerts(tmp_path, series, check)


@pytest.mark.parametrize(
    ("metric", "later", "other", "fires"),
    [
        ("accuracy", 0.7, "unlike 0", True),
        ("accuracy", 0.77, "unlike 0", False),
        ("accuracy", 0.7, "unlike 1", False),
        ("accuracy", 0.7, "on_data 0.8", False),
        ("rmse", 0.95, "unlike 0", True),
        ("rmse", 0.7, "unlike 0", False),
    ],
)
def test_quality_below_usual(tmp_path, metric, later, other, fires):
    series = [
        {
            "series": f'votary_quality_{end}{{ensemble="churn", metric="{metric}"}}',
            "values": f"{0.8 + half}x120 {later + half}x30",
        }
        for end, half in (("low", -0.01), ("high", 0.01))
    ]
    gauge, value = other.split()
    series.append({"series": f'votary_quality_{gauge}{{ensemble="churn"}}', "values": f"{value}x150"})
    alert = {
        "exp_labels": {"ensemble": "churn", "metric": metric, "severity": "warning"},
        "exp_annotations": {"summary": f"The {metric} of churn on live labels is worse than usual."},
    }
    check = {"eval_time": "150m", "alertname": "VotaryQualityBelowUsual", "exp_alerts": [alert] * fires}
    check_alerts(tmp_path, series, check)


def check_alerts(tmp_path, series, check):
    test = {"interval": "1m", "input_series": series, "alert_rule_test": [check]}
    file = tmp_path / "test.yaml"
    file.write_text(
        json.dumps({"rule_files": [str(ROOT / "deploy/prometheus/alerts.yaml")], "tests": [test]})
    )
    assert "SUCCESS" in run(["promtool", "test", "rules", file])
