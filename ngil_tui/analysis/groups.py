"""Runs that differ in their seed alone."""

import json
import statistics
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from ngil_tui.common.text import short_name
from store import quarantine
from store.queries import Summary
from store.tables import Run, Status

# Each seed of a continued experiment has a parent of its own, whose options it inherits.
_NOT_DISTINGUISHING = ("seed", "threads", "device", "keep_checkpoints", "parent")


@dataclass
class SeedGroup:
    runs: list[Summary]
    """Oldest first."""

    @cached_property
    def counted(self) -> list[Summary]:
        """The finished runs, with only the newest of those that repeat a seed."""
        return list({r.config["seed"]: r for r in self.runs if r.status == Status.DONE}.values())

    def spread(self, metric: str) -> tuple[float | None, float | None]:
        """The mean and the sample standard deviation."""
        return spread_of(getattr(run, metric) for run in self.counted)


def spread_of(values: Iterable[float | None]) -> tuple[float | None, float | None]:
    """The mean and the sample standard deviation of those that are defined."""
    defined = [value for value in values if value is not None]
    mean = statistics.fmean(defined) if defined else None
    return mean, statistics.stdev(defined) if len(defined) > 1 else None


def distinguishing(config: dict[str, Any]) -> dict[str, Any]:
    """Files go by their names, since their folders differ from one machine to the next."""
    files = {key: short_name(config[key]) for key in ("method", "dataset")}
    return {key: value for key, value in config.items() if key not in _NOT_DISTINGUISHING} | files


@lru_cache(maxsize=2**17)
def _options(config_json: str) -> str:
    return repr(sorted(distinguishing(json.loads(config_json)).items()))


def experiment_of(run: Summary | Run) -> Hashable:
    """With the fingerprint and the source, so that a file that changed between runs parts them."""
    config_json = run.config_json if isinstance(run, Summary) else json.dumps(run.config)
    return _options(config_json), run.fingerprint, quarantine.as_written(run.plugin_source)


def group_by_seed(runs: Iterable[Summary]) -> list[SeedGroup]:
    groups = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.id):
        groups[experiment_of(run)].append(run)
    return list(map(SeedGroup, groups.values()))


def has_several_seeds(runs: Iterable[Summary | Run]) -> bool:
    """Whether any experiment among `runs` has finished with more than one seed."""
    done = {(experiment_of(run), run.config["seed"]) for run in runs if run.status == Status.DONE}
    return len({experiment for experiment, _ in done}) < len(done)
