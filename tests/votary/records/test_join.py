import numpy as np
import pytest

from votary.records.feedback_logs import FEEDBACK
from votary.records.join import SentFeedback, condense, join, matching

RECORD = np.dtype([("key", "<u8"), ("time", "<f8")])
SINCE, PERIOD = 10, (20, 90)


def by_the_rules(keys, trusted, untrusted):
    """What the manual says, item by item: each record's value and trust, and the three counts."""
    sent, unmatched = {key: ([], []) for key in keys}, set()
    for level, items in enumerate((trusted, untrusted)):
        for key, time, value, alias in sorted(items.tolist(), key=lambda item: item[1]):
            key = alias if key not in sent and alias in sent else key
            if key in sent and time >= SINCE:
                sent[key][level].append((time, value))
            elif PERIOD[0] <= time <= PERIOD[1]:
                unmatched.add(key)
    values, weak, replaced, overruled = [], [], 0, 0
    for own, others in sent.values():
        counting = own or others
        values.append(counting[-1][1] if counting else np.nan)
        weak.append(bool(others and not own))
        disputed = bool(own and others) and own[-1][1] != others[-1][1]
        late = disputed and others[-1][0] > own[-1][0]
        overruled += late
        replaced += len({value for _, value in counting}) > 1 or (disputed and not late)
    return values, weak, replaced, overruled, len(unmatched)


def made_up(random):
    items = np.zeros(random.integers(0, 60), FEEDBACK)
    items["key"] = random.integers(1, 30, len(items))
    items["alias"] = np.where(items["key"] % 3, 0, items["key"] // 3)
    items["time"], items["value"] = random.integers(0, 20, len(items)) * 5, random.integers(0, 3, len(items))
    return items


@pytest.mark.parametrize("seed", range(10))
def test_a_join_follows_the_rules_however_its_feedback_is_stored(seed):
    random = np.random.default_rng(seed)
    for _ in range(20):
        keys = random.permutation(np.arange(1, 30))[: random.integers(0, 20)].tolist()
        records = np.array([(key, time) for time, key in enumerate(keys)], RECORD)
        levels = made_up(random), made_up(random)
        expected = by_the_rules(keys, *levels)
        ordered = np.sort(records["key"])
        for stored, fields in (
            (lambda items: [items], 5),
            (lambda items: np.array_split(items, 4), 5),
            (lambda items, ordered=ordered: [condense(matching(items, ordered))], 4),
        ):
            found = join(records, SentFeedback(*map(stored, levels), SINCE), PERIOD)
            got = found.values, found.untrusted, found.replaced, found.overruled, found.unmatched
            np.testing.assert_equal(got[:fields], expected[:fields])
