"""Keep each run's metrics in its row of the run table, so that lists need not load results.

A run also records which set of metrics it holds. When the registry changes, the runs that hold
another set are recomputed from their results, so a new metric needs no migration.
"""

import zlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from sqlmodel import Session, update

from engine.evaluation.metrics import all_metrics
from ngil_tui.analysis import coverage, marks
from ngil_tui.analysis.report import metric_values
from store import queries
from store.database import Store
from store.errors import Unwritable
from store.tables import Run

_RUNS_PER_TRANSACTION = 500


def _metric_set() -> str:
    versions = sorted((name, metric.version) for name, metric in all_metrics().items())
    return f"{zlib.crc32(repr([versions, coverage.CACHE_KEY]).encode()):08x}"


def cached_columns(config: dict[str, Any], results: Sequence[Any]) -> dict[str, Any]:
    """Return the `metrics` and `metric_set` columns of a run with this config and these results."""
    values = metric_values(config, results)
    defined: dict[str, Any] = {name: value for name, value in values.items() if value is not None}
    if gaps := coverage.find_gaps(results, config["view"]):
        defined[coverage.CACHE_KEY] = gaps
    if results and results[-1].scores["test"].get("local", {}).get("task_given"):
        defined[marks.CACHE_KEY] = 1
    return {"metrics": defined, "metric_set": _metric_set()}


def refresh(store: Store, notify: Callable[[str], None] = lambda _: None) -> None:
    """Recompute the metrics of stale runs, and tell `notify` if there are many.

    If the store cannot be written, the values go into a temporary copy, which it then reads.
    """
    with store.reading() as session:
        stale = queries.count_stale(session, _metric_set())
    if stale > _RUNS_PER_TRANSACTION:
        notify(f"Computing the metrics of {stale:,} runs that an earlier version stored.")
    try:
        _recompute(store.writing, stale)
    except Unwritable:
        _recompute(store.writing_to_copy, stale)


def _recompute(transaction: Callable[[], AbstractContextManager[Session]], count: int) -> None:
    """Work in short transactions, so that running runs can write between them."""
    for _ in range(0, count, _RUNS_PER_TRANSACTION):
        with transaction() as session:
            configs = queries.stale_configs(session, _metric_set(), _RUNS_PER_TRANSACTION)
            results = queries.results(session, list(configs))
            if rows := [{"id": i} | cached_columns(c, results[i]) for i, c in configs.items()]:
                session.exec(update(Run), params=rows)
