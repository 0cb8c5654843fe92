"""The rows of the list of runs: which runs or groups it has, and in what order."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from ngil_tui.analysis.groups import by_experiment, cached_sample, finished_seeds
from ngil_tui.dashboard.live_app import RunIndex
from ngil_tui.render import listing
from store.queries import Summary


class Order(NamedTuple):
    """How the list is arranged."""

    column: listing.Column = listing.FACTS["run"]
    descending: bool = True
    grouped: bool = False


class Rows:
    """The runs that `index` has now. `arranged` finds their rows, and may run on any thread."""

    def __init__(self, index: RunIndex, order: Order) -> None:
        self.order, self._revision, self._runs = order, index.revision, dict(index.runs)
        self._filter = index.matching, index.filters_by_score
        self._on_top = index.in_turn() if order == Order() else []
        self.keys: list[int] = []
        """The id of each row's run, or of its group's oldest."""
        self.groups: dict[int, list[Summary]] = {}

    @property
    def has_work_on_top(self) -> bool:
        """Whether the runs that train or wait come first."""
        return bool(self._on_top)

    def lists(self, run_id: int) -> bool:
        """Return whether the run matches the filter."""
        matching, _ = self._filter
        return run_id in self._runs and (matching is None or run_id in matching)

    def runs_of(self, keys: Iterable[int]) -> list[int]:
        """Return the ids of the runs in the rows `keys`."""
        return [run.id for key in keys for run in self.groups[key]] if self.groups else list(keys)

    def arranged(self) -> Self:
        """Group and sort the runs. A first reading of many can take a second."""
        keys = listing.in_order(self._values(), descending=self.order.descending)
        work = [run.id for run in self._on_top if self.lists(run.id)]
        self.keys = list(dict.fromkeys([*work, *keys])) if work else keys
        return self

    def _values(self) -> dict[int, Any]:
        """Return the value to sort each row by, and find the groups if they are shown."""
        column, (matching, is_by_score) = self.order.column, self._filter
        listed = sorted(self._runs if matching is None else matching.intersection(self._runs))
        if not self.order.grouped:
            return {key: column.value(self._runs[key]) for key in listed}
        # A mean of only the seeds that pass a filter on scores would be biased.
        found = by_experiment(self._runs[key] for key in (self._runs if is_by_score else listed))
        self.groups = {g[0].id: g for g in found if any(self.lists(run.id) for run in g)}
        if metric := column.metric:
            groups = self.groups.items()
            return {key: cached_sample(finished_seeds(g), metric).mean for key, g in groups}
        return {key: column.value(group[0]) for key, group in self.groups.items()}

    def is_stale(self, index: RunIndex) -> bool:
        """Return whether rows have come, gone or moved. A run's progress rarely moves it."""
        return (
            len(index.runs) != len(self._runs)
            or (index.matching, index.filters_by_score) != self._filter
            or any(
                run.id not in self._runs or self._place(run) != self._place(self._runs[run.id])
                for run in index.changed_since(self._revision)
            )
        )

    def _place(self, run: Summary) -> object:
        """Return all that decides where `run` is listed."""
        group = (run.fingerprint, run.metrics_json) if self.order.grouped else None
        return self.order.column.value(run), run.status, run.position, group
