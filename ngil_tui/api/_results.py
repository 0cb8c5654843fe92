"""Stored runs, as arrays and tables."""

import re
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from engine.errors import EngineError, UsageError, unknown
from engine.evaluation.metrics import FAP
from engine.evaluation.results import Estimate, Score
from engine.training.inputs import Datasets
from ngil_tui.analysis import coverage, diagnosis, filters
from ngil_tui.analysis.comparison import in_sections, side_by_side
from ngil_tui.analysis.diagnosis import confusion_matrix, first_tasks
from ngil_tui.analysis.filters import is_hidden_by_option, matching_ids, stored_metrics
from ngil_tui.analysis.report import Report, metric_values, reports_of, without_scores
from ngil_tui.api._common import Home, opened
from ngil_tui.api._display import as_html, comparison_html
from ngil_tui.common.text import counted
from ngil_tui.jobs.lost_nodes import lost_nodes
from ngil_tui.render.runs import headline, overview, title
from store import lifecycle, queries
from store.database import Store
from store.references import find, label
from store.tables import RESUMABLE, Status

if TYPE_CHECKING:
    import pandas as pd

_HEATMAP_LINES = 36
_BY_ID = re.compile("run[0-9]+(-run[0-9]+)?|last")
_SPLITS = ("test", "validation")
_FIRST_COLUMNS = ("name", "status", "method", "dataset", "protocol", "seed")


class Result:
    """A run as it stood when it was read. Scores are percentages, in the headline view."""

    def __init__(self, report: Report, store: Store) -> None:
        run, metrics = report.run, report.metrics()
        self._report, self._home = report, store.home
        self.id: str = report.label
        self.name: str | None = run.name
        self.status: str = str(run.status)
        self.config: dict[str, Any] = run.config
        # The scores of a run that stopped early would pass for final ones, and are often higher.
        is_stopped = run.status in RESUMABLE
        self.fap: Score = None if is_stopped else metrics.fap
        self.faf: Score = None if is_stopped else metrics.faf
        self.accuracy: Score = None if is_stopped else metrics.accuracy
        self.notes: list[str] = report.notes
        """Sentences on what the scores leave out, and on scores that any model would get."""
        self.dataset_version: int | None = report.dataset_version
        self.against_parent: dict[str, dict[str, Any]] | None = report.against_parent()
        """A continued run's and its parent's accuracy on the same `old` and `new` test nodes."""
        self.estimate: Estimate | None = report.estimate
        """For a run of `fit`: the accuracy to expect on the unlabelled rows, with its interval."""
        self.verdict: str | None = verdict.word if (verdict := report.verdict) else None
        """For a continued run: `better`, `worse` or `unclear`, against its parent."""

    @property
    def matrix(self) -> NDArray[np.float64]:
        """The test scores: [i, j] is the score on task j after task i, or NaN if there is none."""
        return self.matrix_of()

    def matrix_of(self, view: str | None = None, split: str = "test") -> NDArray[np.float64]:
        """Return the scores [tasks, tasks] of `split` in `view`, by default the headline view."""
        self._check(view, split)
        rows = self._report.metrics(view, split).matrix
        padded = [row + [None] * (len(rows) - len(row)) for row in rows]
        return np.array(padded, np.float64).reshape(len(rows), len(rows))

    @property
    def metrics(self) -> dict[str, Score]:
        """Every metric by name, with the validation twins and the method's own numbers."""
        return metric_values(self.config, self._report.results)

    @property
    def losses(self) -> "pd.DataFrame":
        """The loss curves: a column for each name, indexed by task and step, which count from 1."""
        import pandas as pd

        with opened(self._home) as store, store.reading() as session:
            tasks = queries.losses(session, self._report.run.id)
        points = [
            (task, step, name, value)
            for task, curves in enumerate(tasks, 1)
            for name, values in curves.items()
            for step, value in enumerate(values, 1)
        ]
        table = pd.DataFrame(points, columns=["task", "step", "loss", "value"])
        return table.pivot(index=["task", "step"], columns="loss", values="value")

    def classes(self, view: str | None = None, split: str = "test") -> "pd.DataFrame | None":
        """Return each class's scores, indexed by its name, or None if they were not recorded."""
        import pandas as pd

        self._check(view, split)
        records = self._report.classes(view, split)
        return pd.DataFrame(records).set_index("name") if records else None

    def diagnose(
        self, task: int | None = None, *, after: int | None = None, view: str | None = None
    ) -> dict[str, Any]:
        """Say what became of `task`, or else of the most forgotten one, after task `after`.

        The keys are `diagnosis`, `task_change` and `forgotten`, as in `ngil show --classes --json`.
        """
        self._report.check_view(view)
        return self._report.diagnosis(view, task, after).as_json()

    def confusion(
        self, view: str | None = None, split: str = "test", *, after: int | None = None
    ) -> "pd.DataFrame | None":
        """Return the counts with a row for each true class, or None if they were not recorded.

        They are those after the last finished task, or after task `after`, counting from 1.
        """
        import pandas as pd

        self._check(view, split)
        rows = self._report.rows(view, split)
        if after is not None and not 1 <= after <= len(rows):
            raise UsageError(f"{self.id} has {counted(len(rows), 'finished task')}, not {after}.")
        if (counts := confusion_matrix(rows[:after])) is None:
            return None
        names = list(first_tasks(self._report.run.tasks))[: len(counts)]
        return pd.DataFrame(counts, pd.Index(names, name="true"), pd.Index(names, name="predicted"))

    def _check(self, view: str | None, split: str) -> None:
        self._report.check_view(view)
        if split not in _SPLITS:
            raise UsageError(unknown("split", split, _SPLITS))

    def as_json(self) -> dict[str, Any]:
        """Return what `ngil show --json` prints, as a dict."""
        return self._report.as_json()

    def __repr__(self) -> str:
        return f"<{title(self._report.run).plain}  {headline(self._report, parts=False)}>"

    def _repr_html_(self) -> str:
        return as_html(lambda console: overview(console, self._report, height=_HEATMAP_LINES))


