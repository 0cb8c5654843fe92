"""The `doctor` command."""

import typer
from rich.text import Text

from ngil_tui.cli.common import BAD_DATA, AsJson, Home, console, print_json
from ngil_tui.render.tables import table
from ngil_tui.render.text import plain


def doctor(as_json: AsJson = False, home: Home = None) -> None:
    """Check the installation, the store and the data. Exits with 3 if something is wrong."""
    from ngil_tui.jobs.diagnostics import findings

    found = list(findings(home))
    if as_json:
        print_json([vars(finding) for finding in found])
    else:
        rows = table("check", "", "found")
        for finding in found:
            verdict = Text("ok", "green") if finding.ok else Text("wrong", "bold red")
            rows.add_row(finding.check, verdict, plain(finding.text))
        console().print(rows)
    if not all(finding.ok for finding in found):
        raise typer.Exit(BAD_DATA)
