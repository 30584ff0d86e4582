import random

from votary.changes.edits import merge


def test_the_three_way_rule_takes_each_member_from_whoever_changed_it():
    for seed in range(500):
        choices = random.Random(seed)
        base, new, serving = (
            {name: {"path": choices.choice("xy")} for name in ("kind", "path", "c") if choices.random() < 0.7}
            for _ in range(3)
        )
        merged = merge({"members": base}, {"members": new}, {"members": serving})["members"]
        for name in ("kind", "path", "c"):
            assert merged.get(name) == (serving if base.get(name) == new.get(name) else new).get(name)


def test_combiners_of_different_kinds_are_not_mixed():
    base, new = ({"combiner": {"kind": "vote", "voting": voting}} for voting in ("soft", "hard"))
    assert merge(base, new, {"combiner": {"kind": "stack", "passthrough": True}}) == new
