"""The ways to cut a graph into tasks: by class, by domain, by time and by a plugin."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from engine.data.graph import UNLABELLED, Dataset, Times, as_seconds, node_times, span_text
from engine.errors import UsageError, unknown
from engine.scenario.plan import DROPPED, Mask, Plan, task_of_nearest
from engine.scenario.protocol import MOST_PERIODS, Protocol
from engine.scenario.splits import split, split_each_task
from engine.seeding import random_stream
from engine.user_code.loading import function_in, text_of
from engine.user_code.stored import PluginError, code_digest

_MOST_DOMAINS = 1000


class Cut(ABC):
    """A way to cut a graph into tasks. A subclass needs only `plan`."""

    contract_options: ClassVar[Mapping[str, Any]] = {}
    """The options that make three tasks of the graph in `engine.contract.graphs`."""

    @abstractmethod
    def plan(self, dataset: Dataset, protocol: Protocol, seed: int) -> Plan:
        """Assign each node of `dataset` to a task and a role."""

    def axes(self, protocol: Protocol, plan: Plan) -> dict[str, Any]:
        """Return the tasks' entries in the fingerprint. Equal tasks must give equal entries."""
        return {}

    def times(self, dataset: Dataset) -> Times | None:
        """Return what orders a task's nodes in an online run, or None for a random order."""
        return None

    def one_task(self, classes: int) -> dict[str, Any]:
        """Return the options that put all new nodes, which have `classes` classes, in one task."""
        return {}

    def plan_new_nodes(
        self, dataset: Dataset, is_old: Mask, protocol: Protocol, seed: int
    ) -> tuple[Dataset, Plan]:
        """Plan the tasks that continue a model, and return them with the data set that they index.

        Only the new nodes of `dataset` have labels. `is_old` marks those that the model has seen.
        """
        return dataset, self.plan(dataset, protocol, seed)


class ByClass(Cut):
    """Puts the classes in order, and gives each task the next few with all of their nodes."""

    def plan(self, dataset: Dataset, protocol: Protocol, seed: int) -> Plan:
        order = _in_order(dataset.class_names, protocol.order, seed, "class")
        ends = np.cumsum(_task_sizes(len(order), protocol)).tolist()
        classes = [order[start:end] for start, end in zip([0, *ends[:-1]], ends, strict=True)]
        leftover, notes = order[ends[-1] :], []
        if protocol.leftover == "join":
            classes[-1] += leftover
        if leftover:
            notes.append(protocol.leftover_note([dataset.class_names[c] for c in leftover]))
        if len(classes) == 1 and dataset.time is not None:
            notes.append("The classes make one task. --protocol time makes tasks of periods.")

        task_of_class = np.full(len(order), DROPPED)
        for task, members in enumerate(classes):
            task_of_class[members] = task
        unlabelled = dataset.labels == UNLABELLED
        task_of = task_of_nearest(dataset.graph, task_of_class[dataset.labels], unlabelled)
        if unlabelled.any():
            notes.append(
                f"Unlabelled nodes ({unlabelled.sum():,}) arrive with the nearest labelled node, "
                "and are never scored."
            )
        roles = split(dataset, ~unlabelled, protocol, seed)
        return Plan(classes, leftover, task_of, roles, notes=notes)

    def axes(self, protocol: Protocol, plan: Plan) -> dict[str, Any]:
        order = [label for classes in plan.classes for label in classes]
        by_label = order == list(range(len(order)))
        return {
            "sizes": [len(classes) for classes in plan.classes],
            "order": "shuffle" if protocol.order == "shuffle" else "label" if by_label else order,
        }

    def one_task(self, classes: int) -> dict[str, Any]:
        return {"sizes": [classes]}

    def plan_new_nodes(
        self, dataset: Dataset, is_old: Mask, protocol: Protocol, seed: int
    ) -> tuple[Dataset, Plan]:
        """Leave out the classes that no new node has, so that they take no place in a task."""
        classes = np.unique(dataset.labels[dataset.labels != UNLABELLED])
        labels = np.where(dataset.labels < 0, UNLABELLED, np.searchsorted(classes, dataset.labels))
        own = replace(dataset, labels=labels, class_names=[dataset.class_names[c] for c in classes])
        # A class is split by its number in the whole data set, as it would be in an unbroken run.
        roles = split(dataset, dataset.labels != UNLABELLED, protocol, seed)
        later_tasks = protocol.model_copy(update={"base_classes": None})
        return own, replace(self.plan(own, later_tasks, seed), role_of=roles)


