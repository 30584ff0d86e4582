"""Decides which sections of an edit in the models folder are superseded, and so must never go live.

An edit may be applied long after it was made: it waited for an experiment or an outage, or it was refused and
is tried again. It is superseded if, since it was first seen:

- the ensemble was rolled back or retired;
- a change touched one of the sections that the edit touches;
- the edit was refused, and then the ensemble was changed in any way;
- or a later definition from a models folder was applied.

Sections that were edited together are superseded together, since one may depend on another.
"""

from dataclasses import dataclass

from votary.changes.edits import normal
from votary.changes.merging import changed_sections, reverted
from votary.errors import NotFoundError
from votary.json_types import Json
from votary.store import Store
from votary.store.history import Move, read_moves
from votary.store.seen_definitions import SeenDefinition, has_applied_successor


@dataclass(frozen=True)
class Remainder:
    """What is left of an edit."""

    definition: Json | None  # without its superseded sections, or None if nothing is left to apply
    problem: str | None  # names those sections


def remainder_of(store: Store, seen: SeenDefinition, base: Json, live: Json) -> Remainder:
    """The edit is the difference between `base` and the definition that was seen."""
    edited = changed_sections(base, seen.definition)
    with store.reading() as db:
        has_successor = has_applied_successor(db, seen)
    superseded = edited if has_successor else _superseded(store, seen, edited)
    # A section that is live as the folder has it, as after `votary apply`, overrides nothing.
    left_out = superseded & changed_sections(live, seen.definition) if live else superseded
    problem = _problem(seen, left_out) if left_out else None
    if has_successor or (left_out and superseded == edited):
        return Remainder(None, problem)
    return Remainder(reverted(seen.definition, base, left_out) if left_out else seen.definition, problem)


def _superseded(store: Store, seen: SeenDefinition, edited: set[str]) -> set[str]:
    edited_at = {section: seen.edited_at.get(section, seen.seen_at) for section in edited}
    with store.reading() as db:
        moves = read_moves(db, seen.ensemble, after=min(edited_at.values(), default=seen.seen_at))
    for move in moves:  # the newest comes first, and supersedes the most
        older = {section for section in edited if edited_at[section] < move.at}
        after_refusal = seen.refused_at is not None and seen.refused_at < move.at
        if move.is_retreat or after_refusal or _touches(store, seen.ensemble, move, older):
            return older
    return set()


def _touches(store: Store, name: str, move: Move, sections: set[str]) -> bool:
    try:
        before, after = (
            normal(store.manifest(name, number)["definition"]) if number else {}
            for number in (move.previous, move.version)
        )
    except NotFoundError:  # a version was cleaned up, so nothing shows that the change left them alone
        return True
    return bool(sections & changed_sections(before, after))


def _problem(seen: SeenDefinition, sections: set[str]) -> str:
    names = sorted(sections)
    shown = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
    return (
        f"The edit to {shown} in the models folder is superseded by a later change or a rollback, and will "
        "not be applied. Undo the edit, or make it live with `votary apply`."
        + (f" It had been refused: {seen.refusal}" if seen.refusal else "")
    )
