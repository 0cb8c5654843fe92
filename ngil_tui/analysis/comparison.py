"""Sort runs into tables of groups of seeds. A single run is a group of one.

`in_sections` keeps apart the runs whose scores do not compare, and `side_by_side` shows any runs
together and warns instead. Both return a `Comparison`, which is what the commands, the dashboard,
the API and the exports read.
"""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from engine.errors import UsageError, abbreviated, unknown
from engine.evaluation.metrics import FAP, Metric, headline_metrics
from ngil_tui.analysis import coverage, marks
from ngil_tui.analysis.diagnosis import Record
from ngil_tui.analysis.groups import (
    Group,
    averaging_key,
    describe,
    differing,
    distinguishing,
    experiment_keys,
    headings,
    label_groups,
    options_text,
    plugin_text,
    shared_table,
)
from ngil_tui.analysis.ranking import Ranking
from ngil_tui.analysis.report import Report, metrics_of, unrecorded
from ngil_tui.analysis.verdict import Verdict
from ngil_tui.common.text import counted, value_text
from store.database import Store
from store.tables import Run, Status

_MOST_NAMED = 6


@dataclass(eq=False)
class Section:
    """The groups of one table. They share a graph, protocol and test nodes, unless `is_mixed`."""

    heading: str
    groups: list[Group]
    against: Group | None = None
    """The baseline that the user chose. Without one, the groups are tested against the best."""
    across: tuple[str, Any] | None = None
    """With an option across the table: the heading without it, and its value in this section."""
    option: str | None = None
    """The option that is across the table."""
    is_mixed: bool = False
    """Whether the groups are single runs of any seed, protocol and status, so none is tested."""
    option_name: str = ""
    """What to print for `option`."""
    verdict: Verdict | None = None
    """For a run and its ancestor, whose own scores cover different nodes."""

    @property
    def description(self) -> str:
        """The protocol, the view and the shared options, as a phrase. If mixed, only the view."""
        if not self.is_mixed:
            return describe(self.groups, self.option)
        return f"test scores in the {' or '.join(dict.fromkeys(g.view for g in self.groups))} view"

    @property
    def tasks(self) -> int:
        """The largest number of tasks."""
        return max(len(group.first.run.tasks) for group in self.groups)

    @property
    def task_warnings(self) -> list[str]:
        """Sentences on the tasks that have no test node, or on which any model scores 100."""
        return list(dict.fromkeys(w for g in self.groups for r in g.runs for w in r.task_warnings))

    def ranking(self, metric: Metric) -> Ranking:
        """Return the groups in the order of `metric`, with their tests."""
        return Ranking(
            self.groups, metric, self.against, is_mixed=self.is_mixed, verdict=self.verdict
        )

    def options(self) -> dict[str, list[Any]]:
        """Return each differing option with its value in each group, or None if it has none.

        If a plugin was edited between the runs, a hash of its text counts as an option.
        """
        files = {(group.method, *plugin_text(group.first.run).values()) for group in self.groups}
        is_edited = len(files) > len({name for name, *_ in files})
        runs = (group.first.run for group in self.groups)
        return differing([r.config | (plugin_text(r) if is_edited else {}) for r in runs])

    def as_json(self, ranked_by: Metric = FAP) -> Iterator[dict[str, Any]]:
        """Yield each group with its rank, every metric's mean and sd, and its differences."""
        ranking = self.ranking(ranked_by)
        metrics = metrics_of(report for group in self.groups for report in group.runs)
        tests = {name: ranking.differences_in(m) for name, m in metrics.items() if not m.is_cost}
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
                "seeds": group.seeds,
                "runs": [report.label for report in group.runs],
                **{name: {"mean": each.mean, "sd": each.sd} for name, each in samples.items()},
                "rank": ranking.rank(group),
                "against": ranking.baseline.label,
                "differences": differences or None,
            }


