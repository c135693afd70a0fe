"""A run's node errors, and the ways by which ground truth reached its agent."""

from alembic import op
from sqlalchemy import JSON, Column, Integer
from sqlalchemy.dialects.postgresql import JSONB

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("runs", Column("with_node_errors", Integer, nullable=False, server_default="0"))
    ways = JSON().with_variant(JSONB, "postgresql")
    op.add_column("runs", Column("privileged", ways, nullable=False, server_default="[]"))
