"""Read runs."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

from sqlalchemy import String, func, type_coerce
from sqlalchemy import select as select_columns
from sqlmodel import Session, col, select

from store.errors import Damaged
from store.references import KEPT
from store.tables import ERASED, Run, TaskLosses, TaskPredictions, TaskResult


def parse(text: str) -> Any:
    """Return the value of a column's JSON text."""
    try:
        return json.loads(text)
    except (ValueError, TypeError):
        raise Damaged from None


def _parsed(field: str) -> "cached_property[Any]":
    """Return a property that parses the JSON text in `field` when it is first read."""
    return cached_property(lambda summary: parse(getattr(summary, field)))


@dataclass
class Summary:
    """The columns of a run that lists show. Its JSON is parsed on first use, to load fast."""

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
    table_rows_json: str

    config = _parsed("config_json")
    changes = _parsed("changes_json")
    tags = _parsed("tags_json")
    table_rows = _parsed("table_rows_json")
    metrics = _parsed("metrics_json")
    """The cached value of each metric that is defined for the run."""


_DERIVED = {"task_count": func.json_array_length(Run.tasks)} | {
    f"{name}_json": type_coerce(getattr(Run, name), String)
    for name in ("config", "changes", "tags", "metrics", "table_rows")
}
_SUMMARIES = select_columns(
    *(_DERIVED[f.name] if f.name in _DERIVED else getattr(Run, f.name) for f in fields(Summary))
)


def _summaries(session: Session, condition: Any) -> list[Summary]:
    return [Summary(*row) for row in session.connection().execute(_SUMMARIES.where(condition))]


def summaries(session: Session) -> list[Summary]:
    """Return the runs that are not removed, oldest first."""
    return sorted(_summaries(session, KEPT), key=lambda run: run.id)


def summaries_of(session: Session, run_ids: Sequence[int]) -> list[Summary]:
    """Return the summaries of `run_ids`, in that order."""
    by_id = {run.id: run for run in _summaries(session, among(Run.id, run_ids))}
    return [by_id[run_id] for run_id in run_ids]


def changed_since(session: Session, revision: int) -> list[Summary]:
    """Return the runs that changed after `revision`, removed ones included."""
    return _summaries(session, col(Run.revision) > revision)


def ids(session: Session, *conditions: Any) -> list[int]:
    """Return the ids of the runs that meet `conditions` and are not removed, oldest first."""
    return list(session.exec(select(Run.id).where(KEPT, *conditions).order_by(col(Run.id))))


def plugin_sources(session: Session, fingerprints: set[Any]) -> list[str]:
    """Return the distinct plugin texts of the runs that have one of `fingerprints`."""
    query = select(Run.plugin_source).where(KEPT, among(Run.fingerprint, fingerprints)).distinct()
    return list(filter(None, session.exec(query))) if fingerprints else []


def _is_stale(stamp: str) -> Any:
    # SQLite can answer these ranges from the index, whereas != would scan all of it.
    own = col(Run.metric_set)
    return (own < stamp) | (own > stamp) | own.is_(None)


def count_stale(session: Session, stamp: str) -> int:
    """Count the runs whose `metric_set` is not `stamp`."""
    return session.exec(select(func.count()).where(_is_stale(stamp))).one()


def stale(session: Session, stamp: str, most: int) -> Sequence[Run]:
    """Return up to `most` of the runs that `count_stale` counts."""
    return session.exec(select(Run).where(_is_stale(stamp)).limit(most)).all()


def among(column: Any, values: Iterable[int | str]) -> Any:
    """Return the condition that `column` holds one of `values`, which are ids or hashes."""
    # They go in one JSON parameter, because SQLite limits the number of parameters.
    return column.in_(select(func.json_each(json.dumps(list(values))).table_valued("value").c[0]))


def runs(session: Session, run_ids: Sequence[int]) -> list[Run]:
    """Return the runs with `run_ids`, in that order."""
    by_id = {run.id: run for run in session.exec(select(Run).where(among(Run.id, run_ids)))}
    return [by_id[run_id] for run_id in run_ids]


def mentioning(session: Session, text: str) -> Iterable[Run]:
    """Return the runs whose config has `text` in a string, oldest first, removed ones included."""
    found = type_coerce(Run.config, String).contains(json.dumps(text)[1:-1], autoescape=True)
    query = select(Run).where(found, col(Run.removal).is_distinct_from(ERASED))
    return session.exec(query.order_by(col(Run.id)))


def results(
    session: Session, run_ids: Sequence[int], first: int = 0
) -> dict[int, list[TaskResult]]:
    """Return the results of each run's finished tasks from `first` on, in order, by run id."""
    by_run = defaultdict(list)
    query = select(TaskResult).where(among(TaskResult.run_id, run_ids), TaskResult.task >= first)
    for result in session.exec(query.order_by(col(TaskResult.run_id), col(TaskResult.task))):
        by_run[result.run_id].append(result)
    return by_run


def losses(session: Session, run_id: int) -> list[dict[str, list[float]]]:
    """Return the loss curves by name for each of a run's tasks, the current one included."""
    query = select(TaskLosses).where(TaskLosses.run_id == run_id).order_by(col(TaskLosses.task))
    return [row.curves for row in session.exec(query)]


def predictions(session: Session, run_id: int) -> dict[int, dict[str, str]]:
    """Return a run's packed predictions by task, for the tasks that recorded them."""
    query = select(TaskPredictions).where(TaskPredictions.run_id == run_id)
    return {row.task: row.packed for row in session.exec(query.order_by(col(TaskPredictions.task)))}


def parent_of(session: Session, run: Run) -> Run | None:
    """Return the run that `run` continues, even a removed one, or None if it is not stored."""
    number = re.fullmatch("run([0-9]{1,18})", str(run.config.get("parent")))
    parent = session.get(Run, int(number[1])) if number else None
    return parent if parent and parent.removal != ERASED else None