@dataclass
class Comparison:
    """Runs as `sections` of groups, whose scores are read in `view` or else in their own."""

    reports: Sequence[Report]
    view: str | None
    sections: list[Section]
    warnings: list[str]
    """Sentences on what was left out or kept apart, and on scores that mean little."""
    pooled: bool
    """Whether a group holds all seeds of its experiment, and not just one run."""

    @property
    def groups(self) -> list[Group]:
        """The groups of all sections."""
        return list(dict.fromkeys(group for section in self.sections for group in section.groups))

    def choose_baseline(self, name: str) -> None:
        """Set each section's baseline to the group that has `name` as its label, method or run."""
        called = {group.label: {group.label} for group in self.groups}
        others = defaultdict(set)
        for group in self.groups:
            others[group.method].add(group.label)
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
                section.against = chosen[0]
            else:
                used = f"so {section.against.label if section.against else 'the best'} is used"
                self.warnings.append(f"On {section.heading} that baseline has no run, {used}.")

    def missing_seeds(self, metric: Metric) -> dict[int, list[int]]:
        """Return the `missing_seeds` of every table whose ranking by `metric` is unclear."""
        sections = (self if self.pooled else in_sections(self.reports, self.view)).sections
        return {k: v for each in sections for k, v in each.ranking(metric).missing_seeds().items()}

    def as_json(self, metric: Metric = FAP) -> dict[str, Any]:
        """Return the keys that `compare --json` and `export --format json` share."""
        return {
            "runs": [report.as_json() for report in self.reports],
            "groups": [group for section in self.sections for group in section.as_json(metric)],
            "answers": {each.heading: each.ranking(metric).sentence for each in self.sections},
            "warnings": self.warnings,
        }


def side_by_side(
    reports: Sequence[Report], view: str | None = None, store: Store | None = None
) -> Comparison:
    """Return each run as a group of one mixed section. With `store`, a lineage gets its verdict."""
    if not reports:
        return Comparison(reports, view, [], [], pooled=False)
    groups = [_group([report], view) for report in reports]
    for group in groups:
        group.label, group.name = f"{group.first.label} {group.method}", group.first.run.name or ""
    section = Section(counted(len(groups), "run"), groups, is_mixed=True)
    if store and len(reports) == 2 and view in (None, reports[0].headline_view):
        older, newer = sorted(reports, key=lambda report: report.run.id)
        section.verdict = newer.verdict_against(store, older)
    warnings = [] if section.verdict else _mixed_warnings(reports, view)
    return Comparison(reports, view, [section], warnings, pooled=False)


def run_differences(reports: Sequence[Report], view: str | None) -> dict[str, Any]:
    """Return the keys of `compare --json` that say how the runs differ from the first one."""
    [section] = side_by_side(reports, view).sections
    section.against = section.groups[0]
    changes = {metric.name: section.ranking(metric).differences for metric in headline_metrics()}
    return {
        "differences": {
            group.first.label: {name: each[group].mean for name, each in changes.items()}
            for group in section.groups[1:]
        },
        "options": section.options(),
        "axes": _differing_axes(reports, view),
    }


def in_sections(
    reports: Sequence[Report],
    view: str | None = None,
    *,
    pooled: bool = True,
    across: str | None = None,
    against: str | None = None,
    over: str | None = None,
) -> Comparison:
    """Return the finished runs in a section for each protocol, with the marked groups last.

    Unless `pooled`, each run is a group of its own. If all runs are in one experiment file's table,
    its rows are the groups. With `across`, each value of that option gets a section, which also has
    the groups that lack it. `against` names a baseline. The option `over`, or the one that the
    experiment file names, is averaged over as the seeds are.
    """
    finished = list(filter(_is_finished, reports))
    runs = [report.run for report in finished]
    table = shared_table(runs) if pooled else None
    rows = _table_rows(finished, table, view) if table else {}
    covered, protocols = coverage.coverage_keys(runs), defaultdict(list)
    found = list(rows) or _by_options(finished, view, pooled)
    if over and found:
        _check_over(over, across, runs)
    of_file = next((row.get("over") for row in rows.values()), None)
    if over := over or (of_file if of_file != across else None):
        found, rows = _averaged(found, rows, over)
    for group in found:
        protocols[_axes_key(group), covered[group.first.run.id]].append(group)
    tables = [sorted(groups, key=lambda group: group.mark) for groups in protocols.values()]
    if across is None:
        named = zip(headings(tables), tables, strict=True)
        sections = [Section(heading, groups) for heading, groups in named]
    else:
        sections = _by_value(tables, across)
    label_groups([section.groups for section in sections], named=not pooled, without=across)
    for group, row in rows.items():
        group.called = row["label"]
        swept = {key: value for key, value in row["swept"].items() if key not in (across, over)}
        group.label, group.note = f"{row['label']} {options_text(swept)}".rstrip(), row["note"]
    for section in sections:
        chosen = (group for group in section.groups if rows.get(group, {}).get("is_baseline"))
        section.against = next(chosen, None)
    comparison = Comparison(reports, view, sections, _warnings(reports, sections, pooled), pooled)
    if against and sections:
        comparison.choose_baseline(against)
    return comparison


