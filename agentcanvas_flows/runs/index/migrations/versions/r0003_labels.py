"""A run's name and tags, and each metric's interval over scenes."""

from alembic import op
from sqlalchemy import JSON, Column, Double, Text
from sqlalchemy.dialects.postgresql import JSONB

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("runs", Column("run_name", Text))
    tags = JSON().with_variant(JSONB, "postgresql")
    op.add_column("runs", Column("tags", tags, nullable=False, server_default="[]"))
    op.add_column("run_metrics", Column("ci95_scenes_low", Double))
    op.add_column("run_metrics", Column("ci95_scenes_high", Double))
