"""What `show --classes` and `show --nodes` print."""

from rich.console import Group

from ngil_tui.analysis.classes import confusion_matrix
from ngil_tui.analysis.report import Report
from ngil_tui.cli.common import console, print_json, say
from ngil_tui.export import csv_text, destination
from ngil_tui.render import runs as render
from ngil_tui.render.classes import classes_report
from store.database import Store


def print_classes(store: Store, report: Report, view: str, as_json: bool) -> None:
    """Print the classes, the most forgotten first. JSON also has the counts after every task."""
    records = report.forgotten(store, view)
    if not as_json:
        console().print(Group(render.title(report.run), "", classes_report(report, records, view)))
        return
    names = [each["name"] for each in report.classes(view) or ()]
    counts = {
        split: [confusion_matrix([row]) for row in report.rows(view, split)]
        for split in ("test", "validation")
    }
    print_json({"view": view, "forgotten": records, "names": names, "confusions": counts})
    if records is None:
        say(report.why_no_evidence)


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