def _task_sizes(classes: int, protocol: Protocol) -> list[int]:
    each, base = protocol.classes_per_task or 0, protocol.base_classes
    if protocol.sizes:
        key, sizes = "sizes", protocol.sizes
    elif base is None:
        key, sizes = "classes_per_task", [each] * max(1, classes // each)
    else:
        key = "classes_per_task" if base == "auto" else "base_classes"
        about_half = max(1, classes - each * max(1, round(classes / 2 / each)))
        first = about_half if base == "auto" else base
        sizes = [first] + [each] * max(1, (classes - first) // each)
    if sum(sizes) > classes:
        raise UsageError(
            f"{key} = {getattr(protocol, key)} needs {sum(sizes)} classes, and the graph has "
            f"{classes}. Lower it with --set {key}=…"
        )
    return sizes


class ByDomain(Cut):
    """Gives each task the nodes of one domain."""

    def plan(self, dataset: Dataset, protocol: Protocol, seed: int) -> Plan:
        domain, labelled = dataset.domain, dataset.labels != UNLABELLED
        if domain is None or not (found := set(domain[labelled].tolist()) - {""}):
            raise UsageError(
                "The domain setting needs a domain for each node, and this graph has none. Import "
                "it with --domain, give its npz or Data an array named domain, with a text or a "
                "whole number for every node and no pickled objects, or choose another protocol."
            )
        if len(found) > _MOST_DOMAINS:
            raise UsageError(
                f"The graph has {len(found):,} domains, and the limit is {_MOST_DOMAINS:,}. "
                "Merge some of them."
            )
        # Numbers are sorted by their value, so that 10 comes after 9.
        names = sorted(found, key=lambda name: (len(name) if name.isdigit() else np.inf, name))
        names = [names[place] for place in _in_order(names, protocol.order, seed, "domain")]

        task_of, waiting = np.zeros(len(domain), np.int64), np.ones(len(domain), bool)
        members = {name: domain == name for name in names}
        for task, own in enumerate(members.values()):
            task_of[own], waiting[own] = task, False
            own &= labelled
        classes, roles = split_each_task(dataset, members, protocol, seed)
        notes = []
        if waiting.any():
            notes.append(
                f"Nodes without a domain, or of one without labels ({waiting.sum():,}), arrive "
                "with the nearest other node, and are never scored."
            )
        if unlabelled := np.count_nonzero(~waiting & ~labelled):
            notes.append(f"Unlabelled nodes ({unlabelled:,}) arrive with their domain, unscored.")
        task_of = task_of_nearest(dataset.graph, task_of, waiting)
        return Plan(classes, [], task_of, roles, notes=notes, domains=names)

    def axes(self, protocol: Protocol, plan: Plan) -> dict[str, Any]:
        return {"order": "shuffle" if protocol.order == "shuffle" else plan.domains}


def _in_order(names: list[str], order: str | list[int | str], seed: int, kind: str) -> list[int]:
    """Return the positions in `names` as the option `order` arranges them.

    `kind` is what they are the names of, for messages.
    """
    labels = list(range(len(names)))
    if isinstance(order, str):
        shuffled = random_stream(seed, "order").permutation(labels).tolist()
        return shuffled if order == "shuffle" else labels
    by_name = {name: label for label, name in enumerate(names)}
    numbered = all(isinstance(entry, int) for entry in order) and not all(map(str.isdigit, names))
    index = {str(label): label for label in labels} if numbered else by_name
    for entry in map(str, order):
        if entry not in index:
            raise UsageError(unknown(f"{kind} in order", entry, index))
    first = [index[str(entry)] for entry in order]
    if len(set(first)) < len(first):
        raise UsageError(f"order = {order} names a {kind} twice. List each {kind} once.")
    return first + sorted(set(labels) - set(first))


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
        shift = np.timedelta64(3 if unit == "week" else 0, "D")
        in_units = (times + shift).astype(f"datetime64[{unit[0].upper()}]")
        floors = in_units.astype(times.dtype) - shift
    elif unit == "year" and times.min() >= 1000 and times.max() < 10_000:
        floors = np.floor(times).astype(times.dtype)
    else:
        raise UsageError(
            f"periods={unit} needs dates, and this graph's times are {span_text(times)}. Give a "
            "count or a list of boundaries, or import the times as dates. Dates that are stored as "
            "numbers need --date-format unix, unix-ms or excel."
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


class ByPlugin(Cut):
    """Gives each node the task that a user's function `tasks(dataset, rng)` names."""

    def plan(self, dataset: Dataset, protocol: Protocol, seed: int) -> Plan:
        cut, labelled = function_in(protocol.setting, "tasks(dataset, rng)"), dataset.labels >= 0
        given = np.asarray(
            cut(replace(dataset, labels=dataset.labels.copy()), random_stream(seed, "tasks"))
        )
        if given.shape != labelled.shape or given.dtype.kind not in "biu":
            raise PluginError(
                f"tasks in {protocol.setting} must return a whole number for each of "
                f"{len(labelled):,} nodes, and gave {given.dtype} of shape {list(given.shape)}."
            )
        numbers = np.unique(given[labelled & (given >= 0)])
        if not 1 <= len(numbers) <= MOST_PERIODS:
            raise PluginError(
                f"{protocol.setting} makes {len(numbers):,} tasks with labelled nodes. Make 1 to "
                f"{MOST_PERIODS:,}."
            )
        has_task = np.isin(given, numbers)
        task_of = np.where(has_task, np.searchsorted(numbers, given), DROPPED)
        members = {task: labelled & (task_of == task) for task in range(len(numbers))}
        classes, roles = split_each_task(dataset, members, protocol, seed)
        dropped = np.count_nonzero(labelled & ~has_task)
        notes = [f"Labelled nodes in no task ({dropped:,}) are left out."] if dropped else []
        task_of = task_of_nearest(dataset.graph, task_of, ~labelled & ~has_task)
        return Plan(classes, [], task_of, roles, notes=notes)

    def axes(self, protocol: Protocol, plan: Plan) -> dict[str, Any]:
        path = protocol.setting
        return {"setting": f"{Path(path).name} {code_digest(text_of(path))}"}


def cut_of(protocol: Protocol) -> Cut:
    """Return the cut of the protocol's setting."""
    return CUTS.get(protocol.setting) or ByPlugin()


CUTS: dict[str, Cut] = {
    "class": ByClass(),
    "task": ByClass(),
    "time": ByTime(),
    "domain": ByDomain(),
}
"""The cut of each of `SETTINGS`, which is kept apart so that checking a config needs no graph."""
