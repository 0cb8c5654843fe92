"""Terminal reports of predictions. Each function takes the result of `Predictions.columns`."""

from collections import Counter
from typing import Any

from rich.table import Table

from ngil_tui.common.text import MISSING, counted, score
from ngil_tui.render.tables import table
from ngil_tui.render.text import plain

Columns = dict[str, list[Any]]
TEXT_COLUMNS = ("id", "label", "true_label", "split")


def preview(columns: Columns, rows: int) -> Table:
    """Return a table of the first `rows` predictions, without the empty columns."""
    filled = [name for name, values in columns.items() if any(v is not None for v in values)]
    texts = [name for name in filled if name in TEXT_COLUMNS]
    numbers = [name for name in filled if name not in TEXT_COLUMNS]
    result = table(*texts, right=list(map(plain, numbers)))
    for row in zip(*(columns[name][:rows] for name in (*texts, *numbers)), strict=True):
        result.add_row(*(plain(_cell(value)) for value in row))
    return result


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3f}"
    return MISSING if value is None else str(value)


def summary(columns: Columns) -> str:
    """Return the number of nodes labelled, and the accuracy on each split separately."""
    known, right = Counter[str](), Counter[str]()
    rows = zip(columns["label"], columns["true_label"], columns["split"], strict=True)
    for label, truth, split in rows:
        if truth is not None:
            known[split or "new"] += 1
            right[split or "new"] += label == truth
    parts = [
        f"{score(100 * right[split] / known[split])}% of {known[split]:,} {split}"
        for split in ("test", "validation", "train", "new")
        if known[split]
    ]
    accuracy = f" Correct, where the class is known: {', '.join(parts)}." if parts else ""
    return f"Labelled {counted(len(columns['id']), 'node')}.{accuracy}"
