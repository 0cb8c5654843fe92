"""The `ngil data` commands: import, describe, download and delete graphs."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from engine.data.paths import typed_path
from ngil_tui.cli import flags
from ngil_tui.cli.common import (
    BAD_DATA,
    AsJson,
    Yes,
    console,
    print_json,
    print_result,
    say,
    warn_unused,
)
from ngil_tui.cli.flags import items, option
from ngil_tui.render.data import import_report, info_report, preview_report
from ngil_tui.render.text import plain

app = typer.Typer(
    help="Import your own graph, preview a graph's tasks, or download ahead of time.",
    no_args_is_help=True,
)


@app.command()
def info(
    name: Annotated[str, flags.name_argument("A name from `ngil datasets`, or an npz file.")],
    protocol: Annotated[
        str | None,
        option("NAME", "See `ngil protocols`.", "--protocol", "-p", offer=flags.PROTOCOLS),
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Seeds the split.")] = None,
    assignments: Annotated[
        list[str] | None, flags.set_option("A protocol axis or a generator's option.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show a graph's size, classes and homophily, and the tasks that a protocol makes of it."""
    from engine.config.grid import parse_single
    from engine.config.preview import describe_data

    values = parse_single(assignments or [], protocol=protocol, seed=seed)
    warn_unused("here, because NAME is the data set", {"--set dataset": "dataset" in values})
    print_result(describe_data(values | {"dataset": name}, say), as_json, info_report)


@app.command()
def fetch(
    names: Annotated[list[str], flags.name_argument("One or more from `ngil datasets`.")],
    raw: Annotated[
        bool, typer.Option("--raw", help="Download only; preparing a large graph takes memory.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Download and prepare named data sets, so that later runs need no network."""
    from engine.data.sources import fetch_dataset

    fetched = []
    for name in (part.strip() for each in names for part in each.split(",") if part.strip()):
        folder = fetch_dataset(name, say, prepare=not raw)
        fetched.append({"name": name, "folder": str(folder)})
        if not as_json:
            console().print(plain(f"{name} is in {folder}"), soft_wrap=True)
    if as_json:
        print_json(fetched)


@app.command()
def rm(
    name: Annotated[str, flags.name_argument("An imported graph.")],
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Delete an imported graph permanently. Its runs and their models are kept."""
    from engine.data.imported import imported_names, remove_imported

    if not yes and name in imported_names():
        flags.confirm(f"Delete the imported graph {name} for good?")
    remove_imported(name)
    if as_json:
        print_json({"name": name})
    else:
        say(f"Deleted {name}. The files that it was imported from are untouched.")


_CHOICES, _FORMAT = "What to keep", "Where a file is ambiguous"
_NOT_IN_REQUEST = ("name", "replace", "dry_run", "as_json")
Text = str | None


@app.command("import")
def import_(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The name to use with --dataset.")],
    edges: Annotated[Path, option("FILE", "A table with a row for each edge, or GraphML.")],
    nodes: Annotated[Path | None, option("FILE", "A table with a row for each node.")] = None,
    label: Annotated[Text, option("COLUMN", "The column with each node's class.")] = None,
    no_labels: Annotated[
        bool, typer.Option("--no-labels", help="Import without labels, for `ngil predict`.")
    ] = False,
    id: Annotated[Text, option("COLUMN", "The id column. Default: id, or the first.")] = None,
    features: Annotated[
        Path | None, option("FILE", "Read features from JSON, npy, npz or another table.")
    ] = None,
    time: Annotated[Text, option("COLUMN", "Years or dates, for --protocol time.")] = None,
    source: Annotated[Text, option("COLUMN", "The column with one end of each edge.")] = None,
    target: Annotated[Text, option("COLUMN", "The column with the other end.")] = None,
    columns: Annotated[
        Text, option("A,B", "The feature columns. Default: all numeric ones.", panel=_CHOICES)
    ] = None,
    ignore: Annotated[Text, option("A,B", "Non-feature columns to skip.", panel=_CHOICES)] = None,
    class_order: Annotated[
        Text, option("A,B", "The classes that come first; the rest are sorted.", panel=_CHOICES)
    ] = None,
    unlabelled: Annotated[
        Text, option("A,B", "Label values that mean no label.", panel=_CHOICES)
    ] = None,
    unknown: Annotated[
        Literal["drop", "add"] | None,
        option("drop|add", "Edges to unlisted ids: drop them, or add the nodes.", panel=_CHOICES),
    ] = None,
    fill: Annotated[float | None, option("NUMBER", "Fills missing values.", panel=_CHOICES)] = None,
    header: Annotated[
        bool | None,
        typer.Option(
            "--header/--no-header", help="Node table has a header row.", rich_help_panel=_FORMAT
        ),
    ] = None,
    separator: Annotated[
        Text, option("NAME", "comma, tab, space or a character.", panel=_FORMAT)
    ] = None,
    decimal: Annotated[
        Literal["point", "comma"] | None, option("point|comma", "The decimal mark.", panel=_FORMAT)
    ] = None,
    date_format: Annotated[Text, option("FORMAT", "As in %d/%m/%Y.", panel=_FORMAT)] = None,
    feature_rows: Annotated[
        Literal["table", "id"] | None,
        option("table|id", "Order of npy or npz rows: as the node table, or by id.", panel=_FORMAT),
    ] = None,
    encoding: Annotated[str, option("NAME", "UTF-8 by default.", panel=_FORMAT)] = "utf-8-sig",
    replace: Annotated[
        bool, typer.Option("--replace", help="Overwrite the imported graph of this name.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show what each column would become.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Import a graph from CSV, TSV, text, Parquet or GraphML files, which may be gzipped.

    A COLUMN is a column's name, its number from 1, or the word last.
    """
    # Every other parameter is a field of `Request`.
    given = {key: value for key, value in locals().items() if key not in _NOT_IN_REQUEST}
    from engine.data.importing.assemble import import_graph, preview_import
    from engine.data.importing.request import Request
    from engine.data.info import describe_dataset

    for key in ("edges", "nodes", "features"):
        given[key] = given[key] and typed_path(given[key])
    for key in ("columns", "ignore", "class_order", "unlabelled"):
        given[key] = items(given[key])
    request = Request(**{key: value for key, value in given.items() if value is not None})
    if dry_run:
        print_result(preview := preview_import(name, request, replace), as_json, preview_report)
        raise typer.Exit(BAD_DATA if preview["error"] else 0)
    imported = import_graph(name, request, replace)
    described = {"name": name, **describe_dataset(imported.dataset), "notes": imported.notes}
    print_result(described, as_json, import_report)
    if not as_json:
        train = f"ngil data info {name}, or ngil run --method regnn"
        say(f"Next: {train if described['classes'] else 'ngil predict RUN'} --dataset {name}")
