"""A comparison of single runs."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from engine.evaluation import metrics as registry
from engine.evaluation.metrics import Metrics, Score
from engine.options.added import upgraded
from ngil_tui.analysis import coverage
from ngil_tui.analysis.report import Report
from ngil_tui.common.text import counted, short_name
from store import untrusted_code
from store.tables import Run


@dataclass(frozen=True)
class Comparison:
    """Runs compared with the first of them, in `view` or else each in its own headline view."""

    reports: list[Report]
    view: str | None = None

    def metrics(self) -> list[Metrics]:
        """Return each run's test matrix and score metrics."""
        return [report.metrics(self.view) for report in self.reports]

    def differences(self) -> list[dict[str, Score]]:
        """Return, for each run after the first, its headline metrics minus the first run's.

        They are None for a run whose scores cover other tasks or test nodes than the first run's.
        """
        names = [metric.name for metric in registry.headline_metrics()]
        first, *others = map(vars, self.metrics())
        return [
            {name: registry.difference(other[name], first[name]) for name in names}
            if self._covers_the_same(report)
            else dict.fromkeys(names)
            for report, other in zip(self.reports[1:], others, strict=True)
        ]

    def _covers_the_same(self, report: Report) -> bool:
        return len({*coverage.coverage_keys([self.reports[0].run, report.run]).values()}) == 1

    def options(self) -> dict[str, list[Any]]:
        """Return each differing option with its value in each run, or None if it has none.

        If a plugin was edited between the runs, a hash of its text counts as an option.
        """
        runs = [report.run for report in self.reports]
        files = {(short_name(run.config["method"]), *plugin_text(run).values()) for run in runs}
        is_edited = len(files) > len({name for name, *_ in files})
        return differing([upgraded(r.config) | (plugin_text(r) if is_edited else {}) for r in runs])

    def axes(self) -> dict[str, list[Any]]:
        """Return each differing axis of the protocol, with its value in each started run."""
        return differing([report.axes(self.view) for report in self.reports if report.run.axes])

    def warnings(self) -> list[str]:
        """Return a sentence for each reason why the scores do not compare, or mean little."""
        started = [report for report in self.reports if report.run.axes]
        found = []
        for axis, given in self.axes().items():
            name = "sizes (classes_per_task, leftover)" if axis == "sizes" else axis
            values = [v or 0 for v in given] if axis == "view_walks" else given
            first_with = {
                str(v): r.label for r, v in reversed(list(zip(started, values, strict=True)))
            }
            sides = ", ".join(f"{v} in {run}" for v, run in reversed(first_with.items()))
            found.append(f"The protocols differ in {name}: {sides}. The scores do not compare.")
        if not all(map(self._covers_the_same, self.reports[1:])):
            covered = (f"{r.label} has {coverage.describe([r.run]) or 'all'}" for r in self.reports)
            is_meant = any(r.run.config.get("match_nodes") == "update" for r in self.reports)
            way = " To score all of them, continue again with the old graph in place."
            found.append(
                f"The runs are scored on different test nodes: {'; '.join(covered)}. The scores "
                f"do not compare.{'' if is_meant else way}"
            )
        for report in self.reports:
            if report.run.config.get("parent") in [each.label for each in self.reports]:
                found += report.parent_notes
            found += [f"{report.label}: {warning}" for warning in report.task_warnings]
            if (run := report.run).status != "done":
                finished = counted(run.tasks_done, "finished task")
                found.append(f"{report.label} is {run.status}, with {finished}.")
        return found

    def as_json(self) -> dict[str, Any]:
        """Return what `ngil compare --json` prints for single runs."""
        labels = [report.label for report in self.reports]
        return {
            "runs": [report.as_json() for report in self.reports],
            "differences": dict(zip(labels[1:], self.differences(), strict=True)),
            "options": self.options(),
            "axes": self.axes(),
            "warnings": self.warnings(),
        }


def plugin_text(run: Run) -> dict[str, str]:
    """Return a short hash of the run's plugin under the key `plugin_text`, if it has a plugin."""
    text = untrusted_code.as_written(run.plugin_source)
    return {"plugin_text": hashlib.sha256(text.encode()).hexdigest()[:8]} if text else {}


def differing(mappings: Sequence[dict[str, Any]], *, absent_differs: bool = True) -> dict[str, Any]:
    """Return the keys whose values differ, each with the list of its values.

    A mapping that lacks a key gives None. Without `absent_differs`, it is skipped for that key.
    """
    keys = dict.fromkeys(key for mapping in mappings for key in mapping)
    values = {key: [m.get(key) for m in mappings if absent_differs or key in m] for key in keys}
    # Values are told apart by repr: a budget of 1 is one node, and 1.0 is all nodes.
    return {key: each for key, each in values.items() if len(set(map(repr, each))) > 1}
