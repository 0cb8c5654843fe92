"""Sort runs into groups of seeds and into tables of comparable groups, with paired tests."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from engine.errors import UsageError, abbreviated, unknown
from engine.evaluation.metrics import Metric
from ngil_tui.analysis import coverage, marks, naming, paired
from ngil_tui.analysis.groups import Group, distinguishing, experiment_keys, shared_table
from ngil_tui.analysis.report import Report, metrics_of, unrecorded
from ngil_tui.common.text import short_name, value_text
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
    across: tuple[str, Any] | None = None
    """With an option across the table: the heading without it, and its value in this section."""
    option: str | None = None
    """The option that is across the table."""

    @property
    def description(self) -> str:
        """The protocol, the view and the shared options, as a phrase."""
        return naming.describe(self.groups, self.option)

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
    group of its own. If all runs are in one experiment file's table, its rows are the groups. With
    `across`, each value of that option gets a section, which also has the groups that lack it.
    """

    def __init__(
        self,
        reports: Sequence[Report],
        view: str | None = None,
        *,
        pooled: bool = True,
        across: str | None = None,
    ) -> None:
        self.reports, self.view, self.pooled = reports, view, pooled
        self._lacking_baseline: list[Section] = []
        self.across = across
        finished = list(filter(_is_finished, reports))
        runs = [report.run for report in finished]
        table = shared_table(runs) if pooled else None
        self._rows: dict[Group, dict[str, Any]] = {}
        covered, protocols = coverage.coverage_keys(runs), defaultdict(list)
        for group in self._of_table(finished, table) if table else self._by_options(finished):
            group.mark = marks.mark(group.first.run, group.view)
            group.unrecorded = unrecorded(group.first.run.config)
            protocols[_axes_key(group), covered[group.first.run.id]].append(group)
        ordered = [sorted(each, key=lambda g: g.mark) for each in protocols.values()]
        parts = (
            [(groups, None) for groups in ordered] if across is None else _by_value(ordered, across)
        )
        ordered = [groups for groups, _ in parts]
        naming.label_groups(ordered, named=not pooled, without=across)
        for group, row in self._rows.items():
            swept = {key: value for key, value in row["swept"].items() if key != across}
            group.label = f"{row['label']} {naming.options_text(swept)}".rstrip()
            group.note = row["note"]
        self.sections = _sections(parts, across)
        for section in self.sections:
            named = (g for g in section.groups if self._rows.get(g, {}).get("is_baseline"))
            section.baseline = next(named, section.baseline)

    def _group(self, members: list[Report]) -> Group:
        members.sort(key=lambda report: report.run.id)
        newest = {report.run.config["seed"]: report for report in members}
        return Group(dict(sorted(newest.items())), self.view or members[0].headline_view)

    def _by_options(self, finished: Sequence[Report]) -> list[Group]:
        keys, members = experiment_keys([report.run for report in finished]), defaultdict(list)
        for report in finished:
            members[keys[report.run.id] if self.pooled else report.run.id].append(report)
        return list(map(self._group, members.values()))

    def _of_table(self, finished: Sequence[Report], table: str) -> list[Group]:
        members, rows = defaultdict(list), {}
        for report in finished:
            for row in (row for row in report.run.table_rows if row["experiment"] == table):
                members[key := (row["place"], report.run.fingerprint or "")].append(report)
                rows[key] = row
        self._rows = {self._group(members[key]): rows[key] for key in sorted(members)}
        return list(self._rows)

    @property
    def groups(self) -> list[Group]:
        """The groups of all sections."""
        return list(dict.fromkeys(group for section in self.sections for group in section.groups))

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
            by_axes[_axes_key(section.baseline), repr(section.across)].append(section.heading)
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


def _by_value(protocols: list[list[Group]], key: str) -> list[tuple[list[Group], Any]]:
    """Split each list of groups by the value of the option `key`. Those without it are in each."""
    options = {g: distinguishing(g.first.run.config) for groups in protocols for g in groups}
    if protocols and not any(key in own for own in options.values()):
        raise UsageError(unknown("option", key, {k for own in options.values() for k in own}))
    parts = []
    for groups in protocols:
        if any(len({repr(r.run.config.get(key)) for r in g.runs}) > 1 for g in groups):
            raise UsageError(f"{key} differs among the seeds of one row, so it cannot go across.")
        values = {repr(options[g][key]): options[g][key] for g in groups if key in options[g]}
        for text, value in (values or {"None": None}).items():
            parts.append(([g for g in groups if repr(options[g].get(key, value)) == text], value))
    graphs = list(dict.fromkeys(groups[0].first.run.config["dataset"] for groups, _ in parts))

    def order(part: tuple[list[Group], Any]) -> tuple[int, float]:
        groups, value = part
        number = value if type(value) in (int, float) else math.inf
        return graphs.index(groups[0].first.run.config["dataset"]), number

    return sorted(parts, key=order)


def _sections(parts: list[tuple[list[Group], Any]], across: str | None) -> list[Section]:
    lists = [groups for groups, _ in parts]
    if across is None:
        headings = naming.headings(lists)
        return [Section(name, each, each[0]) for name, each in zip(headings, lists, strict=True)]
    values = [f"{across}={value_text(value)}" for _, value in parts]
    names = zip(naming.headings(lists, values), values, parts, strict=True)
    return [
        Section(name, groups, groups[0], (name.replace(f", {text}", "", 1), value), across)
        for name, text, (groups, value) in names
    ]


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
    tuning = dict.fromkeys(group.note for group in groups if group.note)
    return [*tuning, *marks.caveats([g.first.run for g in groups], [g.view for g in groups])]


def _axes_key(group: Group) -> str:
    return json.dumps(group.first.axes(group.view), sort_keys=True)


def _is_finished(report: Report) -> bool:
    return report.run.status == Status.DONE and bool(report.results)


def _some(words: Iterable[str]) -> str:
    return abbreviated(words, _MOST_NAMED)
