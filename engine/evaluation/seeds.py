"""Runs that differ only in their seed, and the mean and standard deviation of their metrics."""

import statistics
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, Protocol, TypeVar

from engine.evaluation.metrics import Metric, Unit
from engine.evaluation.results import FinishedTask, Matrix, Score

UPPER_BOUND, TASK_GIVEN = "†", "§"
Seed = Any
"""A run's seed or, where an option is averaged over, the pair of that and its value as text."""


def mean_of(values: Iterable[Score]) -> Score:
    """Return the mean of the defined `values`, or None if there is none."""
    defined = [value for value in values if value is not None]
    return statistics.fmean(defined) if defined else None


@dataclass(frozen=True)
class Sample:
    """The values of one quantity, for the seeds where it is defined."""

    by_seed: dict[Seed, float]
    published: str | None = None
    """A paper's figure for the same quantity, as the paper prints it: `55.02 ± 2.01` or `18.7`."""
    unit: Unit = "%"

    @classmethod
    def of(cls, values: Iterable[tuple[Seed, Score]], unit: Unit = "%") -> "Sample":
        """Return the sample of these (seed, value) pairs, without the undefined values."""
        return cls({seed: value for seed, value in values if value is not None}, unit=unit)

    @cached_property
    def mean(self) -> Score:
        """The mean, or None if there is no value."""
        return mean_of(self.by_seed.values())

    @cached_property
    def sd(self) -> Score:
        """The sample standard deviation, or None if there are fewer than two values."""
        return statistics.stdev(self.by_seed.values()) if len(self.by_seed) > 1 else None


class Scored(Protocol):
    """A run whose results have been loaded."""

    @property
    def results(self) -> Sequence[FinishedTask]:
        """The finished tasks, in order."""


Member = TypeVar("Member", covariant=True)


@dataclass(eq=False)
class SeedGroup(Generic[Member]):
    """The finished runs of one experiment, one for each seed.

    `measure` works with any kind of member. `sample`, `curve` and `matrix` need `Scored` members,
    and read their scores in `view`.
    """

    by_seed: dict[Seed, Member]
    view: str
    label: str = ""
    mark: str = ""
    """`UPPER_BOUND` or `TASK_GIVEN` if the scores do not compete with the others', or no text."""
    note: str = ""
    """What a caption must say of how the options were chosen."""
    unrecorded: Collection[Metric] = ()
    """The metrics that the members' results do not record. Their samples are empty."""
    _samples: dict[Metric, Sample] = field(default_factory=dict, init=False, repr=False)

    @property
    def runs(self) -> list[Member]:
        """The members, without their seeds."""
        return list(self.by_seed.values())

    @property
    def first(self) -> Member:
        """One member, from which to read what all of them share."""
        return next(iter(self.by_seed.values()))

    @property
    def title(self) -> str:
        """The label with its mark."""
        return self.label + self.mark

    def measure(self, read: Callable[[Member], Score], unit: Unit = "%") -> Sample:
        """Return the value that `read` gives for each member."""
        return Sample.of(((seed, read(run)) for seed, run in self.by_seed.items()), unit)

    def sample(self: "SeedGroup[Scored]", metric: Metric) -> Sample:
        """Return each seed's value of `metric` after the last task."""
        if any(metric.name == each.name for each in self.unrecorded):
            return Sample({}, unit=metric.unit)
        if metric not in self._samples:
            found = self.measure(lambda run: metric.value(run.results, self.view), metric.unit)
            self._samples[metric] = found
        return self._samples[metric]

    def curve(self: "SeedGroup[Scored]", metric: Metric) -> list[tuple[int, float, float]]:
        """Return (task, mean, sd) of `metric` after each task where it is defined, from task 1."""
        seeds = (metric.history(run.results, self.view) for run in self.runs)
        samples = enumerate(_across(seeds), 1)
        return [(task, s.mean, s.sd or 0.0) for task, s in samples if s.mean is not None]

    def matrix(self: "SeedGroup[Scored]") -> Matrix:
        """Return the mean over the seeds of each test score r[i][j]."""
        return [
            [cell.mean for cell in _across(t.scores["test"][self.view]["scores"] for t in tasks)]
            for tasks in zip(*(run.results for run in self.runs), strict=False)
        ]


def _across(seeds: Iterable[Sequence[Score]]) -> list[Sample]:
    """Turn a list of values for each seed into a sample for each position in the lists."""
    return [Sample.of(enumerate(values)) for values in zip(*seeds, strict=False)]
