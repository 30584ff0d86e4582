"""Edits: functions from the live definition to the wanted one, both as JSON with digests for files.

An edit may be applied more than once, each time to a fresh copy of whatever is live by then.
"""

import json
import re
from collections.abc import Callable, Collection, Iterator

from ensembles.combiners.combiner import CombinerOptions
from ensembles.definition.model import is_nested, parse_combiner, parse_definition
from ensembles.errors import DefinitionError, GuardError, VotaryError, quoted, suggestion
from ensembles.files import is_digest
from votary.errors import NotFoundError
from votary.json_types import Json

Edit = Callable[[Json], Json]

NAME = re.compile(r"\w[\w.-]{0,99}")
# By member key, the codes of the errors that it causes when it was meant for another model.
_CAUSED_BY = {
    "output": ("weak_member", "member_fails", "out_of_range", "wrong_task"),
    "classes": ("weak_member", "member_fails", "class_mismatch", "new_classes", "wrong_task"),
}


def check_name(name: str) -> None:
    if not NAME.fullmatch(name):
        raise DefinitionError(
            f'An ensemble cannot be named {quoted(name)}. Use up to 100 letters, digits, "_", "-" and ".".',
            code="bad_name",
        )


def normal(definition: Json) -> Json:
    """The definition, validated and in canonical form, so that equal definitions have equal JSON."""
    checked = parse_definition(definition).to_json()
    if "members" in checked and checked.get("combiner") == {"kind": "vote"}:
        del checked["combiner"]
    return checked


def same(one: object, other: object) -> bool:
    """Equality of JSON values that, unlike ==, respects the order of members and tells 1 from true."""
    return one is other or json.dumps(one) == json.dumps(other)


def files_of(definition: Json) -> list[str]:
    return parse_definition(definition).files()


def swap_member(
    name: str,
    keys: Json,
    *,
    weight: float | None = None,
    data: Json | None = None,
    allow: Collection[str] = (),
) -> Edit:
    """Give a member these keys, `path` or `folds` among them. None removes one.

    The others are kept, but for the answers of a model that is replaced.
    """

    def edit(definition: Json) -> Json:
        members = _members(definition)
        if name not in members and "new_member" not in {*allow, *definition.get("allow", ())}:
            raise GuardError(
                f"There is no member {quoted(name)} to replace. {suggestion(name, members)} "
                "To add a member, allow new_member.",
                code="new_member",
                member=name,
            )
        kept = {} if is_nested(members.get(name)) else members.get(name, {})
        if _models(keys) not in (None, _models(kept)):
            kept = {
                key: value for key, value in kept.items() if key not in ("path", "folds", "expect", "oof")
            }
        members[name] = {key: value for key, value in (kept | keys).items() if value is not None}
        definition["combiner"] = _combiner(definition).with_member(name, weight, list(members))
        if data:
            given = definition.get("data", {}) | data
            definition["data"] = {key: value for key, value in given.items() if value is not None}
        return definition

    return edit


def _models(member: Json) -> object:
    """A member's file, or those of its folds."""
    return member.get("path") or member.get("folds")


def kept_key_advice(error: VotaryError, before: Json, after: Json) -> str:
    """A sentence to add to an error that a key, kept from a replaced model, would explain. Else nothing."""
    for name, member in after.get("members", {}).items():
        old = before.get("members", {}).get(name, {})
        # A clash between members may be reported of either of them.
        blamed = error.member in (None, name) or error.code in ("class_mismatch", "wrong_task")
        if not blamed or _models(old) == _models(member):
            continue
        for key, codes in _CAUSED_BY.items():
            named = error.code == "bad_member_key" and f"`{key}`" in str(error)
            if key in old and same(old[key], member.get(key)) and (named or error.code in codes):
                return (
                    f" The likely cause is `{key}: {_shown(old[key])[:100]}`, which member {quoted(name)} "
                    f"keeps from the model that it replaces. Give another, or remove it (--unset {key})."
                )
    return ""


def remove_member(name: str) -> Edit:
    """Remove a member, and whatever the combiner says about it."""

    def edit(definition: Json) -> Json:
        members = _members(definition)
        if name not in members:
            raise NotFoundError(
                f"There is no member {quoted(name)}. {suggestion(name, members)}", code="unknown_member"
            )
        if len(members) == 1:
            raise DefinitionError(f"{quoted(name)} is the only member. Swap it, or retire the ensemble.")
        del members[name]
        definition["combiner"] = _combiner(definition).without_member(name)
        return definition

    return edit


def set_combiner(combiner: Json) -> Edit:
    return lambda definition: definition | {"combiner": combiner}


def _members(definition: Json) -> Json:
    if "members" not in definition:
        raise DefinitionError(
            "This ensemble is one fitted model, opened with `from`, so its members change together. "
            "Apply a definition with another file, or one that lists `members`."
        )
    members: Json = definition["members"]
    return members


def _combiner(definition: Json) -> CombinerOptions:
    return parse_combiner(definition.get("combiner", "vote"))


def describe(before: Json, after: Json) -> list[str]:
    """What differs between two definitions, a sentence each."""
    if not after:
        return ["Retired the ensemble."] if before else []
    if not before:
        return ["Created the ensemble."]
    said = list(_describe_members(before.get("members", {}), after.get("members", {})))
    for key in before | after:
        if key != "members" and not same(before.get(key), after.get(key)):
            said.append(f"Set {key} to {_shown(after[key])}." if key in after else f"Reset {key}.")
    return said


def _describe_members(before: Json, after: Json) -> Iterator[str]:
    for name in before | after:
        if name not in after:
            yield f"Removed member {name}."
        elif name not in before:
            yield f"Added member {name}."
        elif _models(before[name]) != _models(after[name]):
            yield f"Replaced member {name}."
        elif not same(before[name], after[name]):
            yield f"Changed member {name}."
    if before.keys() == after.keys() and list(before) != list(after):
        yield "Reordered the members."


def _shown(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_shown(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_shown, value))}]"
    if isinstance(value, str):
        return value[:19] if is_digest(value) else value
    return f"{value:g}" if isinstance(value, float) else json.dumps(value)
