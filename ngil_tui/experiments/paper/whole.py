"""An experiment file from start to end, as the command and the API run it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from engine.studies.findings import Sheet
from engine.studies.paper.reading import Paper
from engine.training.inputs import Datasets
from ngil_tui.analysis.report import Report, metrics_of
from ngil_tui.common.text import short_name
from ngil_tui.experiments.paper.chosen import check_inputs
from ngil_tui.experiments.paper.folder import Folder
from ngil_tui.experiments.paper.running import PaperRuns
from ngil_tui.export.document import Document
from ngil_tui.export.sheets import sheets
from store.database import Store
from store.references import label
from store.tables import Status


@dataclass(frozen=True)
class Outcome:
    """What an experiment wrote, and a sentence on each thing that is missing from it."""

    files: list[Path]
    problems: list[str]


class PaperRun:
    """Building it checks `paper`. `finish` then trains what is missing, and writes the folder."""

    def __init__(self, paper: Paper, store: Store, datasets: Datasets) -> None:
        self.folder, self.runs = Folder(paper), PaperRuns(paper, store, datasets)
        check_inputs(self.runs)

    def reports(self) -> list[Report]:
        """Return the table's runs so far."""
        return self.runs.reports(self.folder.table_cells)

    def tables(self) -> list[Sheet]:
        """Return the table of the runs that have finished so far."""
        if not (done := [r for r in self.reports() if r.run.status == Status.DONE]):
            return []
        asked, known = self.folder.table, metrics_of(done)
        metrics = [known[name] for name in map(str.lower, asked.metrics) if name in known]
        has_key = any(asked.across in report.run.config for report in done)
        partial = Document("markdown", across=asked.across if has_key else None, pooled=True)
        tested = any(row.get("is_baseline") for report in done for row in report.run.table_rows)
        return sheets(partial.compare(done), metrics, tested=tested, ranks=asked.ranks)

    def finish(self, progress: Callable[[], None], warn: Callable[[str], None]) -> Outcome:
        """Wait for all runs, calling `progress` now and then, and write the folder."""
        self.runs.train(progress)
        problems = []
        for each in self.runs.searches:
            failed = [trial for trial in each.trials if trial.status != Status.DONE]
            where = f"{each.cell.label} on {short_name(each.cell.dataset)}"
            if failed:
                first = f"{label(failed[0].run_ids[0])}: {failed[0].error}"
                warn(f"{len(failed)} of the {len(each.trials)} trials of {where} failed. {first}")
            if each.best is None:
                problems.append(f"{where} is left out, as none of its trials finished.")
        for report in self.runs.reports(self.runs.cells):
            if (run := report.run).status != Status.DONE:
                row = run.table_rows[0]["label"]
                problems.append(
                    f"{report.label} of {row} is {run.status}. {run.error or ''}".strip()
                )
        files, unwritten = self.folder.write(self.runs, warn)
        return Outcome(files, problems + unwritten)

    def chosen(self) -> list[dict[str, Any]]:
        """Return each search's row, data set, seeds and best options."""
        return [
            {
                **{
                    "label": each.cell.label,
                    "dataset": each.cell.dataset,
                    "swept": each.cell.swept,
                },
                **{"seeds": each.tuning.serves, "trials": len(each.trials), "options": each.best},
            }
            for each in self.runs.searches
        ]
