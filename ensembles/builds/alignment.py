"""From members to what they have in common: one set of classes, aligned by label, and one list of inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ensembles.combiners.panel import Roster
from ensembles.data.from_rows import from_rows
from ensembles.data.schema import Input, Label, Labels, Schema, fold_name
from ensembles.data.table import Floats, Table
from ensembles.errors import BuildError, listed, quoted
from ensembles.members.member import Member


def roster_of(members: Mapping[str, Member], written: Sequence[Label] | None) -> Roster:
    """The members with their common classes. `written` is the definition's `classes`."""
    roster = Roster(tuple(members), tuple(members.values()), None)
    sets = [member.classes or () for member in roster.members]
    if any(sets) and not all(sets):
        regressor, classifier = sets.index(()), next(m for m, own in enumerate(sets) if own)
        raise BuildError(
            f"{roster.title(regressor)} is a regressor, and {quoted(roster.names[classifier])} is a "
            "classifier. Put them in separate ensembles. If it is a network with one output, give it "
            "`classes`.",
            code="wrong_task",
            member=roster.names[regressor],
        )
    if not any(sets):
        if written:
            raise BuildError("`classes` is for classifiers, and these members are regressors. Leave it out.")
        return roster
    classes = _written_classes(roster, written) if written else _widest_classes(roster)
    return replace(roster, classes=tuple(sorted(classes, key=lambda label: (isinstance(label, str), label))))


def _widest_classes(roster: Roster) -> Sequence[Label]:
    widest = max(range(len(roster)), key=lambda m: len(roster.members[m].classes or ()))
    classes = roster.members[widest].classes or ()
    for m, member in enumerate(roster.members):
        if not set(member.classes or ()) <= set(classes):
            raise BuildError(
                f"{roster.title(m)} has the classes {listed(member.classes or ())}, and "
                f"{quoted(roster.names[widest])} has {listed(classes)}. If one was trained on encoded "
                "labels, give that member `classes`; if the sets do differ, list them all in the "
                "definition's `classes`.",
                code="class_mismatch",
                member=roster.names[m],
            )
    return classes


def _written_classes(roster: Roster, written: Sequence[Label]) -> Sequence[Label]:
    labels = Labels(written)
    known: dict[int, Label] = {}
    for m, member in enumerate(roster.members):
        places = {labels.find(label): label for label in member.classes or ()}
        if None in places or len(places) < len(member.classes or ()):
            raise BuildError(
                f"{roster.title(m)} has the classes {listed(member.classes or ())}, but `classes` lists "
                f"{listed(written)}. List them all, or rename the member's with its own `classes`.",
                code="class_mismatch",
                member=roster.names[m],
            )
        known = {place: label for place, label in places.items() if place is not None} | known
    if unused := [label for place, label in enumerate(written) if place not in known]:
        raise BuildError(
            f"`classes` lists {listed(unused)}, which no member knows. Remove it.", code="class_mismatch"
        )
    return list(known.values())  # as the members spell them, so that labels keep their type


def schema_of(roster: Roster) -> Schema:
    schemas = [member.schema for member in roster.members]
    bare = next((m for m, schema in enumerate(schemas) if schema.positional), None)
    for m, schema in enumerate(schemas):
        if bare is not None and set(schema.names) != set(schemas[bare].names):
            theirs = f"{len(schema)} unnamed ones" if schema.positional else listed(schema.names, 4)
            raise BuildError(
                f"{roster.title(bare)} was trained on {len(schemas[bare])} unnamed columns, and "
                f"{quoted(roster.names[m])} on {theirs}. Name them with the member's `columns`.",
                code="unnamed_columns",
                member=roster.names[bare],
            )
    return Schema.merge(schemas)


def in_order_of(live: Schema, schema: Schema) -> Schema:
    """`schema`, with the live version's inputs in their live order, since callers may send rows as lists."""
    places = {fold_name(name): place for place, name in enumerate(live.names)} | {
        n: p for p, n in enumerate(live.names)
    }
    ranked = [(places.get(i.name, places.get(fold_name(i.name), len(live))), i) for i in schema.inputs]
    return Schema(tuple(column for _, column in sorted(ranked, key=lambda pair: pair[0])))


def with_typical(schema: Schema, table: Table) -> Schema:
    """The schema, with each column's typical value as its example, unless that would expose a real row."""
    typical = Schema(tuple(map(_typical, schema.inputs, table.values.T)))
    example = from_rows(typical, [typical.example]).values
    return schema if (table.values == example).all(axis=1).any() else typical


def _typical(column: Input, values: Floats) -> Input:
    values = values[values >= 0] if column.kind == "category" else values[~np.isnan(values)]
    if column.kind not in ("number", "category") or not len(values):
        return column
    distinct, counts = np.unique(values, return_counts=True)
    if column.kind == "category":
        return replace(column, typical=column.categories[int(distinct[counts.argmax()])])
    if column.categories or len(distinct) <= 2:
        usual = float(distinct[counts.argmax()])
    else:
        usual = float(np.quantile(values, 0.5, method="lower"))
        usual = usual if usual.is_integer() or len(distinct) < 100 else float(f"{usual:.4g}")
    return replace(column, typical=int(usual) if usual.is_integer() and abs(usual) < 2**53 else usual)
