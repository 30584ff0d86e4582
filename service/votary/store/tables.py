"""The store's tables. Times are seconds since the epoch. A change here needs a migration."""

import json
from typing import Any

from sqlalchemy import Boolean, Column, Dialect, Double, Index, Integer, MetaData, Table, Text, TypeDecorator


class Document(TypeDecorator[Any]):
    """JSON stored as text, because PostgreSQL's own types refuse a NaN and reorder keys."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else json.dumps(value, separators=(",", ":"))

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else json.loads(value)


metadata = MetaData()

# One row: a random id, which names the marker that this database leaves in its file store.
identity = Table("identity", metadata, Column("id", Text, primary_key=True))

# What workers poll to learn what to serve. Every write about an ensemble first locks its row.
ensembles = Table(
    "ensembles",
    metadata,
    Column("name", Text, primary_key=True),
    Column("live", Integer),  # null once retired
    Column("experiment", Integer),  # the id of the running one
    Column("revision", Integer, nullable=False),  # rises whenever either changes, or that experiment's plan
    Column("newest", Integer, nullable=False),  # the highest version number, so none is used twice
)

versions = Table(
    "versions",
    metadata,
    Column("ensemble", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("base", Integer),  # the version that was live when this one was built
    Column("files", Document, nullable=False),
    Column("manifest", Document, nullable=False),
)

# The learned state of each version with `adapt: true`. `adaptations.Adaptation` describes the columns.
adaptations = Table(
    "adaptations",
    metadata,
    Column("ensemble", Text, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("since", Double, nullable=False),
    Column("revision", Integer, nullable=False),
    Column("newest", Integer, nullable=False),
    Column("parameters", Document),
    Column("learned_from", Text),
    Column("paused", Text),
)

# The weights that some of those versions' revisions showed. Only people read them.
revisions = Table(
    "revisions",
    metadata,
    Column("ensemble", Text, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("revision", Integer, primary_key=True),
    Column("at", Double, nullable=False),
    Column("labels", Integer, nullable=False),
    Column("weights", Document, nullable=False),
)

# One entry for each change. Entries are kept after their versions have been cleaned up.
history = Table(
    "history",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("ensemble", Text, nullable=False),
    Column("at", Double, nullable=False),
    Column("route", Text, nullable=False),
    Column("version", Integer),
    Column("previous", Integer),
    Column("went_live", Boolean, nullable=False),
    Column("report", Document, nullable=False),
    Index("history_by_ensemble", "ensemble", "id"),
)

experiments = Table(
    "experiments",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("ensemble", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("plan", Document, nullable=False),
    Column("arms", Document, nullable=False),  # version numbers by arm; clean-up keeps them
    Column("started_at", Double, nullable=False),
    Column("ended_at", Double),
    Column("outcome", Text),
    Column("promoted", Text),
    Column("verdicts", Document),  # by arm, as of the last periodic look
    Index("experiments_by_name", "ensemble", "name", unique=True),
)

# Every definition that a models folder has applied, so that no replica applies it again.
applied_definitions = Table(
    "applications",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("ensemble", Text, nullable=False),
    Column("fingerprint", Text, nullable=False),
    Column("definition", Document, nullable=False),
    Index("applications_by_ensemble", "ensemble", "id"),
)

# Every definition that a models folder has held, so that no replica applies an old edit over a later change.
seen_definitions = Table(
    "seen_definitions",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("ensemble", Text, nullable=False),
    Column("fingerprint", Text, nullable=False),
    Column("definition", Document, nullable=False),
    Column("seen_at", Double, nullable=False),
    Column("edited_at", Document, nullable=False),  # by section: when the folder last changed it
    Column("refused_at", Double),
    Column("refusal", Document),
    Index("seen_definitions_by_ensemble", "ensemble", "id"),
)

# Each worker's last heartbeat, and what it had loaded by then.
workers = Table(
    "workers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("seen_at", Double, nullable=False),
    Column("followed", Document, nullable=False),  # by ensemble: [revision, why it is not served or null]
)

# Locks across replicas. A lease expires when its holder's heartbeat in `workers` stops.
leases = Table(
    "leases",
    metadata,
    Column("name", Text, primary_key=True),
    Column("holder", Text, nullable=False),
)

# Files that no version needs, and since when.
orphans = Table(
    "orphans",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("since", Double, nullable=False),
)
