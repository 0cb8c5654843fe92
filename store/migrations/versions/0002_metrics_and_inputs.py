"""Cache a run's metrics in one JSON column, and record its graphs and checkpoints by content."""

import re
from pathlib import Path

import sqlalchemy as sa
from alembic import op

from store.checkpoints import digest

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
        table.add_column(sa.Column("graphs", sa.JSON, nullable=False, server_default="[]"))
        table.add_column(sa.Column("from_bundle", sa.Boolean, nullable=False, server_default="0"))
    op.execute("DELETE FROM sqlite_sequence WHERE name = 'run'")
    op.execute("UPDATE sqlite_sequence SET name = 'run' WHERE name = 'old run'")
    op.execute("UPDATE run SET metric_set = '' WHERE tasks_done > 0")
    op.create_index("ix_run_metric_set", "run", ["metric_set"])
    # Only an imported run has started without recording a host.
    op.execute("UPDATE run SET from_bundle = 1 WHERE host IS NULL AND started_at IS NOT NULL")
    op.add_column("task_result", sa.Column("checkpoint_digest", sa.String))
    op.add_column(
        "queue_settings", sa.Column("slurm", sa.JSON, nullable=False, server_default="{}")
    )
    _record_checkpoints(op.get_bind())
    _add_evidence()
    _prepare_filters()


def _add_evidence() -> None:
    """Add the places for a method's own numbers and for the test nodes' predicted classes."""
    op.add_column("task_result", sa.Column("numbers", sa.JSON, nullable=False, server_default="{}"))
    op.create_table(
        "task_predictions",
        sa.Column(
            "run_id", sa.Integer, sa.ForeignKey("run.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("task", sa.Integer, primary_key=True),
        sa.Column("packed", sa.JSON, nullable=False),
    )


def _prepare_filters() -> None:
    """Index the short columns, and keep a copy of each option and metric in `run_value`."""
    columns = ["id", "removal", "status", "seconds", "fingerprint", "name", "tags", "note"]
    op.create_index("ix_run_filter", "run", columns, sqlite_where=sa.text("removal IS NULL"))
    op.create_table(
        "run_value",
        sa.Column("is_metric", sa.Boolean, primary_key=True),
        sa.Column("key", sa.String, primary_key=True),
        sa.Column("run_id", sa.Integer, primary_key=True),
        sa.Column("value", sa.String, nullable=False),
        sqlite_with_rowid=False,
    )
    for is_metric, column in enumerate(("config", "metrics")):
        add = _add_values(is_metric, column)
        drop = (
            f"DELETE FROM run_value WHERE is_metric = {is_metric} AND run_id = old.id "
            f"AND key IN (SELECT key FROM {_members(f'old.{column}')})"
        )
        for name, event, body in (
            ("added", "INSERT", add),
            ("changed", f"UPDATE OF {column}", f"{drop}; {add}"),
            ("deleted", "DELETE", drop),
        ):
            op.execute(f"CREATE TRIGGER {column}_{name} AFTER {event} ON run BEGIN {body}; END")
        op.execute(_add_values(is_metric, column, "run AS new, "))


def _add_values(is_metric: int, column: str, source: str = "") -> str:
    # Given two paths, SQLite returns an array of the stored texts, with no number converted.
    pair = f"json_extract(new.{column}, fullkey, '$[0]')"
    value = f"substr({pair}, 2, length({pair}) - length('[,null]'))"
    # No filter can name the keys that are left out, and `fullkey` is not always a path to them.
    return (
        f"INSERT OR REPLACE INTO run_value SELECT {is_metric}, key, new.id, {value} "
        f"FROM {source}{_members(f'new.{column}')} "
        """WHERE key GLOB '[A-Za-z_]*' AND key NOT GLOB '*[".[\\]*'"""
    )


def _members(value: str) -> str:
    return f"json_each(CASE WHEN json_valid({value}) THEN {value} END)"


def _record_checkpoints(connection: sa.Connection) -> None:
    """Tie each checkpoint that is on disk now to its task. Only the file's index is read."""
    if not (database := connection.exec_driver_sql("PRAGMA database_list").all()[0].file):
        return
    for file in Path(database).parent.glob("checkpoints/run*/task*.pt"):
        if named := re.fullmatch(
            "run([0-9]{1,18})/task([0-9]{1,9})", f"{file.parent.name}/{file.stem}"
        ):
            connection.exec_driver_sql(
                "UPDATE task_result SET checkpoint_digest = ? WHERE run_id = ? AND task = ?",
                (digest(file), int(named[1]), int(named[2]) - 1),
            )
