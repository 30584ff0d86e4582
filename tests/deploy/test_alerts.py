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
    check = {"eval_time": "5m", "alertname": "VotaryDown", "exp_alerts": expected}
    test = {"interval": "1m", "input_series": series, "alert_rule_test": [check]}
    file = tmp_path / "test.yaml"
    file.write_text(
        json.dumps({"rule_files": [str(ROOT / "deploy/prometheus/alerts.yaml")], "tests": [test]})
    )
    assert "SUCCESS" in run(["promtool", "test", "rules", file])
