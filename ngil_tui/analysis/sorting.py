"""The metrics that a store's runs have, and the order of runs by one of them."""

from collections.abc import Sequence

from sqlmodel import Session

from engine.errors import UsageError, unknown
from engine.evaluation.metrics import OWN_PREFIX, Metric, all_metrics, own_metric
from store import selection


def stored_metrics(session: Session) -> dict[str, Metric]:
    """Return every metric by name, including the numbers that the runs' methods recorded.

    A run caches only the values of those, so they all count as better when higher.
    """
    own = selection.metric_names(session, OWN_PREFIX)
    return all_metrics() | {name: own_metric(name, True) for name in own}


def find_metric(session: Session, name: str) -> Metric:
    """Return the metric that a user names, or raise a `UsageError`."""
    known, key = stored_metrics(session), name.strip().lower().replace("-", "_")
    if key not in known:
        raise UsageError(unknown("metric", name, known))
    return known[key]


def ranked(
    session: Session, run_ids: Sequence[int], metric: Metric, *, descending: bool
) -> list[int]:
    """Return `run_ids` in the order of their cached `metric`. Runs without a value come last."""
    values = selection.metric_values(session, metric.name)
    having = sorted(
        filter(values.__contains__, run_ids), key=values.__getitem__, reverse=descending
    )
    return having + [run_id for run_id in run_ids if run_id not in values]
