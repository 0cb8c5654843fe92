"""The `predict` command."""

import json
import shlex
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from engine.data.options import split_version
from engine.data.paths import typed_path
from engine.errors import DataError, EngineError, UsageError
from ngil_tui.cli import data_files, flags
from ngil_tui.cli.common import (
    AsJson,
    Home,
    OneRun,
    console,
    find_report,
    open_store,
    print_json,
    say,
)
from ngil_tui.cli.flags import option
from ngil_tui.export.files import (
    as_csv,
    as_workbook,
    check_embeddings_name,
    check_suffix,
    csv_field,
    named,
    write_embeddings,
    writing,
)

_NODES, _MODEL = "Which nodes", "Which model"
_NEW, _COLUMNS = "Nodes that are not stored", "More columns"
_PREVIEW_ROWS, _NOTES_REMEMBERED = 20, 1000
_READING = ("id", "source", "target", "end_ids", "separator", "decimal", "date_format", "encoding")


def predict(
    run: OneRun,
    dataset: Annotated[
        str | None, flags.dataset_option("A name or an npz file; the run's own by default.", _NODES)
    ] = None,
    nodes: Annotated[str | None, option("A,B", "Node ids; all by default.", panel=_NODES)] = None,
    nodes_file: Annotated[
        Path | None, option("FILE", "A file with one node id on each line.", panel=_NODES)
    ] = None,
    split: Annotated[
        str | None, option("NAME", "test, validation, train, unlabelled or new.", panel=_NODES)
    ] = None,
    view: Annotated[
        str | None,
        option("NAME", "For --split test or validation; by default the run's own.", panel=_NODES),
    ] = None,
    least_sure: Annotated[
        int | None, option("N", "The N least sure, by default of the unlabelled.", panel=_NODES)
    ] = None,
    doubted: Annotated[
        int | None, option("N", "The N known labels that it doubts most.", panel=_NODES)
    ] = None,
    new_nodes: Annotated[
        Path | None,
        option("FILE", "Rows like the graph's own. With -, JSON lines from stdin.", panel=_NEW),
    ] = None,
    new_edges: Annotated[Path | None, option("FILE", "Their edges.", panel=_NEW)] = None,
    new_features: Annotated[
        Path | None, option("FILE", "Their features, if not in the rows.", panel=_NEW)
    ] = None,
    id: data_files.Id = None,
    source: data_files.Source = None,
    target: data_files.Target = None,
    end_ids: data_files.EndIds = None,
    separator: data_files.Separator = None,
    decimal: data_files.Decimal = None,
    date_format: data_files.DateFormat = None,
    encoding: data_files.Encoding = None,
    accept: data_files.Accept = None,
    task: Annotated[
        int | None, option("N", "Choose among this task's classes only.", panel=_MODEL)
    ] = None,
    after: Annotated[
        int | None, option("N", "The model as it was after this task, if kept.", panel=_MODEL)
    ] = None,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="One for each class.", rich_help_panel=_COLUMNS)
    ] = False,
    flag_unknown: Annotated[
        bool,
        typer.Option("--flag-unknown", help="Is it unlike any class?", rich_help_panel=_COLUMNS),
    ] = False,
    false_alarms: Annotated[
        float | None,
        option("SHARE", "Of known nodes, to flag as unknown. Default: 0.05.", panel=_COLUMNS),
    ] = None,
    explain: Annotated[
        bool,
        typer.Option(
            "--explain",
            help="The features and neighbours that count most.",
            rich_help_panel=_COLUMNS,
        ),
    ] = False,
    for_review: Annotated[
        bool,
        typer.Option(
            "--for-review",
            help="The rows' own columns, and one to check, as in an xlsx file.",
            rich_help_panel=_COLUMNS,
        ),
    ] = False,
    embeddings: Annotated[
        Path | None, option("FILE", "Also write the nodes' last hidden layer: .npz, .npy or .csv.")
    ] = None,
    format_: Annotated[
        Literal["csv", "json"] | None,
        option(
            "csv|json", "By default the file's extension, also .xlsx, or csv.", "--format", "-f"
        ),
    ] = None,
    output: Annotated[Path | None, flags.output_option()] = None,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Label nodes with a run's model, in its own graph or in another."""
    reading = {key: value for key, value in locals().items() if key in _READING}
    reading["accept"] = flags.items(accept)
    from ngil_tui.render import predictions as render

    if as_json and format_ == "csv":
        raise UsageError("--json and --format csv ask for two formats. Give one.")
    output, is_stream = named(output), str(new_nodes) == "-"
    others = new_edges, new_features, least_sure, doubted, for_review, embeddings, output
    if is_stream and (any(others) or format_ == "csv"):
        raise UsageError(
            "--new-nodes - answers each line of stdin with a line of JSON. It takes no other file, "
            "format or ranking. A line can hold edges."
        )
    inputs = (typed_path(each).resolve() for each in (new_nodes, new_edges, new_features) if each)
    if {typed_path(each).resolve() for each in (output, embeddings) if each} & {*inputs}:
        raise UsageError("The output would overwrite a file of the new nodes. Choose another name.")
    suffix = output.suffix.lower().removeprefix(".") if output else ""
    form = "json" if as_json else format_ or (suffix if suffix in ("json", "xlsx") else "csv")
    check_suffix(output, form)
    if for_review and form == "json":
        raise UsageError("--for-review is a table for a person. Write it as CSV or xlsx.")
    if embeddings:
        check_embeddings_name(embeddings := typed_path(embeddings))
        if output and output.resolve() == embeddings.resolve():
            raise UsageError("--output and --embeddings name the same file. Change one.")
    ids, store, out = _ids(nodes, nodes_file), open_store(home), console()
    report = find_report(store, run)

    from ngil_tui.jobs.predicting import Choice, Predictor, false_alarm_rate

    files = new_nodes, new_edges, new_features, reading
    choice = Choice(ids, split, view, task, least_sure, *files, doubted)
    rate = false_alarm_rate(flag_unknown, false_alarms)
    predictor = Predictor(store, report.run, after)
    if is_stream:
        say_once = lru_cache(_NOTES_REMEMBERED)(say)

        def label(nodes: Any, edges: Any) -> list[dict[str, Any]]:
            rows = replace(choice, new_nodes=nodes, new_edges=edges)
            found = predictor.predict(dataset, say_once, rows)
            return _as_rows(predictor.columns(found, probabilities, rate, explain))

        # The graph is read before the first line, so a fault in it or in a flag ends the command.
        nothing = predictor.predict(dataset, lambda _: None, replace(choice, new_nodes=[]))
        predictor.columns(nothing, probabilities, rate, explain)
        _answer_lines(label)
        return
    found = predictor.predict(dataset, say, choice)
    columns = predictor.columns(found, probabilities, rate, explain)
    if embeddings:
        vectors = predictor.model.embeddings(found)
        write_embeddings(embeddings, found.ids, vectors)
        say("Wrote {}: {:,} nodes × {:,} values.".format(embeddings, *vectors.shape))
    if form == "json":
        _write(json.dumps(_as_rows(columns), allow_nan=False) + "\n", output)
    elif format_ or output or for_review or not out.is_terminal:
        from ngil_tui.jobs.reviewing import sheet, with_guesses

        is_sheet = for_review or form == "xlsx"
        table = sheet(found, columns, choice, say) if is_sheet else with_guesses(columns)
        _write_table(render.with_lists_joined(table), form, output, is_sheet)
    elif found.ids:
        shown = len(found.ids) if ids or least_sure or doubted else _PREVIEW_ROWS
        out.print(render.preview(columns, shown))
        if len(found.ids) > shown:
            say(f"These are the first {shown}. --output FILE or --format csv gives all.", "dim")
    # The doubted labels were chosen for being missed, so their accuracy says nothing.
    say(render.summary(columns, accuracy=not doubted))
    if output and (for_review or form == "xlsx") and (name := dataset or predictor.own_import()):
        update = shlex.join(
            ["ngil", "data", "update", split_version(name)[0], "--nodes", str(output)]
        )
        say(f"Next: correct each wrong label, check each right one with an x, and run {update}")


