"""Compare runs, or groups of seeds, class by class."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from engine.evaluation.metrics import Score, difference
from ngil_tui.analysis.classes import Record, worst_first
from ngil_tui.analysis.report import Report


def compare_classes(
    sides: Mapping[str, Sequence[Report]], view: str | None = None, after: int | None = None
) -> list[Record]:
    """Return a record for each class, starting with the one that any side forgot most.

    `sides` has the runs to average, by label. A record has the class's `name`, and under `sides`
    each side's mean `recall`, its mean `change` since the class was learnt, the `difference` of its
    recall from the baseline's, and `went_to`, the percent of its nodes that each wrong class got.
    With `after`, only so many tasks count.
    """
    found = {label: _by_class(reports, view, after) for label, reports in sides.items()}
    records = []
    for name in dict.fromkeys(name for each in found.values() for name in each):
        means = {label: _averaged(each.get(name, [])) for label, each in found.items()}
        first = means[baseline_of(sides)]["recall"]
        for each in means.values():
            each["difference"] = difference(each["recall"], first)
        records.append({"name": name, "sides": means})
    return sorted(records, key=lambda each: min(s["change"] or 0 for s in each["sides"].values()))


def baseline_of(sides: Mapping[str, Sequence[Report]]) -> str:
    """Return the label of the first side that recorded its classes, or else of the first."""
    return min(sides, key=lambda label: not any(report.has_evidence for report in sides[label]))


def without_classes(sides: Mapping[str, Sequence[Report]]) -> list[str]:
    """Return a sentence for each run that `compare_classes` has to leave out."""
    reports = (report for each in sides.values() for report in each)
    return [report.why_no_evidence for report in reports if not report.has_evidence]


def _by_class(
    reports: Sequence[Report], view: str | None, after: int | None
) -> dict[str, list[Record]]:
    found = defaultdict(list)
    for report in reports:
        for record in worst_first(report.run.tasks, report.rows(view)[:after]) or ():
            found[record["name"]].append(record)
    return found


def _averaged(records: Sequence[Record]) -> Record:
    def mean(key: str) -> Score:
        values = [record[key] for record in records if record[key] is not None]
        return statistics.fmean(values) if values else None

    wrong = sum((Counter(record["went_to"]) for record in records), Counter[str]())
    nodes = sum(record["support"] for record in records)
    went_to = {name: 100 * count / nodes for name, count in wrong.most_common()}
    return {"recall": mean("recall"), "change": mean("change"), "went_to": went_to}
