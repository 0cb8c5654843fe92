"""The table of a run's classes: which were forgotten, and where their nodes went."""

from collections.abc import Sequence
from itertools import islice

from rich.console import Group
from rich.table import Table
from rich.text import Text

from ngil_tui.analysis.classes import Record
from ngil_tui.analysis.report import Report
from ngil_tui.common.text import MISSING, score
from ngil_tui.render.tables import table
from ngil_tui.render.text import plain

_WORST_NAMED = _DESTINATIONS_SHOWN = 3
_LEGEND = (
    "Test nodes in the {view} view. learnt and final are the recall after the class's first task "
    "and now. lost counts the nodes that were right when their task ended and are wrong at the "
    "run's end, in its headline view."
)


def _destinations(record: Record, most: int) -> str:
    wrong = islice(record["went_to"].items(), most)
    return ", ".join(f"{name} {count / record['support']:.0%}" for name, count in wrong)


def _worst(records: Sequence[Record]) -> list[Text]:
    forgotten = [each for each in records if (each["change"] or 0) < 0][:_WORST_NAMED]
    if not forgotten:
        return [Text("No class's recorded recall has fallen since it was learnt.")]
    lines = [Text("Most forgotten", "bold")]
    for each in forgotten:
        name, count = next(iter(each["went_to"].items()))
        lines.append(
            plain(
                f"{each['name']}: recall {score(each['recall_when_learnt'])} → "
                f"{score(each['recall'])}; {count:,} of its {each['support']:,} test nodes went "
                f"to {name}."
            )
        )
    return lines


def _table(records: Sequence[Record]) -> Table:
    result = table("class", right=("task", "nodes", "learnt", "final", "change", "lost", "F1"))
    result.add_column("went to", overflow="fold")
    for each in records:
        result.add_row(
            plain(each["name"]),
            str(each["task"]),
            f"{each['support']:,}",
            score(each["recall_when_learnt"]),
            score(each["recall"]),
            Text(score(each["change"], signed=True), "bold"),
            MISSING if each["lost"] is None else f"{each['lost']:,}",
            score(each["f1"]),
            plain(_destinations(each, _DESTINATIONS_SHOWN)),
        )
    return result


def classes_report(report: Report, records: Sequence[Record] | None, view: str) -> Group:
    """Return what `ngil show --classes` prints. `records` is `report.forgotten` in `view`."""
    if records is None:
        return Group(Text(report.why_no_evidence))
    return Group(*_worst(records), "", _table(records), Text(_LEGEND.format(view=view), "dim"))
