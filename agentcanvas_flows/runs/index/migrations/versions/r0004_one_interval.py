"""One interval for each metric: that over scenes takes the place of the other."""

from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    # Release 0.1 stored no interval over scenes. Its narrow one must not pass for that, and
    # the next listing computes the right one from the run's folder.
    op.execute(
        """
        UPDATE run_metrics SET ci95_low = NULL, ci95_high = NULL WHERE run IN (
            SELECT run FROM episodes WHERE scene_id <> ''
            GROUP BY run HAVING COUNT(DISTINCT scene_id) >= 5
        )
        """
    )
    op.execute(
        """
        UPDATE run_metrics SET ci95_low = ci95_scenes_low, ci95_high = ci95_scenes_high
        WHERE ci95_scenes_low IS NOT NULL
        """
    )
    op.drop_column("run_metrics", "ci95_scenes_low")
    op.drop_column("run_metrics", "ci95_scenes_high")
