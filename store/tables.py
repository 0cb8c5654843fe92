"""The database tables. Change them together with a migration; a test checks that they agree."""

import time
from enum import StrEnum
from typing import Any

from sqlalchemy import JSON, Index, inspect, text
from sqlmodel import Field, SQLModel

NEXT_REVISION = text("(SELECT coalesce(max(revision), 0) + 1 FROM run)")
_FILTERED = ("id", "removal", "status", "seconds", "fingerprint", "name", "tags", "note")


class Status(StrEnum):
    """The state of a run. `lost` means that its process died."""

    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"
    LOST = "lost"


ACTIVE = (Status.QUEUED, Status.RUNNING)
RESUMABLE = (Status.FAILED, Status.CANCELLED, Status.LOST)
SLURM = "slurm"
ERASED = 0
STALE = ""


# SQLModel inspects a default factory's signature for each new row. For `list`, `dict` and other
# built-ins that takes most of the time of creating a run, and for these functions almost none.
def _new_list() -> list[Any]:
    return []


def _new_dict() -> dict[str, Any]:
    return {}


def _now() -> float:
    return time.time()


class Run(SQLModel, table=True):
    """One training run: its options, labels, status and cached metrics."""

    __table_args__ = (
        Index("ix_run_status_position", "status", "position"),
        Index("ix_run_filter", *_FILTERED, sqlite_where=text("removal IS NULL")),
        {"sqlite_autoincrement": True},
    )

    id: int = Field(default=None, primary_key=True)
    revision: int = Field(
        default=None,
        index=True,
        sa_column_kwargs={"default": NEXT_REVISION, "onupdate": NEXT_REVISION},
    )
    """Increases with each change to any run, so that a reader can ask for the changes only."""

    name: str | None = Field(default=None, index=True)
    tags: list[str] = Field(default_factory=_new_list, sa_type=JSON)
    note: str = ""
    table_rows: list[dict[str, Any]] = Field(
        default_factory=_new_list, sa_type=JSON, sa_column_kwargs={"server_default": "[]"}
    )
    """The rows of experiment files that the run is in, each as the fields of a `TableRow`."""
    removal: int | None = None
    """The number of the `rm` that removed the run, ERASED once it is pruned, or else None."""

    config: dict[str, Any] = Field(sa_type=JSON)
    changes: dict[str, Any] = Field(default_factory=_new_dict, sa_type=JSON)
    """The options that differ from the defaults of its method, data set and protocol."""
    identity: str = Field(default="", index=True)
    """Runs with the same identity, fingerprint, threads and device give the same result."""
    environment: dict[str, str] = Field(default_factory=_new_dict, sa_type=JSON)
    """The variables that the run was created or last resumed with."""
    graphs: list[dict[str, Any]] = Field(
        default_factory=_new_list, sa_type=JSON, sa_column_kwargs={"server_default": "[]"}
    )
    """The content hashes of the run's graph and of its ancestors' graphs."""
    from_bundle: bool = Field(default=False, sa_column_kwargs={"server_default": "0"})
    """Whether the run, or one that it repeats, was imported. Its paths are another machine's."""
    lacks_node_data: bool = Field(default=False, sa_column_kwargs={"server_default": "0"})
    """Whether the run came in a bundle that left out its nodes' records, its cells and its log."""
    plugin_source: str | None = None
    """The text of the user's own method file."""

    fingerprint: str | None = None
    """A hash of the run's data and tasks. It is set at planning and again at the start."""

    # Known once the run starts.
    axes: dict[str, Any] = Field(default_factory=_new_dict, sa_type=JSON)
    tasks: list[dict[str, Any]] = Field(default_factory=_new_list, sa_type=JSON)
    leftover: list[str] = Field(default_factory=_new_list, sa_type=JSON)
    versions: dict[str, str] = Field(default_factory=_new_dict, sa_type=JSON)
    upper_bound: bool = False

    status: str = Status.QUEUED
    error: str | None = None
    position: int | None = None
    """The place in the queue; None for a run in the foreground."""
    owner: str | None = None
    """The name of the lock that is held by the process that trains the run."""
    host: str | None = None
    pid: int | None = None
    worker: str | None = None
    """The cluster's worker that trains the run, or last did; None for this machine."""
    interruptions: int = 0
    """How many times the cluster lost the run since it last finished a task."""
    created_at: float = Field(default_factory=_now)
    started_at: float | None = None
    finished_at: float | None = None
    cancel_asked_at: float | None = None

    tasks_done: int = 0
    task_progress: float = 0.0
    """The finished fraction of the current task."""
    task_seconds: float = 0.0
    """The time spent on the current task."""

    # These are derived from the finished tasks' results, so that a list reads only this table.
    seconds: float = 0.0
    metrics: dict[str, Any] = Field(
        default_factory=_new_dict, sa_type=JSON, sa_column_kwargs={"server_default": "{}"}
    )
    """The value of each metric that is defined for this run, in its headline view, and which test
    nodes its scores lack, if any."""
    metric_set: str | None = Field(default=None, index=True)
    """A stamp of the options and metrics that ngil had when it wrote `config` and `metrics`. With
    any other value, such as STALE, both are brought up to date when the store is opened."""

    def cloned(self, **changes: Any) -> "Run":
        """Return a copy of an unstored run, with which it shares its lists and dictionaries.

        It is filled as SQLAlchemy fills a loaded row, which is twenty times as fast as `Run(...)`.
        """
        run = inspect(Run).class_manager.new_instance()
        vars(run).update(vars(self) | vars(run) | changes, created_at=_now())
        return run


