"""The ids of the rows in experiments' label queues."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "queued_ids",
        sa.Column("experiment", sa.Integer, primary_key=True),
        sa.Column("key", sa.BigInteger, primary_key=True),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("row", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
