"""Read runs."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

from sqlalchemy import String, func, type_coerce
from sqlalchemy import select as select_columns
from sqlmodel import Session, col, select

from store.errors import Damaged
from store.references import KEPT
from store.tables import Run, TaskLosses, TaskResult

_IDS_A_QUERY = 10_000


def parsed(stored: str) -> Any:
    try:
        return json.loads(stored)
    except (ValueError, TypeError):
        raise Damaged("a value cannot be read") from None


@dataclass
class Summary:
    """A run as a list shows it. Far cheaper to load than a `Run`: its JSON is parsed on use."""

    id: int
    revision: int
    removal: int | None
    name: str | None
    note: str
    status: str
    position: int | None
    worker: str | None
    fingerprint: str | None
    plugin_source: str | None
    upper_bound: bool
    cancel_asked_at: float | None
    tasks_done: int
    task_progress: float
    task_seconds: float
    seconds: float
    task_count: int
    config_json: str
    changes_json: str
    tags_json: str
    metrics_json: str

    @cached_property
    def config(self) -> dict[str, Any]:
        return parsed(self.config_json)

    @cached_property
    def changes(self) -> dict[str, Any]:
        return parsed(self.changes_json)

    @cached_property
    def tags(self) -> list[str]:
        return parsed(self.tags_json)

    @cached_property
    def metrics(self) -> dict[str, float]:
        """The cached value of each metric that is defined for the run."""
        return parsed(self.metrics_json)


_DERIVED = {"task_count": func.json_array_length(Run.tasks)} | {
    f"{name}_json": type_coerce(getattr(Run, name), String)
    for name in ("config", "changes", "tags", "metrics")
}
_SUMMARIES = select_columns(
    *(_DERIVED[f.name] if f.name in _DERIVED else getattr(Run, f.name) for f in fields(Summary))
)


def _summaries(session: Session, condition: Any) -> list[Summary]:
    return [Summary(*row) for row in session.connection().execute(_SUMMARIES.where(condition))]


def summaries(session: Session) -> list[Summary]:
    """The runs that are not removed, oldest first."""
    return sorted(_summaries(session, KEPT), key=lambda run: run.id)


def summaries_of(session: Session, run_ids: Sequence[int]) -> list[Summary]:
    chunks = (_summaries(session, col(Run.id).in_(chunk)) for chunk in _in_chunks(run_ids))
    by_id = {run.id: run for chunk in chunks for run in chunk}
    return [by_id[run_id] for run_id in run_ids]


def changed_since(session: Session, revision: int) -> list[Summary]:
    """The runs that changed after `revision`, removed ones included."""
    return _summaries(session, col(Run.revision) > revision)


def ids(session: Session, *conditions: Any) -> list[int]:
    """Of the runs that are not removed, oldest first."""
    return list(session.exec(select(Run.id).where(KEPT, *conditions).order_by(col(Run.id))))


def _is_stale(metric_set: str) -> Any:
    # SQLite can answer two ranges from the index, whereas != would scan all of it.
    return (col(Run.metric_set) < metric_set) | (col(Run.metric_set) > metric_set)


def count_stale(session: Session, metric_set: str) -> int:
    """Count the runs whose cached metrics were computed for another set than `metric_set`."""
    return session.exec(select(func.count()).where(_is_stale(metric_set))).one()


def stale_configs(session: Session, metric_set: str, most: int) -> dict[int, dict[str, Any]]:
    """Return the configs, by run id, of up to `most` of the runs that `count_stale` counts."""
    query = select(Run.id, Run.config).where(_is_stale(metric_set)).limit(most)
    return {run_id: dict(config) for run_id, config in session.exec(query)}


def _in_chunks(run_ids: Sequence[int]) -> list[Sequence[int]]:
    return [run_ids[start : start + _IDS_A_QUERY] for start in range(0, len(run_ids), _IDS_A_QUERY)]


def runs(session: Session, run_ids: Sequence[int]) -> list[Run]:
    by_id = {
        run.id: run
        for chunk in _in_chunks(run_ids)
        for run in session.exec(select(Run).where(col(Run.id).in_(chunk)))
    }
    return [by_id[run_id] for run_id in run_ids]


def results(session: Session, run_ids: Sequence[int]) -> dict[int, list[TaskResult]]:
    """Each run's finished tasks, in order."""
    by_run = defaultdict(list)
    for chunk in _in_chunks(run_ids):
        query = select(TaskResult).where(col(TaskResult.run_id).in_(chunk))
        for result in session.exec(query.order_by(col(TaskResult.run_id), col(TaskResult.task))):
            by_run[result.run_id].append(result)
    return by_run


def losses(session: Session, run_id: int) -> list[dict[str, list[float]]]:
    """The named curves of each task, the one under way included."""
    query = select(TaskLosses).where(TaskLosses.run_id == run_id).order_by(col(TaskLosses.task))
    return [row.curves for row in session.exec(query)]
