"""Write an experiment's tables, report, figures and chosen options."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from engine.data.paths import typed_path
from engine.errors import EngineError, UsageError, unknown
from engine.evaluation.metrics import OWN_NAME, all_metrics
from engine.studies.paper.layout import FigureRequest, listed
from engine.studies.paper.reading import Cell, Paper
from ngil_tui.experiments.paper import chosen
from ngil_tui.experiments.paper.running import PaperRuns
from ngil_tui.export import destination
from ngil_tui.export.document import Document


class Folder:
    """The files to write for `paper`. Building it checks them, so do that before any training."""

    def __init__(self, paper: Paper) -> None:
        settings, self.paper = paper.settings, paper
        self.path = paper.path.parent / typed_path(settings.output or paper.path.stem)
        self.table_cells = [cell for cell in paper.cells if cell.row.in_table]
        metrics, against, across = listed(settings.metrics), settings.against, settings.across
        with paper.naming():
            self.table = Document(
                "markdown", None, metrics, against, None, across, settings.ranks, True
            )
            self._documents: dict[str, tuple[Document, Sequence[Cell]]] = {
                name: (document, self.table_cells)
                for name, document in {
                    "table.md": self.table,
                    "table.tex": replace(self.table, form="latex"),
                    "results.csv": Document("csv"),
                    "report.html": Document(
                        "html", None, metrics, against, None, across, pooled=True
                    ),
                }.items()
            }
            for figure in paper.figures:
                self._add_figure(figure)
            self._check()

    def _add_figure(self, figure: FigureRequest) -> None:
        labels = listed(figure.rows)
        cells = [cell for cell in self.paper.cells if cell.label in labels] or self.table_cells
        across = figure.across
        if figure.kind == "sweep" and not across:
            swept = {key for cell in cells for key in cell.swept}
            if len(swept) != 1:
                raise UsageError(
                    'Give the sweep the option for its x axis, as in across = "budget".'
                )
            across = swept.pop()
        name = figure.name or "-".join(filter(None, (figure.kind, across))) + ".pdf"
        if name in self._documents:
            raise UsageError(f'Two figures would be {name}. Give one a name, as in name = "b.pdf".')
        form = name.rpartition(".")[2]
        document = Document(form, figure.kind, listed(figure.metrics), across=across, pooled=True)
        self._documents[name] = document, cells

    def _check(self) -> None:
        for document, _ in self._documents.values():
            for name in (each.strip().lower() for each in document.metrics):
                if name not in all_metrics() and not OWN_NAME.fullmatch(name):
                    raise UsageError(unknown("metric", name, all_metrics()))
        nearest = next(each for each in (self.path, *self.path.absolute().parents) if each.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise UsageError(
                f"The output cannot go to {self.path}, as {nearest} is no folder that can be "
                "written. Change output."
            )
        if (self.path / chosen.NAME).resolve() == self.paper.path.resolve():
            raise UsageError(f"The output would replace {self.paper.path}. Change output.")

    def write(self, runs: PaperRuns, warn: Callable[[str], None]) -> tuple[list[Path], list[str]]:
        """Write the files. Return their paths, and why each of the others could not be made."""
        contents = {name: text.encode() for name, text in chosen.files(runs, self.path).items()}
        problems, warnings = [], dict[str, None]()
        for name, (document, cells) in self._documents.items():
            try:
                if not (reports := runs.reports(cells)):
                    raise UsageError("None of its rows has a run.")
                contents[name] = document.content(runs.store, reports, warnings.setdefault)
            except EngineError as error:
                problems.append(f"{name} was not written. {error}")
        for warning in warnings:
            warn(warning)
        try:
            # An older table must not stay beside the new results.
            for name in self._documents.keys() - contents.keys():
                (self.path / name).unlink(missing_ok=True)
            for name in contents:
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(
                f"Cannot write in {self.path}: {error.strerror}. Change output."
            ) from None
        for name, content in contents.items():
            with destination.writing(self.path / name, "output") as file:
                file.write(content)
        return [self.path / name for name in contents], problems
