"""Sort runs into groups of seeds and into tables of comparable groups, with paired tests."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from engine.errors import UsageError, unknown
from engine.evaluation.metrics import Metric
from ngil_tui.analysis import coverage, marks, naming, paired
from ngil_tui.analysis.groups import Group, experiment_keys
from ngil_tui.analysis.report import Report, metrics_of, unrecorded
from ngil_tui.common.text import short_name
from store.tables import Status

_MOST_NAMED = 6


@dataclass(eq=False)
class Section:
    """The groups whose scores compare: one graph, protocol and set of test nodes.

    Upper bounds and other marked groups come last.
    """

    heading: str
    groups: list[Group]
    baseline: Group

    @property
    def description(self) -> str:
        """The protocol, the view and the shared options, as a phrase."""
        return naming.describe(self.groups)

    @property
    def tasks(self) -> int:
        """The number of tasks."""
        return len(self.baseline.first.run.tasks)

    @property
    def task_warnings(self) -> list[str]:
        """Sentences on the tasks that have no test node, or on which any model scores 100."""
        return list(dict.fromkeys(w for g in self.groups for r in g.runs for w in r.task_warnings))

    @property
    def others(self) -> list[Group]:
        """The groups other than the baseline."""
        return [group for group in self.groups if group is not self.baseline]

    def sides(self, others: Sequence[Group] | None = None) -> dict[str, list[Report]]:
        """Return the runs of the baseline, and then of `others` or all other groups, by title."""
        return {group.title: group.runs for group in (self.baseline, *(others or self.others))}

    def differences(self, metric: Metric) -> dict[Group, paired.Difference]:
        """Return the paired test of each other group against the baseline, in `metric`."""
        others = [group.sample(metric).by_seed for group in self.others]
        found = paired.against(self.baseline.sample(metric).by_seed, others)
        return dict(zip(self.others, found, strict=True))

    def as_json(self) -> Iterator[dict[str, Any]]:
        """Yield each group with the mean and sd of every metric, and its paired differences."""
        metrics = metrics_of(report for group in self.groups for report in group.runs)
        tests = {name: self.differences(m) for name, m in metrics.items() if not m.is_cost}
        for group in self.groups:
            run, samples = group.first.run, {name: group.sample(m) for name, m in metrics.items()}
            differences = {
                name: vars(each[group]) | {"verdict": each[group].verdict}
                for name, each in tests.items()
                if group in each
            }
            yield {
                "label": group.label,
                **{key: run.config[key] for key in ("method", "dataset", "protocol")},
                "view": group.view,
                "fingerprint": run.fingerprint,
                coverage.CACHE_KEY: coverage.describe([report.run for report in group.runs]),
                "upper_bound": run.upper_bound,
                "task_given": marks.task_given(run, group.view),
                "n": len(group.by_seed),
                "seeds": list(group.by_seed),
                "runs": [report.label for report in group.runs],
                **{name: {"mean": each.mean, "sd": each.sd} for name, each in samples.items()},
                "against": self.baseline.label,
                "differences": differences or None,
            }


class GroupComparison:
    """The finished runs among `reports`, as `sections` of groups in the order given.

    Scores are read in `view`, or else in each run's headline view. Unless `pooled`, each run is a
    group of its own.
    """

    def __init__(
        self, reports: Sequence[Report], view: str | None = None, *, pooled: bool = True
    ) -> None:
        self.reports, self.view, self.pooled = reports, view, pooled
        self._lacking_baseline: list[Section] = []
        finished = list(filter(_is_finished, reports))
        runs, experiments = [report.run for report in finished], defaultdict(list)
        keys, covered = experiment_keys(runs), coverage.coverage_keys(runs)
        for report in finished:
            experiments[keys[report.run.id] if pooled else report.run.id].append(report)
        protocols = defaultdict(list)
        for members in experiments.values():
            members.sort(key=lambda report: report.run.id)
            newest = {report.run.config["seed"]: report for report in members}
            group = Group(dict(sorted(newest.items())), view or members[0].headline_view)
            group.mark = marks.mark(group.first.run, group.view)
            group.unrecorded = unrecorded(group.first.run.config)
            protocols[_axes_key(group), covered[group.first.run.id]].append(group)
        ordered = [sorted(each, key=lambda g: g.mark) for each in protocols.values()]
        naming.label_groups(ordered, named=not pooled)
        self.sections = [
            Section(heading, groups, groups[0])
            for heading, groups in zip(naming.headings(ordered), ordered, strict=True)
        ]

    @property
    def groups(self) -> list[Group]:
        """The groups of all sections."""
        return [group for section in self.sections for group in section.groups]

    def choose_baseline(self, name: str) -> None:
        """Set each section's baseline to the group that has `name` as its label, method or run."""
        called = {group.label: {group.label} for group in self.groups}
        others = defaultdict(set)
        for group in self.groups:
            others[short_name(group.first.run.config["method"])].add(group.label)
            for report in group.runs:
                for word in filter(None, (report.label, str(report.run.id), report.run.name)):
                    others[word].add(group.label)
        if not (labels := called.get(name) or others.get(name)):
            fix = f"Give a finished run among those chosen, or one of {_some(called)}"
            raise UsageError(unknown("baseline", name, called | others, fix))
        if len(labels) > 1:
            raise UsageError(
                f"{name} is {len(labels)} groups. Give one of its runs, or one of "
                f"{_some(map(repr, sorted(labels)))}."
            )
        for section in self.sections:
            if chosen := [group for group in section.groups if group.label in labels]:
                section.baseline = chosen[0]
            else:
                self._lacking_baseline.append(section)

    def warnings(self) -> list[str]:
        """Return sentences on what was left out or kept apart, and on scores that mean little."""
        counted = {report.run.id for group in self.groups for report in group.runs}
        left_out = [report for report in self.reports if report.run.id not in counted]
        found = []
        if unfinished := [f"{r.label} ({r.run.status})" for r in left_out if not _is_finished(r)]:
            found.append(f"Left out as unfinished: {_some(unfinished)}.")
        if repeats := [report.label for report in left_out if _is_finished(report)]:
            found.append(f"Left out, as a newer run has the same seed: {_some(repeats)}.")
        by_axes = defaultdict(list)
        for section in self.sections:
            by_axes[_axes_key(section.baseline)].append(section.heading)
        found += [
            f"Continued runs cover different test nodes, so these are not compared: "
            f"{'; '.join(headings)}. To compare them, continue again with the old graph in place."
            for headings in by_axes.values()
            if len(headings) > 1
        ]
        for section in self.sections:
            found += [f"On {section.heading}: {warning}" for warning in section.task_warnings]
            if self.pooled and len({tuple(group.by_seed) for group in section.groups}) > 1:
                found.append(
                    f"On {section.heading} the groups have different seeds. A mean uses all seeds "
                    "of its group, and a difference uses the seeds that both groups have."
                )
            versions = {r.run.versions.get("ngil", "?") for g in section.groups for r in g.runs}
            if len(versions) > 1:
                found.append(
                    f"On {section.heading} the runs are of ngil {_some(sorted(versions))}."
                )
        return found + [
            f"On {section.heading} that baseline has no run, so {section.baseline.label} is used."
            for section in self._lacking_baseline
        ]

    def as_json(self) -> list[dict[str, Any]]:
        """Return the `groups` list of `compare --json`."""
        return [group for section in self.sections for group in section.as_json()]


def printed_notes(sections: Sequence[Section]) -> list[str]:
    """Return the notes for a table or figure that is read without the command's warnings."""
    warnings = [
        f"On {section.heading}: {warning}" if len(sections) > 1 else warning
        for section in sections
        for warning in section.task_warnings
    ]
    return [*warnings, *caveats_of(sections)]


def caveats_of(sections: Sequence[Section]) -> list[str]:
    """Return the notes to print with the scores of `sections`."""
    groups = [group for section in sections for group in section.groups]
    return marks.caveats([group.first.run for group in groups], [group.view for group in groups])


def _axes_key(group: Group) -> str:
    return json.dumps(group.first.axes(group.view), sort_keys=True)


def _is_finished(report: Report) -> bool:
    return report.run.status == Status.DONE and bool(report.results)


def _some(words: Iterable[str]) -> str:
    listed = list(words)
    more = f" and {len(listed) - _MOST_NAMED:,} more" if len(listed) > _MOST_NAMED else ""
    return ", ".join(listed[:_MOST_NAMED]) + more
