"""Find the runs that differ only in their seed."""

import json
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from typing import Any

from engine.data.options import split_version
from engine.evaluation.metrics import Metric
from engine.evaluation.seeds import Sample, SeedGroup
from engine.options.added import has_old_value, upgraded
from ngil_tui.analysis.coverage import coverage_keys
from ngil_tui.analysis.report import Report
from ngil_tui.common.text import short_name
from store import untrusted_code
from store.queries import Summary
from store.tables import Run, Status

# Each seed of a continued experiment has a parent of its own, whose options it inherits.
_NOT_DISTINGUISHING = ("seed", "threads", "device", "keep_checkpoints", "parent")

Group = SeedGroup[Report]
"""A group of seeds whose results are loaded."""


def distinguishing(config: dict[str, Any]) -> dict[str, Any]:
    """Return the options of a stored config that tell one experiment from another.

    Files count by their names, because their folders differ from one machine to the next.
    """
    config = upgraded(config)
    files = {key: short_name(config[key]) for key in ("method", "dataset")}
    return {key: value for key, value in config.items() if key not in _NOT_DISTINGUISHING} | files


@lru_cache(maxsize=2**17)
def _options(config_json: str) -> str:
    config = distinguishing(json.loads(config_json))
    # The fingerprint tells versions apart, and `shop` may have meant `shop@1` at the time.
    options = (config | {"dataset": split_version(config["dataset"])[0]}).items()
    # A plugin's old runs may lack a later option that its new runs hold with the old value.
    return repr(sorted(pair for pair in options if not has_old_value(*pair)))


def experiment_keys(runs: Sequence[Summary | Run]) -> dict[int, Hashable]:
    """Return a key by run id, which is equal for runs that differ only in their seed.

    It includes the fingerprint and the plugin's text, because a file can change between runs, and
    the test nodes that the scores cover.
    """
    covered = coverage_keys(runs)
    return {run.id: (_inputs(run), covered[run.id]) for run in runs}


def _inputs(run: Summary | Run) -> Hashable:
    config_json = run.config_json if isinstance(run, Summary) else json.dumps(run.config)
    return _options(config_json), run.fingerprint, untrusted_code.as_written(run.plugin_source)


def by_experiment(runs: Iterable[Summary]) -> list[list[Summary]]:
    """Split `runs` into lists whose members differ only in their seed, each oldest first."""
    ordered = sorted(runs, key=lambda run: run.id)
    experiments, keys = defaultdict(list), experiment_keys(ordered)
    for run in ordered:
        experiments[keys[run.id]].append(run)
    return list(experiments.values())


def finished_seeds(runs: list[Summary]) -> SeedGroup[Summary]:
    """Return the newest finished run of each seed, given one of the lists of `by_experiment`."""
    newest = {run.config["seed"]: run for run in runs if run.status == Status.DONE}
    return SeedGroup(newest, runs[0].config["view"])


def cached_sample(group: SeedGroup[Summary], metric: Metric) -> Sample:
    """Return each seed's cached value of `metric`."""
    return group.measure(lambda run: run.metrics.get(metric.name), metric.unit)


def shared_table(runs: Sequence[Run]) -> str | None:
    """Return the experiment file in whose table all of `runs` are, if there is one."""
    each = [[row["experiment"] for row in run.table_rows] for run in runs]
    return (
        next((name for name in each[0][::-1] if all(name in own for own in each)), None)
        if each
        else None
    )


def has_several_seeds(runs: Iterable[Summary | Run]) -> bool:
    """Return whether any experiment among `runs` has finished with more than one seed."""
    done = [run for run in runs if run.status == Status.DONE]
    # Seeds that cover different test nodes count too: they are shown as separate groups.
    seeds = {(_inputs(run), run.config["seed"]) for run in done}
    return len({experiment for experiment, _ in seeds}) < len(seeds)
