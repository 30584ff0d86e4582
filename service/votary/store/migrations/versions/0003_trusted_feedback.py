"""Trusted feedback, and the workers that are recording.

Nobody knows who sent the feedback that is already stored, so it counts as untrusted. Trust is in a log's name
(see votary/records/feedback_logs.py), so no chunk is rewritten. That also keeps what replicas of the previous
release accept during a rolling upgrade.
"""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "recording_workers",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("recorded_until", sa.Double, nullable=False),
    )
