"""Compares and merges definitions by their sections.

A section is a member, the order of the members, or another top-level key. It is named as a message shows it.
A section is taken whole from one side, because its keys describe each other: a member's `output` is true only
of its own file. The exception is the combiner, whose options and weights are independent.
"""

import json
from collections.abc import Collection
from typing import Any

from votary.changes.edits import same
from votary.json_types import Json

ORDER = "the order of the members"


def changed_sections(before: Json, after: Json) -> set[str]:
    old, new = _sections(before), _sections(after)
    changed = {section for section in old | new if not same(old.get(section), new.get(section))}
    return changed | (
        {ORDER} if _is_reordered(before.get("members", {}), after.get("members", {})) else set()
    )


def reverted(new: Json, base: Json, sections: Collection[str]) -> Json:
    """The definition `new`, with these sections as they are in `base`."""
    members, old_members = new.get("members", {}), base.get("members", {})
    restores_a_member = any(_member(name) in sections for name in old_members.keys() - members.keys())
    names = old_members | members if restores_a_member or ORDER in sections else members | old_members
    chosen = {name: (old_members if _member(name) in sections else members).get(name) for name in names}
    keys = {key: (base if _key(key) in sections else new).get(key) for key in new | base}
    return _present(keys | {"members": _present(chosen) or None})


def merge(base: Json, new: Json, live: Json) -> Json:
    """A three-way merge: `live`, with the sections that differ between `base` and `new` taken from `new`."""
    if len({"from" in definition for definition in (base, new, live)}) > 1:
        return live if same(base, new) else new
    merged = _merge_keys(base, new, live)
    members, combiners = (
        [each.get(key, {}) for each in (base, new, live)] for key in ("members", "combiner")
    )
    if "members" in merged:
        merged["members"] = _merge_keys(*members)
    if len({combiner.get("kind") for combiner in combiners}) == 1 and all(combiners):
        merged["combiner"] = _merge_deeply(*combiners)
    return merged


def _merge_keys(base: Json, new: Json, live: Json) -> Json:
    """Merges one level of three mappings, and takes each value whole."""
    keys = new | live if _is_reordered(base, new) or list(base) == list(live) else live | new
    return _present({key: (live if same(base.get(key), new.get(key)) else new).get(key) for key in keys})


def _merge_deeply(base: Json, new: Json, live: Json) -> Json:
    merged = _merge_keys(base, new, live)
    for key in merged:
        values: list[Any] = [each.get(key) for each in (base, new, live)]
        if all(isinstance(value, dict) for value in values):
            merged[key] = _merge_deeply(*values)
    return merged


def _is_reordered(before: Json, after: Json) -> bool:
    return [key for key in before if key in after] != [key for key in after if key in before]


def _sections(definition: Json) -> Json:
    members = {_member(name): member for name, member in definition.get("members", {}).items()}
    return members | {_key(key): value for key, value in definition.items() if key != "members"}


def _member(name: str) -> str:
    return f"member {json.dumps(name, ensure_ascii=False)}"


def _key(key: str) -> str:
    return f"`{key}`"


def _present(mapping: Json) -> Json:
    """A stored definition holds no null, so here None stands for a key that is absent."""
    return {key: value for key, value in mapping.items() if value is not None}
