"""Tasks that are periods of time, in which classes recur."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np

from engine.data.graph import UNLABELLED, Dataset, Times
from engine.data.times import as_seconds, node_times, span_text
from engine.errors import UsageError
from engine.scenario.cuts.base import Cut
from engine.scenario.plan import Mask, Plan, task_of_nearest
from engine.scenario.protocol import MOST_PERIODS, Protocol
from engine.scenario.splits import split_each_task


class ByTime(Cut):
    """Gives each task the nodes whose time falls in one period."""

    contract_options: ClassVar[Mapping[str, Any]] = {"periods": [1, 2]}

    def plan(self, dataset: Dataset, protocol: Protocol, seed: int) -> Plan:
        time, labels, notes = node_times(dataset), dataset.labels, []
        if time is None or np.isnan(time[labels != UNLABELLED]).all():
            raise UsageError(
                "The time setting needs a time for each node, and this graph has none. Import it "
                "with --time or --edge-time, add an array named time to its npz, set data.time on "
                "a Data, or choose another protocol."
            )
        assert protocol.periods
        undated = np.isnan(time)
        scored = ~undated & (labels != UNLABELLED)
        starts = period_starts(time[scored], protocol.periods)
        task_of = task_of_nearest(dataset.graph, np.searchsorted(starts, time, "right"), undated)

        edges_before = None
        if dataset.edge_time is not None:
            if protocol.stream_batch:
                raise UsageError(
                    "An online run cannot bring in edges at their own times. Drop stream_batch, or "
                    "import the graph with --time and without --edge-time."
                )
            edges_before = [*as_seconds(starts).tolist(), math.inf]
            # A node with no time and no edge has not appeared, so it must not be in the first task.
            task_of[undated & (dataset.graph.degrees == 0)] = len(starts)

        tasks = range(len(starts) + 1)
        members = {task: scored & (task_of == task) for task in tasks}
        classes, roles = split_each_task(dataset, members, protocol, seed)
        periods = [span_text(time[~undated & (task_of == task)]) for task in tasks]
        if isinstance(asked := protocol.periods, int) and len(periods) < asked:
            notes.append(
                f"Periods: {len(periods)}, not {asked}, as there are too few distinct times."
            )
        if undated.any():
            notes.append(
                f"Nodes without a time ({undated.sum():,}) arrive with the nearest node that has "
                "one, and are never scored."
            )
        if unlabelled := np.count_nonzero(~undated & ~scored):
            notes.append(f"Unlabelled nodes ({unlabelled:,}) arrive in their period, unscored.")
        return Plan(classes, [], task_of, roles, periods, notes, edges_before=edges_before)

    def axes(self, protocol: Protocol, plan: Plan) -> dict[str, Any]:
        edges = {"edges_before": plan.edges_before[:-1]} if plan.edges_before else {}
        return {"periods": plan.periods, **edges}

    def times(self, dataset: Dataset) -> Times | None:
        return node_times(dataset)

    def one_task(self, classes: int) -> dict[str, Any]:
        return {"periods": 1}

    def plan_new_nodes(
        self, dataset: Dataset, is_old: Mask, protocol: Protocol, seed: int
    ) -> tuple[Dataset, Plan]:
        """Give old nodes the earliest new node's time, so that the first period starts there."""
        if (time := node_times(dataset)) is not None:
            first = np.sort(time[dataset.labels != UNLABELLED])[0]
            dataset = replace(dataset, time=np.where(is_old, first, time))
        return super().plan_new_nodes(dataset, is_old, protocol, seed)


def period_starts(times: Times, periods: int | str | Sequence[int | float | str]) -> Times:
    """Return the start of each period after the first. No period is left without a time."""
    values, counts = np.unique(times, return_counts=True)
    if isinstance(periods, int):
        return values[_even_cuts(counts, min(periods, len(values)))]
    if isinstance(periods, str):
        return _calendar_starts(values, periods)

    starts = np.array([_as_time(boundary, times) for boundary in periods])
    if any(earlier >= later for earlier, later in pairwise(starts)):
        raise UsageError(f"periods = {periods} must rise. List each boundary once, earliest first.")
    filled = np.bincount(np.searchsorted(starts, values, "right"), minlength=len(starts) + 1)
    if not filled.all():
        raise UsageError(
            f"periods = {periods} leaves period {filled.argmin() + 1} without a labelled node. "
            f"Each boundary begins a new period, and the times are {span_text(times)}."
        )
    return starts


def _calendar_starts(times: Times, unit: str) -> Times:
    """Return the start of each year, month or week that has one of `times`, after the first."""
    if times.dtype.kind == "M":
        # NumPy's weeks begin on Thursday, and ISO 8601's on Monday.
        shift = np.timedelta64(3 * (unit == "week"), "D")
        floors = (times + shift).astype(f"datetime64[{unit[0].upper()}]").astype(
            times.dtype
        ) - shift
    elif unit == "year" and 1000 <= times.min() <= times.max() < 10_000:
        floors = np.floor(times).astype(times.dtype)
    else:
        raise UsageError(
            f"periods={unit} needs dates, and this graph's times are {span_text(times)}. Give a "
            "count or a list of boundaries, or import the times as dates."
        )
    if len(starts := np.unique(floors)) > MOST_PERIODS:
        raise UsageError(
            f"periods={unit} makes {len(starts):,} tasks, and the limit is {MOST_PERIODS}. Choose "
            "longer periods."
        )
    return starts[1:]


def _even_cuts(counts: np.ndarray, parts: int) -> list[int]:
    """Return the indices that cut `counts` into `parts` with about equal sums.

    Each cut is chosen in turn, nearest to an equal share of what remains.
    """
    before, cuts = np.concatenate([[0], np.cumsum(counts)]), [0]
    for left in range(parts, 1, -1):
        first, last = cuts[-1] + 1, len(counts) - left + 1
        target = before[cuts[-1]] + (before[-1] - before[cuts[-1]]) / left
        cuts.append(first + int(np.abs(before[first : last + 1] - target).argmin()))
    return cuts[1:]


def _as_time(boundary: int | float | str, times: Times) -> Any:
    """Read a period's boundary. For dates, 2020 and 2020-06 mean the first day of each."""
    dated = times.dtype.kind == "M"
    if not dated and not isinstance(boundary, str):
        return boundary
    if dated and re.fullmatch(r"[0-9]{4}(-[-0-9T:]+)?", str(boundary)):
        try:
            return np.datetime64(str(boundary), "s")
        except ValueError:
            pass
    raise UsageError(
        f"Cannot use {boundary!r} in periods: this graph's times are {span_text(times)}. "
        f"Write each boundary as {'a date, as in 2020-06-30' if dated else 'a number'}."
    )
