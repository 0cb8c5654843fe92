"""Plan the runs that repeat stored runs, with their own seeds or with others."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from engine.config.pins import Pin
from engine.config.resolution import resolve_stored
from engine.config.run import sources_of
from engine.errors import UsageError
from engine.evaluation.metrics import Metric
from engine.training.inputs import Datasets
from engine.user_code.loading import as_stored
from engine.user_code.stored import FROM_A_CLASS, by_role, code_digest, files_of
from ngil_tui.analysis.comparison import Comparison
from ngil_tui.analysis.report import Report, load_reports
from ngil_tui.common.text import short_name
from ngil_tui.jobs.continuing import plan_again
from ngil_tui.jobs.identity import equivalents
from ngil_tui.jobs.inputs import pins_of
from ngil_tui.jobs.planning import Labels, plan_runs
from store.database import Store
from store.references import label
from store.tables import Run


def plan_reruns(
    store: Store, reports: Sequence[Report], datasets: Datasets, changes: Mapping[str, str]
) -> list[Run]:
    """Return a new run with each report's config and `changes`, and say which inputs have changed.

    Graphs and plugin files are read anew, an imported graph in the run's own version. A plugin that
    came in a bundle keeps its stored text, because the file at its path here may be anything.
    """
    runs = {}
    # In order of data set, so that each graph is read once.
    for report in sorted(reports, key=lambda report: report.run.config["dataset"]):
        old, pins = report.run, pins_of(report.run)
        old.config = old.config | dict(changes)
        with (
            as_stored(old.config, old.plugin_source, read_anew(old)),
            datasets.at_version(sources_of(old.config)[0], pins[0]),
        ):
            if "parent" in old.config:
                new = plan_again(store, report, datasets)
            else:
                [new] = plan_runs([resolve_stored(old.config)], datasets, Labels())
                new.from_bundle = old.from_bundle
        for change in _changes(old, pins, new):
            datasets.notify(f"{change} since {report.label}, so the scores may differ.")
        runs[old.id] = new
    return [runs[report.run.id] for report in reports]


def read_anew(run: Run) -> list[str]:
    """Return the plugins that a repeat of `run` reads from disk. A class or a bundle has none."""
    files = {} if run.from_bundle else files_of(run.config)
    texts = by_role(run.plugin_source)
    return [
        path for role, path in files.items() if not texts.get(role, "").startswith(FROM_A_CLASS)
    ]


def plan_seeds(store: Store, missing: Mapping[int, Sequence[int]], datasets: Datasets) -> list[Run]:
    """Return a run for each of the seeds that are `missing` by run id, to join that run's group.

    It has that run's options, tags and plugin text, and its version of the graph.
    """
    planned = []
    for old in (report.run for report in load_reports(store, list(missing))):
        pins = pins_of(old)
        with (
            datasets.at_version(sources_of(old.config)[0], pins[0]),
            as_stored(old.config, old.plugin_source),
        ):
            configs = [resolve_stored(old.config | {"seed": seed}) for seed in missing[old.id]]
            runs = plan_runs(configs, datasets, Labels(tags=old.tags))
        if change := next(_changes(old, pins, runs[0]), None):
            raise UsageError(f"{change} since {label(old.id)}, so new seeds would not compare.")
        for run in runs:
            run.from_bundle = old.from_bundle
        planned += runs
    return planned


def filled(
    store: Store,
    comparison: Comparison,
    metric: Metric,
    datasets: Datasets,
    train: Callable[[list[Run]], list[Report]],
) -> list[Report]:
    """Return the compared runs and their missing seeds. `train` gets those that the store lacks."""
    if not (planned := plan_seeds(store, comparison.missing_seeds(metric), datasets)):
        datasets.notify("No seed is added: the ranking is clear, or its groups can take no more.")
    with store.reading() as session:
        stored = equivalents(session, planned)
    new = [run for run, equal in zip(planned, stored, strict=True) if equal is None]
    run_ids = [report.run.id for report in comparison.reports] + [run.id for run in stored if run]
    return load_reports(store, list(dict.fromkeys(run_ids))) + (train(new) if new else [])


def _changes(old: Run, pins: list[Pin], new: Run) -> Iterator[str]:
    texts = by_role(old.plugin_source)
    for role, text in by_role(new.plugin_source).items():
        # The pins tell what has changed in a data set.
        if role in ("method", "setting") and code_digest(text) != code_digest(texts.get(role, "")):
            yield f"{short_name(old.config[role])} has been edited"
    for source, before, now in zip(sources_of(new.config), pins, new.graphs, strict=False):
        if before.used not in (None, now["used"]):
            yield f"{source.name} has {'come back' if now['used'] else 'gone'}"
        elif changes := before.changes(now["content"]):
            yield f"{source.name} has changed in its {changes}"
