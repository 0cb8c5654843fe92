"""Write a bundle."""

import json
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import IO, Any

from engine.errors import DataError, UsageError
from ngil_tui import __version__
from ngil_tui.analysis.report import Report
from ngil_tui.common.text import counted
from ngil_tui.export.bundles import layout, node_data
from store import checkpoints, queries, untrusted_code
from store.database import Store
from store.errors import StoreError
from store.tables import ACTIVE


@dataclass
class Contents:
    """How many runs a bundle has, and how many of them have each part that it may lack."""

    runs: int
    models: int = 0
    plugins: int = 0
    with_own_nodes: int = 0
    """The runs on a user's own graph that have their node data."""
    without_nodes: int = 0

    def sentences(self) -> list[str]:
        """Say what is in the bundle."""
        models = "no model"
        if self.models:
            models = f"{counted(self.models, 'model')} with the columns' names"
        said = [
            f"The bundle has {counted(self.runs, 'run')} with options, scores, losses, notes and "
            f"class names, and {models}."
        ]
        if self.plugins:
            said.append(f"It has the plugins' source code for {counted(self.plugins, 'run')}.")
        if self.with_own_nodes:
            said.append(
                f"It has node data of your own graphs, for {counted(self.with_own_nodes, 'run')}: "
                "the test nodes' ids and labels, the logs, and any categories, words and rows that "
                "a model holds."
            )
        if self.without_nodes:
            said.append(
                f"It has no node's record, no cell and no log of your own graphs "
                f"({counted(self.without_nodes, 'run')}). --node-data includes them."
            )
        return said


def pack(
    store: Store,
    reports: Sequence[Report],
    file: IO[bytes],
    *,
    with_checkpoints: bool,
    with_node_data: bool,
    warn: Callable[[str], None],
) -> Contents:
    """Write the ended runs of `reports` to `file` as a bundle, and return what it holds.

    Runs on a user's own graph keep their node data only `with_node_data`. `warn` is told of each
    checkpoint that was asked for but that the store no longer has.
    """
    reports = _ended(reports, warn)
    manifest = {"format": layout.FORMAT, "version": layout.VERSION, "ngil": __version__}
    contents = Contents(len(reports))
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(layout.MANIFEST, json.dumps(manifest | {"runs": len(reports)}))
        for place, report in enumerate(reports):
            run, is_own = report.run, node_data.has_own_graph(report.run)
            strips = run.lacks_node_data or (is_own and not with_node_data)
            contents.without_nodes += strips
            contents.with_own_nodes += is_own and not strips
            contents.plugins += run.plugin_source is not None
            archive.writestr(layout.record_path(place), json.dumps(_record(store, report, strips)))
            if not strips and (log := store.log_path(run.id)).exists():
                with store.explaining_failures():
                    last_lines = log.read_bytes()[-layout.MOST_TEXT_BYTES :]
                archive.writestr(layout.log_path(place), last_lines)
            for done in range(1, run.tasks_done + 1) if with_checkpoints else ():
                if done < run.tasks_done and not checkpoints.path(store, run.id, done).exists():
                    continue
                try:
                    portable = _portable(checkpoints.read(store, run.id, done), report, strips)
                except (StoreError, DataError):
                    warn(f"{report.label}'s checkpoint of task {done} is missing or damaged.")
                else:
                    # Weights hardly compress.
                    path = layout.checkpoint_path(place, done)
                    archive.writestr(path, portable, zipfile.ZIP_STORED)
                    contents.models += 1
    return contents


def _ended(reports: Sequence[Report], warn: Callable[[str], None]) -> list[Report]:
    ended = [report for report in reports if report.run.status not in ACTIVE]
    if not ended:
        raise UsageError(
            f"No chosen run is finished ({reports[0].label} is {reports[0].run.status}). "
            "`ngil queue wait` waits for them."
        )
    if len(ended) > layout.MOST_RUNS:
        raise UsageError(f"A bundle holds {layout.MOST_RUNS:,} runs at most. Make several.")
    if active := len(reports) - len(ended):
        warn(f"Left out {counted(active, 'run')} still running or waiting.")
    return ended


def _portable(content: bytes, report: Report, strips: bool) -> bytes:
    from engine.training import checkpoint
    from engine.training.portable import from_state

    state = checkpoint.load(content)
    try:
        portable = from_state(node_data.strip_model(state, report) if strips else state)
        if len(portable) > layout.MOST_CHECKPOINT_BYTES:
            raise ValueError(f"it is over {layout.MOST_CHECKPOINT_BYTES // 2**30} GiB")
    except ValueError as error:
        raise UsageError(
            f"A bundle cannot hold the model of {report.label}: {error}. Export that run without "
            "--checkpoints, or copy the whole store."
        ) from None
    return portable


def _record(store: Store, report: Report, strips: bool) -> dict[str, Any]:
    run = {column: getattr(report.run, column) for column in layout.Stored.model_fields}
    # A data folder's path means nothing on another machine.
    run["graphs"] = [{k: v for k, v in pin.items() if k != "folder"} for pin in run["graphs"]]
    if strips:
        run |= node_data.stripped_columns(report.run)
    with store.reading() as session:
        losses = queries.losses(session, report.run.id)
        predictions = {} if strips else queries.predictions(session, report.run.id)
        parent = queries.parent_of(session, report.run)
    return {
        "run": run | {"plugin_source": untrusted_code.as_written(report.run.plugin_source)},
        "parent": parent and {key: getattr(parent, key) for key in layout.Key.model_fields},
        "results": [
            {column: getattr(result, column) for column in layout.StoredResult.model_fields}
            for result in report.results
        ],
        "losses": losses,
        "predictions": [predictions.get(task, {}) for task in range(len(report.results))],
    }
