"""What each version with `adapt: true` has learned, and the weights of its earlier revisions."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "adaptations",
        sa.Column("ensemble", sa.Text, primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True),
        sa.Column("since", sa.Double, nullable=False),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("newest", sa.Integer, nullable=False),
        sa.Column("parameters", sa.Text),
        sa.Column("learned_from", sa.Text),
        sa.Column("paused", sa.Text),
    )
    op.create_table(
        "revisions",
        sa.Column("ensemble", sa.Text, primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True),
        sa.Column("revision", sa.Integer, primary_key=True),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("labels", sa.Integer, nullable=False),
        sa.Column("weights", sa.Text, nullable=False),
    )
