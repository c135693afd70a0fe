"""Whether a run's scores are only those so far, and of which metrics less is better."""

from alembic import op
from sqlalchemy import JSON, Boolean, Column, false
from sqlalchemy.dialects.postgresql import JSONB

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("runs", Column("so_far", Boolean, nullable=False, server_default=false()))
    names = JSON().with_variant(JSONB, "postgresql")
    op.add_column("runs", Column("lower_is_better", names, nullable=False, server_default="[]"))
