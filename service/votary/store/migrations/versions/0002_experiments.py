"""Experiments' records and feedback, and recorded decisions."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")
    op.create_table(
        "log_chunks",
        sa.Column("id", serial, primary_key=True),
        sa.Column("ensemble", sa.Text, nullable=False),
        sa.Column("log", sa.Text, nullable=False),
        sa.Column("rows", sa.Integer, nullable=False),
        sa.Column("newest", sa.Double, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.Index("log_chunks_by_log", "ensemble", "log", "rows"),
    )
    op.create_table(
        "tallies",
        sa.Column("experiment", sa.Integer, primary_key=True),
        sa.Column("arm", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("value", sa.Double, nullable=False),
    )
    op.create_table(
        "decision_chunks",
        sa.Column("id", serial, primary_key=True),
        sa.Column("ensemble", sa.Text, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("expires", sa.Double, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.Index("decision_chunks_by_version", "ensemble", "version"),
        sa.Index("decision_chunks_by_age", "expires"),
    )
    op.create_table(
        "decision_keys",
        sa.Column("chunk", sa.BigInteger, primary_key=True),
        sa.Column("key", sa.BigInteger, primary_key=True),
        sa.Index("decision_keys_by_key", "key"),
        sqlite_with_rowid=False,
    )
    if op.get_bind().dialect.name == "postgresql":
        # Chunks are mostly hashes, or packed already, so trying to compress them only takes time.
        for table in ("log_chunks", "decision_chunks"):
            op.execute(f"ALTER TABLE {table} ALTER COLUMN data SET STORAGE EXTERNAL")
