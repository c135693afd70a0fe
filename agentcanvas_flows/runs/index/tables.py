"""The schema of the index. A change here needs a migration, and its id in REVISIONS."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Integer,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    false,
)
from sqlalchemy.dialects.postgresql import JSONB

# Oldest first. Listed here so that checking the version needs no alembic.
REVISIONS = ("0001", "0002", "0003", "0004", "0005", "0006")
# Not alembic's default, which another application in the database may be using.
VERSION_TABLE = "agentcanvas_index_version"

metadata = MetaData()

runs = Table(
    "runs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("out_dir", Text, nullable=False),
    Column("run_id", Text, nullable=False),
    Column("stamp", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("error", Text),
    Column("graph_name", Text, nullable=False),
    Column("split", Text, nullable=False),
    Column("split_size", BigInteger),
    Column("total", Integer, nullable=False),
    Column("completed", Integer, nullable=False),
    Column("errors", Integer, nullable=False),
    Column("pending", Integer, nullable=False),
    Column("coverage", Text, nullable=False),
    Column("created_at", Text, nullable=False),
    Column("finished_at", Text),
    Column("elapsed_sec", Double, nullable=False),
    Column("with_node_errors", Integer, nullable=False, server_default="0"),
    Column(
        "privileged", JSON().with_variant(JSONB, "postgresql"), nullable=False, server_default="[]"
    ),
    # Not `name`, which queries that join run_metrics use without a table.
    Column("run_name", Text),
    Column("tags", JSON().with_variant(JSONB, "postgresql"), nullable=False, server_default="[]"),
    Column("so_far", Boolean, nullable=False, server_default=false()),
    Column(
        "lower_is_better",
        JSON().with_variant(JSONB, "postgresql"),
        nullable=False,
        server_default="[]",
    ),
    Column("headline", Text),
    UniqueConstraint("out_dir", "run_id", name="uq_runs_folder"),
)

run_metrics = Table(
    "run_metrics",
    metadata,
    Column("run", Integer, ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    Column("name", Text, primary_key=True),
    Column("mean", Double),
    Column("ci95_low", Double),
    Column("ci95_high", Double),
    Column("n", Integer, nullable=False),
    Column("mean_completed", Double),
    Column("bound_low", Double),
    Column("bound_high", Double),
)

episodes = Table(
    "episodes",
    metadata,
    Column("run", Integer, ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    Column("key", Text, primary_key=True),
    Column("episode_index", BigInteger, nullable=False),
    Column("episode_id", Text, nullable=False),
    Column("scene_id", Text, nullable=False),
    Column("task_id", Text),
    Column("instruction", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("error", Text),
    Column("step_count", BigInteger, nullable=False),
    Column("elapsed_sec", Double, nullable=False),
)

episode_metrics = Table(
    "episode_metrics",
    metadata,
    Column("run", Integer, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("value", Double, nullable=False),
    ForeignKeyConstraint(["run", "key"], ["episodes.run", "episodes.key"], ondelete="CASCADE"),
)
