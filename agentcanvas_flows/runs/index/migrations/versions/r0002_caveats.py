"""A run's node errors, and the ways by which ground truth reached its agent."""

from alembic import op
from sqlalchemy import JSON, Column, Integer

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("runs", Column("with_node_errors", Integer, nullable=False, server_default="0"))
    op.add_column("runs", Column("privileged", JSON, nullable=False, server_default="[]"))
