"""The tables of the record log, experiments' tallies and past decisions. A change needs a migration."""

from sqlalchemy import BigInteger, Column, Double, Index, Integer, LargeBinary, Table, Text

from votary.store.tables import Document, metadata

# SQLite auto-increments only a primary key of type INTEGER, which has 64 bits there anyway.
Serial = BigInteger().with_variant(Integer, "sqlite")

# The record log, in chunks of fixed-size records. One SQL row per record would cost more
# than the prediction that it records.
log_chunks = Table(
    "log_chunks",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("ensemble", Text, nullable=False),
    Column("log", Text, nullable=False),
    Column("rows", Integer, nullable=False),
    Column("newest", Double, nullable=False),
    Column("data", LargeBinary, nullable=False),
    Column("oldest", Double),  # null in chunks from before migration 0008
    Index("log_chunks_by_log", "ensemble", "log", "rows"),
    Index("log_chunks_by_time", "ensemble", "log", "newest", "oldest"),
)

OUTCOME_LOGS = "outcome "  # begins the name of each log that belongs to outcomes

# One row for each ensemble that has outcomes. votary/records/outcomes/sample.py explains the columns.
outcome_samples = Table(
    "outcome_samples",
    metadata,
    Column("ensemble", Text, primary_key=True),
    Column("salt", Text, nullable=False),
    *(Column(name, Double, nullable=False) for name in ("share", "swept_share", "swept_at")),
    *(Column(name, BigInteger, nullable=False) for name in ("rows", "bytes", "labels", "changes")),
)

# What is needed to read a version's outcomes. Clean-up may delete the version itself.
outcome_versions = Table(
    "outcome_versions",
    metadata,
    Column("ensemble", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("recorded", Document, nullable=False),
)

# An experiment's running sums, to which every worker adds. The arm "" means the whole experiment.
tallies = Table(
    "tallies",
    metadata,
    Column("experiment", Integer, primary_key=True),
    Column("arm", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("value", Double, nullable=False),
)

# The ids of the rows in an experiment's label queue, as they were sent, by their records' keys.
queued_ids = Table(
    "queued_ids",
    metadata,
    Column("experiment", Integer, primary_key=True),
    Column("key", BigInteger, primary_key=True),
    Column("id", Document, nullable=False),
    Column("row", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

# Inputs and answers kept by --record. Clean-up keeps the versions named here, to explain them.
decision_chunks = Table(
    "decision_chunks",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("ensemble", Text, nullable=False),
    Column("version", Integer, nullable=False),
    Column("expires", Double, nullable=False),
    Column("data", LargeBinary, nullable=False),
    Index("decision_chunks_by_version", "ensemble", "version"),
    Index("decision_chunks_by_age", "expires"),
)

# Which chunks hold an id, by a hash of the id and its ensemble.
decision_keys = Table(
    "decision_keys",
    metadata,
    Column("chunk", BigInteger, primary_key=True),
    Column("key", BigInteger, primary_key=True),
    Index("decision_keys_by_key", "key"),
    sqlite_with_rowid=False,
)

# The workers that run with --record. A clean stop deletes the row, so only a crash leaves one behind.
recording_workers = Table(
    "recording_workers",
    metadata,
    Column("id", Text, primary_key=True),  # as in `workers`
    Column("recorded_until", Double, nullable=False),  # all that it answered before this time is stored
)
