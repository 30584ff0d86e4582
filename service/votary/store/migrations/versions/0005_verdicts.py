"""Each running experiment's latest verdicts, so that any worker can give them to Prometheus."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("experiments", sa.Column("verdicts", sa.Text))
