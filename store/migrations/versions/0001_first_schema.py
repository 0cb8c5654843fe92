"""Create the tables of runs, their results and losses, and the queue's settings."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _required(**types: type[sa.types.TypeEngine]) -> list[sa.Column]:  # type: ignore[type-arg]
    return [sa.Column(name, kind, nullable=False) for name, kind in types.items()]


def _optional(**types: type[sa.types.TypeEngine]) -> list[sa.Column]:  # type: ignore[type-arg]
    return [sa.Column(name, kind) for name, kind in types.items()]


def _task_key() -> list[sa.Column[int]]:
    run = sa.ForeignKey("run.id", ondelete="CASCADE")
    return [
        sa.Column("run_id", sa.Integer, run, primary_key=True),
        sa.Column("task", sa.Integer, primary_key=True),
    ]


def upgrade() -> None:
    """Create the tables and the single row of the queue's settings."""
    op.create_table(
        "run",
        sa.Column("id", sa.Integer, primary_key=True),
        *_required(revision=sa.Integer, status=sa.String, identity=sa.String, note=sa.String),
        *_required(tasks_done=sa.Integer, task_progress=sa.Float, task_seconds=sa.Float),
        *_required(seconds=sa.Float, created_at=sa.Float, upper_bound=sa.Boolean),
        *_optional(name=sa.String, removal=sa.Integer, fingerprint=sa.String, error=sa.String),
        *_optional(position=sa.Integer, owner=sa.String, host=sa.String, pid=sa.Integer),
        *_optional(started_at=sa.Float, finished_at=sa.Float, cancel_asked_at=sa.Float),
        *_optional(fap=sa.Float, faf=sa.Float, accuracy=sa.Float, plugin_source=sa.String),
        *_required(tags=sa.JSON, config=sa.JSON, environment=sa.JSON, axes=sa.JSON),
        *_required(tasks=sa.JSON, leftover=sa.JSON, versions=sa.JSON, changes=sa.JSON),
        *_optional(worker=sa.String),
        *_required(interruptions=sa.Integer),
        sqlite_autoincrement=True,
    )
    for columns in (["revision"], ["name"], ["identity"], ["status", "position"]):
        op.create_index(f"ix_run_{'_'.join(columns)}", "run", columns)
    op.create_table(
        "task_result",
        *_task_key(),
        *_required(scores=sa.JSON, seconds=sa.Float, model_bytes=sa.Integer),
        *_required(memory_bytes=sa.Integer, peak_memory_bytes=sa.Integer),
    )
    op.create_table("task_losses", *_task_key(), *_required(curves=sa.JSON))
    op.create_table(
        "queue_settings",
        sa.Column("id", sa.Integer, primary_key=True),
        *_required(paused=sa.Boolean, workers=sa.Integer, busy_since=sa.Float),
        *_optional(scheduler=sa.String, cluster_workers=sa.Integer),
        *_required(notices=sa.JSON),
    )
    op.execute("INSERT INTO queue_settings VALUES (1, 0, 1, 0, NULL, NULL, '[]')")
