"""Terminal reports of predictions. They take `Predictions.columns`, or a row of a review."""

from collections import Counter
from typing import Any

from rich.table import Table
from rich.text import Text

from ngil_tui.common.text import MISSING, counted, score
from ngil_tui.render.text import key_values, plain, table

Columns = dict[str, list[Any]]
TEXT_COLUMNS = ("id", "label", "true_label", "split", "top_features", "top_neighbours")
_HEADINGS = {"calibrated_confidence": "calibrated"}
_WIDEST_CLASS, _LONGEST_TEXT = 22, 300


def with_lists_joined(columns: Columns) -> Columns:
    """Return `columns` with each list of names as one text."""
    return {
        name: ["; ".join(each) if isinstance(each, list) else each for each in values]
        for name, values in columns.items()
    }


def preview(columns: Columns, rows: int) -> Table:
    """Return a table of the first `rows` predictions, without the empty columns."""
    columns = with_lists_joined(columns)
    filled = [name for name, values in columns.items() if any(v is not None for v in values)]
    texts = [name for name in filled if name in TEXT_COLUMNS]
    numbers = [name for name in filled if name not in TEXT_COLUMNS]
    result = table(*texts, right=[plain(_HEADINGS.get(name, name)) for name in numbers])
    for row in zip(*(columns[name][:rows] for name in (*texts, *numbers)), strict=True):
        result.add_row(*(plain(_cell(value)) for value in row))
    return result


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.3f}"
    return MISSING if value is None else str(value)


def summary(columns: Columns, accuracy: bool = True) -> str:
    """Return the number of nodes labelled, and the `accuracy` on each split separately."""
    known, right = Counter[str](), Counter[str]()
    rows = zip(columns["label"], columns["true_label"], columns["split"], strict=True)
    for label, truth, split in rows:
        if accuracy and truth is not None:
            known[split or "new"] += 1
            right[split or "new"] += label == truth
    parts = [
        f"{score(100 * right[split] / known[split])}% of {known[split]:,} {split}"
        for split in ("test", "validation", "train", "new")
        if known[split]
    ]
    correct = f" Correct, where the class is known: {', '.join(parts)}." if parts else ""
    flagged = f" Flagged as unknown: {sum(columns['unknown']):,}." if "unknown" in columns else ""
    return f"Labelled {counted(len(columns['id']), 'node')}.{flagged}{correct}"


def review_cells(row: dict[str, Any], decided: str | None) -> dict[str, Text]:
    """Return a row of a review as a line: its guess or the label `decided`, and its text."""
    (guess, share), cells = row["likeliest"][0], row["cells"]
    sign = "" if decided is None else "✓ " if decided == (row["known"] or guess) else "✎ "
    words = [cell for cell in cells.values() if any(map(str.isalpha, cell))]
    text = " · ".join(words) or row["id"]
    return {
        "known": _class(row["known"] or ""),
        "label": _class(sign + (decided or guess), "bold" if decided else ""),
        "sure": Text(f"{share:.0%}", "dim", justify="right"),
        "row": plain(" ".join(text[:_LONGEST_TEXT].split()), "dim" if decided else ""),
    }


def _class(name: str, style: str = "") -> Text:
    (text := plain(name, style)).truncate(_WIDEST_CLASS, overflow="ellipsis")
    return text


def review_details(row: dict[str, Any], decided: str | None) -> Table:
    """Return the likeliest classes of a row of a review, the reason, and the row's own cells."""
    likeliest = " · ".join(f"{name} {share:.0%}" for name, share in row["likeliest"])
    ours = {"decided": decided, "known": row["known"], "likeliest": likeliest, "why": row["reason"]}
    # The space keeps a column that has one of these names apart.
    cells = {f"{name} " if name in ours else name: cell for name, cell in row["cells"].items()}
    return key_values(ours | cells)