class Results(list[Result]):
    """The runs of a grid. A notebook shows them as their comparison."""

    def _repr_html_(self) -> str | None:
        return comparison_html(in_sections([each._report for each in self]), FAP) if self else None


class RunError(EngineError):
    """A run failed or was cancelled. `result` has its finished tasks."""

    def __init__(self, result: Result, cause: str | None) -> None:
        super().__init__(f"{result.id} is {result.status}. {cause or ''}".rstrip())
        self.result = result


RunLike = Result | str | int
Runs = RunLike | Iterable[RunLike]
"""One run or several. Any text but `run1`, `run1-run9` or `last` is a filter of `ngil list`."""


def report_of(store: Store, run: RunLike) -> Report:
    """Return the report of `run`. Raise `UsageError` if it names several runs."""
    with store.reading() as session:
        first, *others = find(session, [run.id if isinstance(run, Result) else str(run)])
        if others:
            raise UsageError(f"{run} is {len(others) + 1} runs. Name one.")
        return reports_of(session, [first])[0]


def chosen_reports(store: Store, runs: Runs, view: str | None, *, may_pool: bool) -> list[Report]:
    """Return the runs of a filter or a list. With `may_pool`, refuse seeds picked by score."""
    listed = [runs] if isinstance(runs, str) or not isinstance(runs, Iterable) else runs
    words = [run.id if isinstance(run, Result) else str(run) for run in listed]
    # As a filter, `run1` would match `run10` too.
    is_filter = isinstance(runs, str) and not _BY_ID.fullmatch(runs)
    return filters.chosen_reports(store, words, view, may_pool=may_pool, is_filter=is_filter)


def load_run(run: RunLike, *, home: Home = None) -> Result:
    """Return the result of a stored run, given as `"run7"`, `7`, a name or `"last"`."""
    with opened(home) as store:
        return Result(report_of(store, run), store)


def load_predictions(run: RunLike, *, home: Home = None) -> "pd.DataFrame | None":
    """Return each test node's predicted class when its task ended and at the end, by node id.

    It is the table of `ngil show --nodes`, or None if the run did not record it.
    """
    import pandas as pd

    with opened(home) as store:
        report = report_of(store, run)
        lifecycle.require_node_data(report.run, "list them")
        columns = report.node_columns(store)
    if columns is None:
        return None
    return pd.DataFrame(columns).astype({"task": "Int64"}).set_index("id")


def load_lost_nodes(run: RunLike, class_name: str, *, home: Home = None) -> "pd.DataFrame":
    """Return the nodes of a class that were right and are now wrong, as `ngil show --lost` does."""
    import pandas as pd

    with opened(home) as store:
        found = lost_nodes(store, report_of(store, run), class_name, Datasets())
    for note in found["notes"]:
        warnings.warn(note, stacklevel=2)
    columns = ["id", "task", "final_label", "features", "neighbours"]
    return pd.DataFrame(found["nodes"], columns=columns).set_index("id")


def compare_classes(*runs: RunLike, view: str | None = None, home: Home = None) -> "pd.DataFrame":
    """Return the table of `ngil compare --runs --classes`, indexed by class and run."""
    import pandas as pd

    with opened(home) as store:
        reports = {report.label: report for report in (report_of(store, run) for run in runs)}
    for report in reports.values():
        report.check_view(view)
    groups = side_by_side(list(reports.values()), view).groups
    rows = [
        {"class": record["name"], "run": group.first.label, **record["sides"][group.title]}
        for record in diagnosis.compare_classes(groups)
        for group in groups
    ]
    columns = ["class", "run", "recall", "difference", "change", "went_to"]
    return pd.DataFrame(rows, columns=columns).set_index(["class", "run"])


def save_filter(name: str, where: str, *, home: Home = None) -> None:
    """Keep the filter `where`, for use as `@name` in any filter. An empty one forgets it."""
    with opened(home) as store, store.writing() as session:
        filters.save_filter(session, name, where)


def runs(where: str = "", *, home: Home = None) -> "pd.DataFrame":
    """Return a table with a row for each run, indexed by id. `where` is a filter of `ngil list`."""
    import pandas as pd

    with opened(home) as store, store.reading() as session:
        found = queries.summaries_of(session, matching_ids(session, where))
        metrics = stored_metrics(session)
    facts = ("tags", "note", "fingerprint")

    def values(run: queries.Summary) -> dict[str, Score]:
        own = {n: run.metrics.get(n) for n, m in metrics.items() if not is_hidden_by_option(m, run)}
        return own if run.status == Status.DONE else without_scores(own)

    rows = [
        run.config
        | values(run)
        | {key: getattr(run, key) for key in ("name", "status", "seconds", *facts)}
        | {coverage.CACHE_KEY: coverage.describe([run])}
        for run in found
    ]
    columns = dict.fromkeys(
        [*_FIRST_COLUMNS, *metrics, *facts, coverage.CACHE_KEY, *(k for row in rows for k in row)]
    )
    index = pd.Index([label(run.id) for run in found], name="id")
    numbers = [name for name in metrics if not any(name in run.config for run in found)]
    return pd.DataFrame(rows, index, list(columns)).astype(dict.fromkeys(numbers, float))
