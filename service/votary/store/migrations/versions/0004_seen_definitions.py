"""The definitions that models folders have held, whether or not they were applied."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "seen_definitions",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("ensemble", sa.Text, nullable=False),
        sa.Column("fingerprint", sa.Text, nullable=False),
        sa.Column("definition", sa.Text, nullable=False),
        sa.Column("seen_at", sa.Double, nullable=False),
        sa.Column("edited_at", sa.Text, nullable=False),
        sa.Column("refused_at", sa.Double),
        sa.Column("refusal", sa.Text),
        sa.Index("seen_definitions_by_ensemble", "ensemble", "id"),
    )
