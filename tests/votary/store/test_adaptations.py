import pytest

from votary.settings import read_settings
from votary.store import Store
from votary.store.adaptations import add_revision, read_adaptations, read_revisions
from votary.store.cleanup import drop_old_versions
from votary.store.history import ROLLBACK

MANIFEST = {"files": [], "definition": {"combiner": {"kind": "vote", "adapt": True}}}


@pytest.fixture
def store(tmp_path):
    store = Store(read_settings(folder=tmp_path, state=tmp_path / "state"))
    with store.editing("it") as catalog:
        catalog.set_live(catalog.add_version(MANIFEST), "apply", {})
    yield store
    store.close()


def state(store):
    return read_adaptations(store, [("it", 1)]).get(("it", 1))


def advance(store, start, weight=1.0):
    add_revision(store, start, [weight], "digest", 20, {"only": weight})


def test_of_two_processes_that_advance_from_one_state_only_the_first_does(store):
    start = state(store)
    advance(store, start, 0.25)
    advance(store, start, 0.75)
    assert (state(store).revision, state(store).parameters) == (1, [0.25])
    assert len(read_revisions(store, start)) == 1


def test_what_was_learned_before_a_rollback_is_not_stored_after_it(store):
    with store.writing() as db:
        db.exec_driver_sql("UPDATE adaptations SET since = since - 1")
    start = state(store)
    with store.editing("it") as catalog:
        catalog.set_live(1, ROLLBACK, {})
    advance(store, start)
    assert (state(store).revision, state(store).parameters) == (0, None)


def test_the_history_is_thinned_and_goes_with_its_version(store, monkeypatch):
    monkeypatch.setattr("votary.store.adaptations.DENSE_REVISIONS", 4)
    for _ in range(64):
        advance(store, last := state(store))
    kept = [entry["revision"] for entry in read_revisions(store, last)]
    assert kept == [64, 63, 62, 61, 60, 58, 56, 52, 48, 40, 32, 16]
    with store.editing("it") as catalog:
        for _ in range(2):
            catalog.set_live(catalog.add_version(MANIFEST), "apply", {})
        drop_old_versions(catalog, 1)
    assert (state(store), read_revisions(store, last)) == (None, [])
