"""Finds out by trial which columns custom code takes, and in what order, where nothing declares them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np

from ensembles.data.schema import Schema, fold_name
from ensembles.data.table import Table
from ensembles.errors import listed
from ensembles.members.behaviour import TRIAL_ROWS, Behaviour, behaviour_of
from ensembles.members.evidence import Evidence
from ensembles.members.inputs.infer import ColumnHints
from ensembles.members.introspection import cause, names_of, parts
from ensembles.members.messages import unusable
from ensembles.members.native import NativeMember
from ensembles.members.smoke_checks import answered_rows, real_rows
from ensembles.members.type_search import missing_column

MAX_ASKED = 24  # columns that are added because the code asks for them
MAX_SWAPS = 120  # beyond this many pairs of columns, only neighbours are swapped


def find_columns(
    steps: list[object], hints: ColumnHints, make: Callable[[list[str]], NativeMember]
) -> NativeMember:
    """The member of a model whose first step does not name its columns.

    Each candidate list is tried, extended by any column that the step's KeyError or AttributeError names.
    The first list that works is taken, without the columns that change no answer.
    """
    # The models inside a wrapper, and the steps behind it, have often kept the names.
    recorded = [list(hints.signature)]
    recorded += [names for step in steps for part in parts(step) if (names := _names_in(part))]
    recorded.append(list(hints.parent.names) if hints.parent else [])
    tables = [[str(name) for name in frame] for frame in (hints.expected, hints.rows) if frame is not None]
    candidates = [list(each) for each in dict.fromkeys(map(tuple, [recorded[0], *tables, *recorded])) if each]
    fault: Exception | None = None
    for names in candidates[:MAX_ASKED]:
        for _ in range(MAX_ASKED):
            member = make(names)
            real = real_rows(member.schema, hints.rows)
            if not isinstance(found := answered_rows(member, real), Exception):
                rows = found[0] if real is None else real[:: 1 + len(real) // TRIAL_ROWS]
                rows = found[0] if isinstance(behaviour_of(member, rows), Exception) else rows
                return _in_known_order(*_without_unused_columns(member, rows), recorded, hints)
            fault = fault or found
            asked = missing_column(found)
            if not asked or asked in names or "index" in asked or "columns" in asked:
                break
            names = [*names, asked]
    tried = f" Given {listed(candidates[0], 4)} it fails ({cause(fault)})." if fault else ""
    raise unusable(
        f"begins with a step that does not say which columns it takes.{tried} "
        "List them, in order, under `columns`, or give the definition `data`.",
        "unknown_columns",
    )


def _names_in(part: object) -> list[str] | None:
    return names_of(part) if hasattr(part, "predict") or hasattr(part, "transform") else None


def _taking(member: NativeMember, positions: Sequence[int]) -> NativeMember:
    """The member that is handed these of its columns, in this order."""
    feed = member.feed
    schema = Schema(tuple(member.schema.inputs[j] for j in positions))
    feed = replace(
        feed,
        names=tuple(feed.names[j] for j in positions),
        holdings=tuple(feed.holdings[j] for j in positions),
        dtypes=tuple(feed.dtypes[j] for j in positions) if feed.dtypes else (),
    )
    return member.with_steps(member.steps, schema=schema, feed=feed, example=member.example.to(schema))


def _behaviour(member: NativeMember, rows: Table) -> Behaviour | Exception:
    return behaviour_of(member, rows.to(member.schema))


def _without_unused_columns(member: NativeMember, rows: Table) -> tuple[NativeMember, Table]:
    wanted = _behaviour(member, rows)
    for name in member.schema.names if isinstance(wanted, Behaviour) else ():
        if kept := [j for j, other in enumerate(member.schema.names) if other != name]:
            found = _behaviour(fewer := _taking(member, kept), rows)
            if isinstance(wanted, Behaviour) and wanted.answers_like(found):
                member = fewer
    return member, rows


def _in_known_order(
    member: NativeMember, rows: Table, recorded: list[list[str]], hints: ColumnHints
) -> NativeMember:
    """Code that takes its columns by position answers in any order, and only one order is right."""
    wanted, width = _behaviour(member, rows), len(member.schema)
    pairs = combinations(range(width), 2) if width * (width - 1) <= 2 * MAX_SWAPS else pairwise(range(width))
    swaps = (_taking(member, _swapped(width, pair)) for pair in pairs)
    rivals = [
        other
        for other in swaps
        if isinstance(found := _behaviour(other, rows), Behaviour) and not found.answers_like(wanted)
    ]
    if not rivals:
        return member
    places = {fold_name(name): j for j, name in enumerate(member.schema.names)}
    for names in recorded:
        order = [places[name] for name in map(fold_name, names) if name in places]
        if sorted(order) == list(range(width)) and isinstance(
            _behaviour(ordered := _taking(member, order), rows), Behaviour
        ):
            return ordered
    words = f"takes its columns in the order {listed(member.schema.names, 6)}"
    if hints.readings.has_expect:  # the build goes on to compare the answers
        hints.readings.note("columns", words, "`expect` has that order")
        return member
    if hints.labels is not None and Evidence(hints.rows, hints.labels).clearly_right([member, *rivals]) == 0:
        hints.readings.note("columns", words, "it does clearly better on `data` than with any two swapped")
        return member
    raise unusable(
        "takes its columns by position, and nothing shows their order in training. List them in that order, "
        f"as in `columns: [{listed(member.schema.names, 200)}]`, or give it `expect`.",
        "unknown_columns",
    )


def _swapped(width: int, pair: tuple[int, int]) -> list[int]:
    order = np.arange(width)
    order[list(pair)] = pair[::-1]
    return list(order.tolist())
