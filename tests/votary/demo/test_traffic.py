import re
import threading

import pytest

from tests.servers import TOKEN, Server, wait_for
from votary.client import Client
from votary.demo import recovery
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


def test_the_demos_member_goes_bad_and_the_ensemble_recovers(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "votary.demo.examples.EXAMPLES", [each for each in replay.EXAMPLES if each.name == recovery.SOURCE]
    )
    monkeypatch.setattr(recovery, "STEP_ROWS", 20)
    monkeypatch.setattr(recovery, "MENDED", (400,))
    build_examples(tmp_path)
    said = []
    with Server(tmp_path) as server, Client(server.url, TOKEN) as client:
        rows = replay._read(tmp_path, recovery.SOURCE)
        steps = recovery.recovery(client, server.url, tmp_path, rows, said.append)
        for sent, _ in enumerate(steps, 1):
            wait_for(lambda sent=sent: client.revisions(recovery.NAME).revisions[0].labels == 20 * sent)
            wait_for(
                lambda: client.describe(recovery.NAME).revision == client.revisions(recovery.NAME).revision
            )
    assert any('Member "worst" goes bad' in line for line in said)
    assert said[-1].endswith(f"--url {server.url}")
    lines = [found for line in said if (found := re.search(r'(\d+)% of .* "worst" ([\d.]+)', line))]
    (_, sound), (hit, _), *_, (recovered, low), (_, mended) = [map(float, each.groups()) for each in lines]
    assert sound > 0.5
    assert low < 0.1
    assert mended > low
    assert recovered >= 90 > hit
