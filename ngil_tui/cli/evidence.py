"""What `show` and `compare` print about classes and nodes."""

from collections.abc import Mapping, Sequence

from rich.console import Group
from rich.text import Text

from ngil_tui.analysis.class_comparison import compare_classes
from ngil_tui.analysis.classes import confusion_matrix
from ngil_tui.analysis.report import Report
from ngil_tui.cli.common import console, print_json, print_result, say
from ngil_tui.export import csv_text, destination
from ngil_tui.render.classes import classes_report, comparison_of_classes, lost_report
from ngil_tui.render.runs import title
from store.database import Store


def print_classes(
    store: Store, report: Report, view: str, task: int | None, after: int | None, as_json: bool
) -> None:
    """Print the classes, the most forgotten first. JSON also has the counts after every task."""
    diagnosis = report.diagnosis(view, task, after, store)
    if not as_json:
        console().print(
            Group(title(report.run), "", classes_report(report, diagnosis, view, after))
        )
        return
    names = [each["name"] for each in report.classes(view) or ()]
    counts = {
        split: [confusion_matrix([row]) for row in report.rows(view, split)]
        for split in ("test", "validation")
    }
    print_json({"view": view, **diagnosis.as_json(), "names": names, "confusions": counts})
    if diagnosis.classes is None:
        say(report.why_no_evidence)


def print_compared(
    tables: Sequence[Mapping[str, Sequence[Report]]],
    view: str | None,
    as_json: bool,
    titles: Sequence[Text] = (),
) -> None:
    """Print each of `tables`, which has the runs to compare by label, class by class."""
    if as_json:
        print_json([compare_classes(sides, view) for sides in tables])
        return
    for place, sides in enumerate(tables):
        console().print(Group(*titles[place : place + 1], *comparison_of_classes(sides, view)))


def print_lost(store: Store, report: Report, name: str, as_json: bool) -> None:
    """Print the nodes of the class `name` that were right and are now wrong."""
    from engine.training.inputs import Datasets
    from ngil_tui.jobs.lost_nodes import lost_nodes

    print_result(lost_nodes(store, report, name, Datasets(say)), as_json, lost_report)


def print_nodes(store: Store, report: Report, as_json: bool) -> None:
    """Print each test node's predicted class when its task ended and at the end."""
    columns = report.node_columns(store)
    rows = list(zip(*(columns or {}).values(), strict=True))
    if as_json:
        print_json(columns and [dict(zip(columns, row, strict=True)) for row in rows])
    elif columns:
        with destination.writing(None) as file:
            file.write(csv_text.as_csv(columns, rows).encode(errors="replace"))
    if columns is None:
        say(report.why_no_evidence)
