"""Write a reproduced table to a file, with the published figures beside the measured ones."""

from dataclasses import replace

from engine.studies.findings import Findings, Sheet
from ngil_tui.export import latex, markdown

WRITERS = {".md": markdown.write, ".tex": latex.write}


def table_text(findings: Findings, caption: str, suffix: str) -> str:
    """Return the tables of `findings` in the format of the files that end in `suffix`."""

    def captioned(sheet: Sheet) -> Sheet:
        has_figures = any(cell.published for row in sheet.rows.values() for cell in row.values())
        brackets = ["Published figures are in brackets."] * has_figures
        return replace(
            sheet, title=" ".join([f"{sheet.title}: {caption}.", *brackets, *findings.notes])
        )

    return WRITERS[suffix.lower()](list(map(captioned, findings.sheets)))