class RunValue(SQLModel, table=True):
    """A copy of one option or cached metric of a run, so that filters need not parse its row.

    Triggers on the run table write it. A migration that rebuilds that table must create them again.
    """

    __tablename__ = "run_value"
    __table_args__ = ({"sqlite_with_rowid": False},)

    is_metric: bool = Field(primary_key=True)
    key: str = Field(primary_key=True)
    run_id: int = Field(primary_key=True)
    value: str
    """The value's JSON, exactly as the run has it."""


class TaskResult(SQLModel, table=True):
    """The scores and costs of one finished task of a run. Tasks count from 0."""

    __tablename__ = "task_result"

    run_id: int = Field(foreign_key="run.id", primary_key=True, ondelete="CASCADE")
    task: int = Field(primary_key=True)
    scores: dict[str, Any] = Field(sa_type=JSON)
    """This task's row of the matrix, by split and view."""
    seconds: float
    model_bytes: int
    memory_bytes: int
    peak_memory_bytes: int
    checkpoint_digest: str | None = None
    """Identifies the checkpoint of this task, so that no other file is taken for it."""
    numbers: dict[str, Any] = Field(
        default_factory=dict, sa_type=JSON, sa_column_kwargs={"server_default": "{}"}
    )
    """The numbers that the method recorded during this task, by name."""
    # These are empty for the runs of 0.2.0 and before.
    train_seconds: float | None = None
    inference_seconds: float | None = None
    parameter_count: int | None = None


class TaskPredictions(SQLModel, table=True):
    """The predicted class of test nodes after one task, kept apart as few commands read it."""

    __tablename__ = "task_predictions"

    run_id: int = Field(foreign_key="run.id", primary_key=True, ondelete="CASCADE")
    task: int = Field(primary_key=True)
    packed: dict[str, str] = Field(sa_type=JSON)


class TaskLosses(SQLModel, table=True):
    """The loss curves of one task, kept apart from its result as they are large and grow."""

    __tablename__ = "task_losses"

    run_id: int = Field(foreign_key="run.id", primary_key=True, ondelete="CASCADE")
    task: int = Field(primary_key=True)
    curves: dict[str, list[float]] = Field(sa_type=JSON)


class QueueSettings(SQLModel, table=True):
    """The queue's settings. The table has one row."""

    __tablename__ = "queue_settings"

    id: int = Field(default=1, primary_key=True)
    paused: bool = False
    workers: int = 1
    busy_since: float = 0.0
    """When a run was last added to an idle queue."""
    scheduler: str | None = None
    """The address of the Dask scheduler that gets the runs, or SLURM, or None for this machine."""
    slurm: dict[str, Any] = Field(
        default_factory=dict, sa_type=JSON, sa_column_kwargs={"server_default": "{}"}
    )
    """The options of the SLURM jobs, as they were last given."""
    cluster_workers: int | None = None
    """How many of its workers take runs, while the supervisor is connected to it."""
    notices: list[str] = Field(default_factory=_new_list, sa_type=JSON)
    """Messages that say why the cluster, or some of its workers, cannot take runs."""


class Preference(SQLModel, table=True):
    """A choice that the user keeps with the store, such as a named filter."""

    key: str = Field(primary_key=True)
    value: Any = Field(sa_type=JSON)
