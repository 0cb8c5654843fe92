"""Replace a run's fap, faf and accuracy columns with one JSON column of cached metrics."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    """Rebuild the run table, and mark the runs that have results as needing their metrics."""
    # Rebuilding resets the id counter to the highest id in the table. After a repair that lost
    # the newest runs it is higher than that, and their ids must not be given out again.
    op.execute("UPDATE sqlite_sequence SET name = 'old run' WHERE name = 'run'")
    with op.batch_alter_table("run", table_kwargs={"sqlite_autoincrement": True}) as table:
        for name in ("fap", "faf", "accuracy"):
            table.drop_column(name)
        table.add_column(sa.Column("metrics", sa.JSON, nullable=False, server_default="{}"))
        table.add_column(sa.Column("metric_set", sa.String))
    op.execute("DELETE FROM sqlite_sequence WHERE name = 'run'")
    op.execute("UPDATE sqlite_sequence SET name = 'run' WHERE name = 'old run'")
    op.execute("UPDATE run SET metric_set = '' WHERE tasks_done > 0")
    op.create_index("ix_run_metric_set", "run", ["metric_set"])
