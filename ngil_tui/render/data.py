"""Terminal reports of a data set and its tasks."""

from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table

from ngil_tui.common.text import abbreviated
from ngil_tui.render.tables import config_line, key_values, table
from ngil_tui.render.text import plain


def info_report(info: dict[str, Any]) -> RenderableType:
    """Return the report of `ngil data info`, given the result of `describe_data`."""
    title = plain(info["name"], "bold")
    if info["synthetic"]:
        title += plain("  synthetic", "italic")
    parts: list[RenderableType] = [title]
    if info["summary"]:
        parts.append(plain(info["summary"]) + plain(f" {info['credit']}.", "dim"))
    if info["options"]:
        parts.append(config_line(info["options"]))
    parts += ["", key_values(_facts(info))]
    if info["tasks"]:
        axes = {key: info["axes"][key] for key in ("setting", "graph", "view")}
        heading = config_line({"protocol": info["protocol"], **axes, "seed": info["seed"]})
        parts += ["", heading, _task_table(info["tasks"])]
    if info["notes"]:
        parts += ["", *(plain(note, "dim") for note in info["notes"])]
    return Group(*parts)


def import_report(imported: dict[str, Any]) -> RenderableType:
    """Return the report of `ngil data import`: the graph's sizes, and the importer's notes."""
    title = plain("Imported ") + plain(imported["name"], "bold")
    return Group(title, "", key_values(_facts(imported)), "", *map(plain, imported["notes"]))


def _facts(info: dict[str, Any]) -> dict[str, str]:
    nodes = [f"{info['nodes']:,}"]
    for key, meaning in (("unlabelled", "unlabelled"), ("isolated", "without an edge")):
        if info[key]:
            nodes.append(f"{info[key]:,} {meaning}")
    degrees = f"mean degree {info['mean_degree']:.1f}, largest {info['max_degree']:,}"
    sizes = [f"{each['name']} ({each['nodes']:,})" for each in info["class_sizes"]]
    homophily = info["homophily"]
    return {
        "nodes": "; ".join(nodes),
        "edges": f"{info['edges']:,}; {degrees}",
        "features": f"{info['features']:,}{', structural' if info['structural_features'] else ''}",
        "classes": f"{info['classes']:,}: {abbreviated(sizes)}" if sizes else "none",
        "homophily": "" if homophily is None else f"{homophily:.1%} of edges stay within a class",
        "time": info["time"] or "",
        "domains": abbreviated(info["domains"]),
        "splits": f"{info['public_splits']}, for --set split=public"
        if info["public_splits"]
        else "",
    }


def _task_table(tasks: list[dict[str, Any]]) -> Table:
    texts = [key for key in ("period", "domain") if key in tasks[0]]
    numbers = {
        "nodes": "nodes",
        "train": "train",
        "validation": "val.",
        "test": "test",
        "edges": "edges\ninside",
        "edges_to_earlier": "to\nearlier",
        "edges_to_later": "to\nlater",
    }
    result = table("task", *texts, "classes", right=list(numbers.values()))
    for number, task in enumerate(tasks, 1):
        result.add_row(
            str(number),
            *(plain(task[key]) for key in texts),
            plain(abbreviated(task["classes"])),
            *(f"{task[key]:,}" for key in numbers),
        )
    return result