def _group(members: list[Report], view: str | None) -> Group:
    """Return the group of the newest run of each seed."""
    members.sort(key=lambda report: report.run.id)
    newest = {report.run.config["seed"]: report for report in members}
    group = Group(dict(sorted(newest.items())), view or members[0].headline_view)
    group.mark, group.unrecorded = marks.mark(group.first.run, group.view), unrecorded(group.config)
    return group


def _by_options(finished: Sequence[Report], view: str | None, pooled: bool) -> list[Group]:
    keys, members = experiment_keys([report.run for report in finished]), defaultdict(list)
    for report in finished:
        members[keys[report.run.id] if pooled else report.run.id].append(report)
    return [_group(each, view) for each in members.values()]


def _table_rows(finished: Sequence[Report], table: str, view: str | None) -> dict[Group, Record]:
    """Return a group for each row of an experiment file's `table` and each graph, with its row."""
    members, rows = defaultdict(list), {}
    for report in finished:
        for row in (row for row in report.run.table_rows if row["experiment"] == table):
            members[key := (row["place"], report.run.fingerprint or "")].append(report)
            rows[key] = row
    return {_group(members[key], view): rows[key] for key in sorted(members)}


def _check_over(key: str, across: str | None, runs: Sequence[Run]) -> None:
    if key not in (keys := {key for run in runs for key in run.config}):
        raise UsageError(unknown("option", key, keys))
    if key in ("method", "dataset", "seed", "view", across):
        raise UsageError(f"{key} cannot be averaged over here. Name another option, as in order.")
    if key not in differing([run.config for run in runs], absent_differs=False):
        raise UsageError(
            f"These runs have one value of {key}, so there is nothing to average over."
        )


def _averaged(
    groups: Sequence[Group], rows: dict[Group, Record], key: str
) -> tuple[list[Group], dict[Group, Record]]:
    """Merge the groups that differ only in the option `key`. Return them, and their `rows`."""
    alike: dict[object, list[Group]] = defaultdict(list)
    for group in groups:
        same = averaging_key(run := group.first.run, key)
        if row := rows.get(group):
            # A row's other options may have been tuned apart for each value.
            swept = {k: v for k, v in row["swept"].items() if k != key}
            same = row["label"], repr(swept), run.config["dataset"]
        alike[same, coverage.describe([run])].append(group)
    merged = {}
    for first, *others in alike.values():
        members = {
            (seed, value_text(report.run.config.get(key))): report
            for group in sorted((first, *others), key=lambda group: group.first.run.id)
            for seed, report in group.by_seed.items()
        }
        whole = replace(first, by_seed=dict(sorted(members.items())), over=key)
        merged[whole if others else first] = rows.get(first, {})
    return list(merged), merged if rows else {}


def _by_value(protocols: list[list[Group]], key: str) -> list[Section]:
    """Split each list of groups by the value of the option `key`. Those without it are in each."""
    options = {g: distinguishing(g.config) for groups in protocols for g in groups}
    if protocols and not any(key in own for own in options.values()):
        raise UsageError(unknown("option", key, {k for own in options.values() for k in own}))
    parts = []
    for groups in protocols:
        if any(len({repr(r.run.config.get(key)) for r in g.runs}) > 1 for g in groups):
            raise UsageError(f"{key} differs among the seeds of one row, so it cannot go across.")
        values = {repr(options[g][key]): options[g][key] for g in groups if key in options[g]}
        for text, value in (values or {"None": None}).items():
            parts.append(([g for g in groups if repr(options[g].get(key, value)) == text], value))
    graphs = list(dict.fromkeys(groups[0].config["dataset"] for groups, _ in parts))

    def order(part: tuple[list[Group], Any]) -> tuple[int, float]:
        groups, value = part
        number = value if type(value) in (int, float) else math.inf
        return graphs.index(groups[0].config["dataset"]), number

    parts.sort(key=order)
    texts = [f"{key}={value_text(value)}" for _, value in parts]
    named = zip(headings([groups for groups, _ in parts], texts), texts, parts, strict=True)
    return [
        Section(name, groups, None, (name.replace(f", {text}", "", 1), value), key, option_name=key)
        for name, text, (groups, value) in named
    ]