def _as_rows(columns: dict[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _write_table(table: dict[str, list[Any]], form: str, path: Path | None, is_sheet: bool) -> None:
    from ngil_tui.render.predictions import TEXT_COLUMNS

    if form == "xlsx":
        with writing(path) as file:
            file.write(as_workbook(table))
        return
    # Excel reads a CSV file as UTF-8 only if it begins with this mark.
    mark = "\ufeff" if is_sheet and path else ""
    _write(mark + as_csv(table, zip(*table.values(), strict=True)), path)
    texts = (text for name in TEXT_COLUMNS for text in table.get(name, ()))
    if altered := next((text for text in texts if csv_field(text) != text), None):
        say(f"Text such as {altered!r} is escaped to be safe in spreadsheets. --json is exact.")


def _answer_lines(label: Callable[[Any, Any], list[dict[str, Any]]]) -> None:
    """Answer each line of stdin as it comes: a row with a row, and a list of rows with a list."""
    for number, line in enumerate(sys.stdin.buffer, 1):
        if line.strip():
            try:
                nodes, edges = _request_in(line)
                rows = label(nodes, edges)
                print_json(rows[0] if isinstance(nodes, dict) else rows)
            except EngineError as error:
                print_json({"error": str(error), "line": number})


def _request_in(line: bytes) -> tuple[Any, Any]:
    """Return the nodes and the edges of a line. No text in it is taken for a file's name."""
    try:
        nodes, edges = json.loads(line), None
    except (ValueError, RecursionError) as error:
        raise DataError(f"This is not JSON: {error}.") from None
    if isinstance(nodes, dict) and "nodes" in nodes and nodes.keys() <= {"nodes", "edges"}:
        nodes, edges = nodes["nodes"], nodes.get("edges")
    for part in (nodes, [] if edges is None else edges):
        if not all(isinstance(r, dict) and r for r in (part if isinstance(part, list) else [part])):
            raise DataError(
                'Give a row, as in {"title": "A red hat"}, a list of rows, or {"nodes": ROWS, '
                '"edges": ROWS}.'
            )
    return nodes, edges or None


def _ids(typed: str | None, path: Path | None) -> list[str] | None:
    if typed is None and path is None:
        return None
    ids = flags.items(typed) or []
    if path:
        from engine.data.importing.formats import files

        ids += files.decode(path, files.read_bytes(typed_path(path)), "utf-8-sig").split("\n")
    if not (ids := [id_.strip() for id_ in ids if id_.strip()]):
        raise UsageError("No node is named. Give some ids, or leave the option out to label all.")
    return ids


def _write(text: str, path: Path | None) -> None:
    with writing(path) as file:
        file.write(text.encode(errors="replace"))
