"""Outcomes, and reading a period of a log."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("log_chunks", sa.Column("oldest", sa.Double))
    op.create_index("log_chunks_by_time", "log_chunks", ["ensemble", "log", "newest", "oldest"])
    op.create_table(
        "outcome_samples",
        sa.Column("ensemble", sa.Text, primary_key=True),
        sa.Column("salt", sa.Text, nullable=False),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("share", "swept_share", "swept_at")),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("rows", "bytes", "labels", "changes")),
    )
    op.create_table(
        "outcome_versions",
        sa.Column("ensemble", sa.Text, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("recorded", sa.Text, nullable=False),
    )
