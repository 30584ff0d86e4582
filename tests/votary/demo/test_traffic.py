import threading

import pytest

from tests.servers import TOKEN, Server, wait_for
from votary.demo import traffic as replay
from votary.demo.examples import build_examples

pytestmark = pytest.mark.slow


def test_the_demos_traffic_brings_an_experiment_to_a_winner(tmp_path, monkeypatch):
    monkeypatch.setattr(replay, "STEP_SECONDS", 0)
    monkeypatch.setattr(
        "votary.demo.examples.EXAMPLES", [each for each in replay.EXAMPLES if each.name == replay.SOURCE]
    )
    build_examples(tmp_path)
    said = []

    def advised():
        return (
            any(line.startswith("To do so: votary experiment promote") for line in said)
            or not traffic.is_alive()
        )

    with Server(tmp_path) as server:
        traffic = threading.Thread(
            target=replay.replay, args=(server.url, TOKEN, tmp_path, [replay.SOURCE], said.append)
        )
        traffic.start()
        wait_for(advised, timeout=300)
        report = server.admin.get(f"/v1/ensembles/{replay.TRIAL}/experiments/stack-vs-vote-1").json()
    traffic.join()
    assert (report["winner"], report["repeated"]) == ("stacked", 0)
    assert any(line.startswith('Promote "stacked"') for line in said)