def _warnings(reports: Sequence[Report], sections: list[Section], pooled: bool) -> list[str]:
    """Return sentences on what `sections` leave out or keep apart, and on what differs in one."""
    shown = {r.run.id for section in sections for group in section.groups for r in group.runs}
    left_out = [report for report in reports if report.run.id not in shown]
    found = []
    if unfinished := [f"{r.label} ({r.run.status})" for r in left_out if not _is_finished(r)]:
        found.append(f"Left out as unfinished: {_some(unfinished)}.")
    if repeats := [report.label for report in left_out if _is_finished(report)]:
        found.append(f"Left out, as a newer run has the same seed: {_some(repeats)}.")
    by_axes = defaultdict(list)
    for section in sections:
        by_axes[_axes_key(section.groups[0]), repr(section.across)].append(section.heading)
    found += [
        f"Continued runs cover different test nodes, so these are not compared: "
        f"{'; '.join(names)}. To compare them, continue again with the old graph in place."
        for names in by_axes.values()
        if len(names) > 1
    ]
    for section in sections:
        found += [f"On {section.heading}: {warning}" for warning in section.task_warnings]
        if pooled and len({tuple(group.seeds) for group in section.groups}) > 1:
            found.append(
                f"On {section.heading} the groups have different seeds. A mean uses all seeds "
                "of its group, and a difference uses the seeds that both groups have."
            )
        key = next((group.over for group in section.groups if group.over), None)
        if len({tuple(group.by_seed) for group in section.groups if key in group.config}) > 1:
            found.append(f"On {section.heading} some groups lack a value of {key} for some seed.")
        versions = {r.run.versions.get("ngil", "?") for g in section.groups for r in g.runs}
        if len(versions) > 1:
            found.append(f"On {section.heading} the runs are of ngil {_some(sorted(versions))}.")
    return found


def _mixed_warnings(reports: Sequence[Report], view: str | None) -> list[str]:
    """Return a sentence for each reason why single runs' scores do not compare, or mean little."""
    started, found = [report.label for report in reports if report.run.axes], []
    for axis, values in _differing_axes(reports, view).items():
        name = "sizes (classes_per_task, leftover)" if axis == "sizes" else axis
        first_with: dict[str, str] = {}
        for label, value in zip(started, values, strict=True):
            first_with.setdefault(str(value or 0 if axis == "view_walks" else value), label)
        sides = ", ".join(f"{value} in {label}" for value, label in first_with.items())
        found.append(f"The protocols differ in {name}: {sides}. The scores do not compare.")
    if not all(coverage.is_same(reports[0].run, report.run) for report in reports[1:]):
        covered = (f"{r.label} has {coverage.describe([r.run]) or 'all'}" for r in reports)
        is_meant = any(r.run.config.get("match_nodes") == "update" for r in reports)
        way = " To score all of them, continue again with the old graph in place."
        found.append(
            f"The runs are scored on different test nodes: {'; '.join(covered)}. The scores "
            f"do not compare.{'' if is_meant else way}"
        )
    for report in reports:
        if report.run.config.get("parent") in [each.label for each in reports]:
            found += report.parent_notes
        found += [f"{report.label}: {warning}" for warning in report.task_warnings]
        if (run := report.run).status != "done":
            finished = counted(run.tasks_done, "finished task")
            found.append(f"{report.label} is {run.status}, with {finished}.")
    return found


def _differing_axes(reports: Sequence[Report], view: str | None) -> dict[str, list[Any]]:
    """Return each differing axis of the protocol, with its value in each started run."""
    return differing([report.axes(view) for report in reports if report.run.axes])


def headings_by(sections: Sequence[Section], key: Callable[[Section], str]) -> dict[str, str]:
    """Return the headings of the sections with each `key`. A graph stands for all of its own."""
    graphs, found = defaultdict(list), defaultdict(list)
    for section in sections:
        graphs[section.across[0] if section.across else section.heading].append(section)
    for graph, own in graphs.items():
        is_alike = len({*map(key, own)}) == 1
        for section in own[:1] if is_alike else own:
            found[key(section)].append(graph if is_alike else section.heading)
    return {value: " and ".join(names) for value, names in found.items()}


def protocol_notes(sections: Sequence[Section]) -> list[str]:
    """Return a sentence on the protocol and the shared options of the sections that have them."""
    described = headings_by(sections, lambda section: section.description)
    return [f"On {names}: {said}." for said, names in described.items()]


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
    tuning = dict.fromkeys(note for group in groups for note in group.note.splitlines())
    return [*tuning, *marks.caveats([g.first.run for g in groups], [g.view for g in groups])]


def _axes_key(group: Group) -> str:
    runs = group.runs if group.over else [group.first]
    return repr(sorted({json.dumps(report.axes(group.view), sort_keys=True) for report in runs}))


def _is_finished(report: Report) -> bool:
    return report.run.status == Status.DONE and bool(report.results)


def _some(words: Iterable[str]) -> str:
    return abbreviated(words, _MOST_NAMED)
