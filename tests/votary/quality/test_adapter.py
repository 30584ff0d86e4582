"""The task that advances revisions, in process."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from ensembles.combiners.vote import AdaptiveVote
from tests.servers import people
from tests.votary.records.outcomes.shop import Shop, build
from votary.quality import adaptation
from votary.registry import Serving
from votary.settings import Settings
from votary.store import Store
from votary.store.adaptations import read_adaptations

ROWS = people(300, seed=1)


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Gives a function that labels so many rows, and returns the state that follows."""
    store = Store(Settings(state=tmp_path))
    monkeypatch.setattr(adaptation, "REST", 0)
    monkeypatch.setattr(store.presence, "is_leader", lambda: True)

    def start(**keys):
        shop = Shop(store, build(combiner={"kind": "vote", "adapt": True}, **keys))
        serving = {"shop": Serving(replace(shop.live, revision=0))}
        adapter = adaptation.Adapter(store, SimpleNamespace(serving=serving, wake=list), shop.outcomes)
        shop.predict(ROWS, days=-1e-5)  # surely after the version's own time

        def state_after(labels):
            shop.label(ROWS.churn[:labels])
            adapter.advance()
            return read_adaptations(store, [("shop", 1)])["shop", 1]

        return state_after

    return start


def test_a_refit_that_fails_is_a_problem_until_one_succeeds(start, monkeypatch):
    state_after = start()
    with monkeypatch.context() as patch:
        patch.setattr(AdaptiveVote, "refit", lambda *_: [float("nan")])
        for labels in (100, 200):
            assert "refit failed" in state_after(labels).paused
    state = state_after(300)
    assert (state.revision, state.paused) == (1, None)


def test_a_delay_that_outlasts_the_outcomes_is_a_problem(start):
    assert "Raise VOTARY_OUTCOME_DAYS" in start(label_delay="120d")(100).paused
