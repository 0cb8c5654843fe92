"""Terminal reports of an update and of a graph's versions."""

from typing import Any

from rich.console import Group, RenderableType

from engine.errors import abbreviated
from ngil_tui.render.data import facts, notes_of
from ngil_tui.render.tables import key_values, table
from ngil_tui.render.text import plain


def update_report(update: dict[str, Any]) -> RenderableType:
    """Return the report of `ngil data update`, given the result of `update_graph`."""
    name, notes = plain(f"{update['name']}@{update['version']}", "bold"), notes_of(update, "dim")
    if not update["changes"]:
        return Group(plain("Nothing has changed. The newest version is still ") + name, *notes)
    title = plain("Made " if update["stored"] else "Would make ") + name
    sizes = key_values(facts(update) | {"version": ""})
    return Group(title, "", key_values(_changes(update)), "", sizes, *[""] * bool(notes), *notes)


def _changes(entry: dict[str, Any]) -> dict[str, str]:
    return {
        kind.replace("_", " "): abbreviated(value) if isinstance(value, list) else f"{value:,}"
        for kind, value in entry["changes"].items()
    }


def log_report(log: list[dict[str, Any]]) -> RenderableType:
    """Return the report of `ngil data log`, given the result of `graph_log`."""
    result = table("version", "made", right=("nodes", "edges"))
    result.add_column("changes", overflow="fold")
    result.add_column("runs", overflow="fold")
    for entry in log:
        changes = "; ".join(f"{kind}: {value}" for kind, value in _changes(entry).items())
        result.add_row(
            str(entry["version"]),
            entry["created_at"][:10],
            *(f"{entry[key]:,}" for key in ("nodes", "edges")),
            plain(changes or "imported"),
            "pruned" if entry["pruned"] else abbreviated(entry["runs"]),
            style="dim" if entry["pruned"] else None,
        )
    return result
