"""The `ngil data` commands: import, describe, download and delete graphs."""

from pathlib import Path
from typing import Annotated, Literal

import typer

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
_PREPARE, _MEANING = "Text, categories and prices", "Times, domains and splits"
_NOT_IN_REQUEST = ("name", "replace", "dry_run", "as_json")
Text = str | None
Files = list[Path] | None


@app.command("import")
def import_(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The name to use with --dataset.")],
    edges: Annotated[
        Files, option("FILE", "A table of edges, or a graph file. Repeatable.")
    ] = None,
    nodes: Annotated[Files, option("FILE", "A table with a row for each node. Repeatable.")] = None,
    label: Annotated[Text, option("COLUMN", "The column with each node's class.")] = None,
    no_labels: Annotated[
        bool, typer.Option("--no-labels", help="Import without labels, for `ngil predict`.")
    ] = False,
    id: Annotated[Text, option("COLUMN", "The id column. Default: id, or the first.")] = None,
    no_ids: Annotated[
        bool, typer.Option("--no-ids", help="A node's id is its row's number, from 0.")
    ] = False,
    features: Annotated[
        Path | None, option("FILE", "Read features from JSON, npy, npz or another table.")
    ] = None,
    source: Annotated[Text, option("COLUMN", "The column with one end of each edge.")] = None,
    target: Annotated[Text, option("COLUMN", "The column with the other end.")] = None,
    knn: Annotated[int | None, option("K", "Without edges: link to the K most alike.")] = None,
    prepare: Annotated[
        bool,
        typer.Option("--prepare", help="Make features of every column.", rich_help_panel=_PREPARE),
    ] = False,
    text: Annotated[Text, option("A,B", "Columns of words.", panel=_PREPARE)] = None,
    categorical: Annotated[Text, option("A,B", "Columns of categories.", panel=_PREPARE)] = None,
    encoder: Annotated[
        Text, option("MODEL", "Embed text with a sentence-transformers model.", panel=_PREPARE)
    ] = None,
    time: Annotated[Text, option("COLUMN", "Each node's year or date.", panel=_MEANING)] = None,
    edge_time: Annotated[
        Text, option("COLUMN", "Each edge's year or date.", panel=_MEANING)
    ] = None,
    domain: Annotated[Text, option("COLUMN", "For --protocol domain.", panel=_MEANING)] = None,
    split: Annotated[
        Text, option("COLUMN", "train, val or test; or three masks A,B,C.", panel=_MEANING)
    ] = None,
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
        Literal["table", "id", "long"] | None,
        option(
            "table|id|long",
            "Rows of --features: as the nodes, by id, or a value each.",
            panel=_FORMAT,
        ),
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
    """Import a graph from CSV, Excel, Parquet, GraphML, GEXF, GML or MATLAB files.

    A COLUMN is a column's name, its number from 1, or the word last.
    """
    # Every other parameter is a field of `Request`.
    given = {key: value for key, value in locals().items() if key not in _NOT_IN_REQUEST}
    from engine.data.importing.assemble import import_graph, preview_import
    from engine.data.importing.request import Request

    lists = ("columns", "ignore", "class_order", "unlabelled", "text", "categorical", "split")
    request = Request.of(given | {key: items(given[key]) for key in lists})
    if dry_run:
        print_result(preview := preview_import(name, request, replace), as_json, preview_report)
        raise typer.Exit(BAD_DATA if preview["error"] else 0)
    described = import_graph(name, request, replace).described(name)
    print_result(described, as_json, import_report)
    if not as_json:
        train = f"ngil data info {name}, or ngil run --method regnn"
        say(f"Next: {train if described['classes'] else 'ngil predict RUN'} --dataset {name}")
