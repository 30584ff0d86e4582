import numpy as np
import pytest

from votary.records import keyed_log
from votary.records.keyed_log import DIGITS, KeyedLog, new_entries

NODE_ROWS = 64


@pytest.fixture
def filled(store, monkeypatch):
    """A log that is several levels deep, and its entries. One key is in it many times."""
    monkeypatch.setattr(keyed_log, "NODE_ROWS", NODE_ROWS)
    rng, log = np.random.default_rng(0), KeyedLog("shop", "keys")
    keys = rng.integers(0, 2**64, 3000, np.uint64)
    keys[::15] = keys[0]
    entries = new_entries(keys, np.arange(len(keys)), np.arange(len(keys)))
    with store.writing() as db:
        for part in np.split(entries, np.sort(rng.integers(0, len(keys), 20))):
            log.append(db, part)
    return log, entries


def test_a_key_is_found_wherever_it_has_moved(store, filled):
    log, entries = filled
    keys = entries["key"]
    with store.reading() as db:
        for wanted, since in ((keys[:1], 0), (keys[5::100], 1000), (np.r_[keys, ~keys], 0), (~keys[:9], 0)):
            expected = entries[np.isin(keys, wanted) & (entries["time"] >= since)]
            assert np.array_equal(np.sort(log.find(db, wanted, since), order="time"), expected)


def test_finding_a_key_reads_only_a_node_of_each_level(store, filled):
    log, entries = filled
    with store.reading() as db:
        read = [len(log.find_among_others(db, entries["key"][[row]], 0)) for row in range(1, 15)]
    assert max(read) <= 4 * NODE_ROWS < len(entries) / 10


def test_branches_are_taken_whole_and_put_back(store, filled):
    log, entries = filled
    with store.writing() as db:
        for digit in DIGITS:
            branch = log.take_branch(db, digit)
            assert len(branch) == (entries["key"] >> np.uint64(60) == int(digit, 16)).sum()
            log.put_branch(db, digit, branch[branch["time"] % 2 == 0])
        assert np.array_equal(np.sort(log.find(db, entries["key"]), order="time"), entries[::2])
