import json

import pytest

from tests.servers import ROW

pytestmark = pytest.mark.slow


def test_an_experiment_runs_from_start_to_deletion_by_commands(lab, tmp_path):
    server, votary = lab.server, lab.server.votary
    forest = server.folder / "churn" / "forest.joblib"
    (tmp_path / "alone.yaml").write_text(f"members:\n  only: {forest}\n")
    arms = {
        "hard": "{kind: vote, voting: hard}",
        "same": "1",
        "alone": tmp_path / "alone.yaml",
        "swapped": f"{{members: {{boost: {forest}}}}}",
    }
    options = [f"--arm={name}={what}" for name, what in arms.items()]
    metric = "--metric={cost: {yes: 5, no: 1}}"
    ran = votary("experiment", "start", "churn", lab.name, *options, metric, "--share=control=60%", "--json")
    assert ran.returncode == 0, ran.stderr
    started = json.loads(ran.stdout)
    assert (started["mode"], len(set(started["versions"].values()))) == ("split", 4)
    assert [round(share, 9) for share in started["shares"].values()] == [0.6, 0.1, 0.1, 0.1, 0.1]

    lab.predict([ROW] * 2, id="by command")
    (tmp_path / "labels.csv").write_text("id,row,label\nby command,0,yes\nby command,1,perhaps\n")
    ran = votary("feedback", "churn", tmp_path / "labels.csv")
    assert (ran.returncode, ran.stdout.splitlines()[0]) == (1, "Stored 1 of 2 items.")
    assert '"perhaps" is not a class' in ran.stdout

    lines = votary("experiment", "report", "churn").stdout.splitlines()
    assert lines[0] == lab.report()["summary"]
    assert lines[-1].startswith("2 rows, 1 labelled")
    assert votary("experiment", "stop", "churn").returncode == 0
    assert votary("experiment", "list", "churn").stdout.splitlines()[1].split()[:2] == [lab.name, "stopped"]
    assert votary("experiment", "delete", "churn", lab.name).returncode == 0
    assert server.admin.get(lab.path).status_code == 404


def test_a_mistaken_command_says_what_to_type(recording):
    for arguments, cause in [
        (["experiment", "start", "churn", "e", "--metric=accuracy", "--arm=stack"], "like stacked=stack"),
        (["experiment", "start", "churn", "e", "--metric=accuracy", "--arm=b={kind: vote"], "braces"),
        (["feedback", "labels.csv"], "Name the ensemble"),
    ]:
        ran = recording.votary(*arguments)
        assert (ran.returncode, len(ran.stderr.splitlines())) == (1, 1)
        assert cause in ran.stderr
