import random

import pytest

from votary.changes.edits import swap_member
from votary.changes.merging import changed_sections, merge, reverted


def some_definitions(seed):
    choices = random.Random(seed)

    def section():
        keys = {key: choices.choice("xy") for key in ("output", "classes") if choices.random() < 0.3}
        return {"path": choices.choice("xy"), **keys}

    for _ in range(3):
        names = choices.sample(["kind", "path", "c"], choices.randint(1, 3))
        yield {"members": {name: section() for name in names}, "data": section()}


def test_the_three_way_rule_takes_each_member_and_the_data_whole_from_whoever_changed_it():
    for seed in range(500):
        definitions = list(some_definitions(seed))
        base, new, serving, merged = (
            each["members"] | {"data": each["data"]} for each in (*definitions, merge(*definitions))
        )
        for name in ("kind", "path", "c", "data"):
            assert merged.get(name) == (serving if base.get(name) == new.get(name) else new).get(name)


def test_reverting_all_the_changed_sections_leaves_no_change():
    for seed in range(500):
        base, new, _ = some_definitions(seed)
        assert not changed_sections(base, reverted(new, base, changed_sections(base, new)))
        assert not changed_sections(new, reverted(new, base, ()))


def test_a_fitted_ensemble_is_taken_whole_and_weights_one_by_one():
    base, new = ({"from": {"path": path}} for path in "xy")
    assert merge(base, new, {"from": {"path": "z", "output": "exp"}}) == new
    base, new, serving, merged = (
        {"combiner": {"kind": "vote", "weights": {"a": a, "b": b}}}
        for a, b in [(1, 1), (2, 1), (1, 3), (2, 3)]
    )
    assert merge(base, new, serving) == merged


@pytest.mark.parametrize(
    ("keys", "expect"),
    [({"path": "y"}, None), ({"path": "y", "expect": "f"}, "f"), ({"path": "x"}, "e"), ({"key": "1"}, "e")],
)
def test_only_another_file_drops_a_members_expect(keys, expect):
    swapped = swap_member("a", keys)({"members": {"a": {"path": "x", "expect": "e", "sparse": False}}})
    assert (swapped["members"]["a"].get("expect"), swapped["members"]["a"]["sparse"]) == (expect, False)


def test_combiners_of_different_kinds_are_not_mixed():
    base, new = ({"combiner": {"kind": "vote", "voting": voting}} for voting in ("soft", "hard"))
    assert merge(base, new, {"combiner": {"kind": "stack", "passthrough": True}}) == new
