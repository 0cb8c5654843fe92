"""`chosen.toml`: an experiment file with every option filled in, and its inputs' digests."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tomli_w

from engine.config.run import sources_of
from engine.data.options import is_file_name
from engine.errors import UsageError
from engine.methods import plugin_modules
from engine.studies.paper.reading import Cell
from ngil_tui import __version__
from ngil_tui.analysis.report import load_reports
from ngil_tui.experiments.paper.running import PaperRuns
from store.tables import Run

NAME = "chosen.toml"
_KEPT_SETTINGS = ("metrics", "against", "across", "ranks", "figures")
_HEAD = """\
# The options that were chosen, and the digests of the inputs.
# `ngil experiment chosen.toml` repeats the table in any store, without tuning.
"""


def files(runs: PaperRuns, folder: Path) -> dict[str, str]:
    """Return the texts of `chosen.toml` and of the plugins that it names, by path in `folder`."""
    paper, texts, digests = runs.paper, dict[str, str](), dict[str, dict[str, str]]()
    plugins, rows = dict[str, str](), dict[str, dict[str, Any]]()
    for cell in runs.cells:
        row = rows.setdefault(
            cell.label, {"label": cell.label, "in_table": cell.row.in_table, "runs": []}
        )
        entries: dict[str, dict[str, Any]] = {}
        for run in (report.run for report in load_reports(runs.store, runs.run_ids[cell])):
            method, dataset = run.config["method"], run.config["dataset"]
            if method.endswith(".py"):
                method = plugins.setdefault(
                    method, f"methods/{len(plugins) + 1}/{Path(method).name}"
                )
                texts |= _plugin_files(method, run.plugin_source or "")
            dataset = (
                os.path.relpath(dataset, folder.resolve()) if is_file_name(dataset) else dataset
            )
            digests |= _digests(method, dataset, run)
            entry = {"method": method, "dataset": dataset, "seeds": []} | _options(cell, run)
            entries.setdefault(repr(entry), entry)["seeds"].append(run.config["seed"])
        row["runs"] += entries.values()
    settings = paper.settings.model_dump(include=set(_KEPT_SETTINGS), exclude_defaults=True)
    content = {
        **{"name": paper.name, "output": "repeated", "tuning_note": runs.tuning_note, **settings},
        **{"ngil": {"version": __version__}, "digests": digests},
        "rows": [row for row in rows.values() if row["runs"]],
    }
    return texts | {NAME: _HEAD + tomli_w.dumps(content)}


def _plugin_files(path: str, stored: str) -> dict[str, str]:
    source, modules = plugin_modules.split(stored)
    return {path: source} | {str(Path(path).parent / name): text for name, text in modules.items()}


def _options(cell: Cell, run: Run) -> dict[str, Any]:
    searched = [key for tuning in cell.tunings for key in tuning.space.dimensions]
    values = {k: v for k, v in run.config.items() if k not in ("method", "dataset", "seed")}
    return {
        "swept": list(cell.swept),
        "unset": [key for key, value in values.items() if value is None],
        "tuned": {k: v for k, v in values.items() if v is not None and k in searched},
        "options": {k: v for k, v in values.items() if v is not None and k not in searched},
    }


def _digests(method: str, dataset: str, run: Run) -> dict[str, dict[str, str]]:
    """Return the hashes of a run's inputs by name. A generator's options are part of its name."""
    options = sources_of(run.config)[0].options.model_dump()
    name = " ".join([dataset, *(f"{key}={value}" for key, value in options.items())])
    text = hashlib.sha256((run.plugin_source or "").encode()).hexdigest()[:16]
    of_plugin = {method: {"text": text}} if run.plugin_source else {}
    return {name: dict(run.graphs[0]["content"]) if run.graphs else {}} | of_plugin


def check_inputs(runs: PaperRuns) -> None:
    """Raise a `UsageError` if an input differs from the digest that the file gives for it."""
    if changed := dict.fromkeys(_changed_inputs(runs)):
        raise UsageError(
            f"These are not the inputs that {runs.paper.path} was written with: "
            f"{'; '.join(changed)}. Put those back, or remove their digests from the file."
        )


def _changed_inputs(runs: PaperRuns) -> Iterator[str]:
    expected, folder = runs.paper.settings.digests, runs.paper.path.parent.resolve()
    for planned in runs.planned.values() if expected else ():
        config = planned[0].config
        names = [config["method"], config["dataset"]]
        method, dataset = (
            os.path.relpath(n, folder) if Path(n).is_absolute() else n for n in names
        )
        for name, found in _digests(method, dataset, planned[0]).items():
            if parts := [k for k, v in expected.get(name, {}).items() if found.get(k, v) != v]:
                yield f"{name} ({', '.join(parts)})"
