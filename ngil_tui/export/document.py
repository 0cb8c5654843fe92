"""Turn runs into a table, a figure, a report or a bundle, for the commands, experiments and API."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from engine.errors import UsageError, unknown
from engine.evaluation.metrics import Metric
from ngil_tui.export.files import SHORT_FOR, check_suffix, is_stream, writing
from ngil_tui.export.layout import Layout
from ngil_tui.export.names import Names

if TYPE_CHECKING:
    from ngil_tui.analysis.comparison import Comparison
    from ngil_tui.analysis.report import Report
    from ngil_tui.export.page import PaperFigure
    from store.database import Store

TABLES, _PICTURES = ("markdown", "latex", "html"), ("svg", "png", "pdf")
FORMATS = ("csv", "json", *TABLES, *_PICTURES, "bundle")
_APPLIES_TO = {
    "--figure": _PICTURES,
    "--metric": (*TABLES, *_PICTURES),
    "--against": ("csv", "json", *TABLES),
    "--view": FORMATS[:-1],
    "--across": (*TABLES, *_PICTURES),
    "--ranks": ("markdown", "latex"),
    "--checkpoints": ("bundle",),
    "--node-data": ("bundle",),
    "--over": FORMATS[:-1],
    "--name": ("latex", *_PICTURES),
    **dict.fromkeys(("--width", "--height", "--columns", "--style"), _PICTURES),
}
KINDS = {
    "heatmaps": "figures:heatmaps",
    "forgetting": "figures:forgetting_heatmaps",
    "curves": "figures:curves",
    "costs": "figures:costs",
    "sweep": "sweep:sweep",
    "losses": "model_figures:losses",
    "confusion": "model_figures:confusion",
    "embeddings": "model_figures:embeddings",
}
"""The kinds of figure, each with the function that draws it. Those import matplotlib."""
_PLOT_A_METRIC = ("curves", "costs", "sweep")


def _check_figure(kind: str, *, has_metric: bool) -> None:
    """Raise a `UsageError` for an unknown kind, or for a metric that it cannot plot."""
    if kind not in KINDS:
        raise UsageError(unknown("figure", kind, KINDS))
    if has_metric and kind not in _PLOT_A_METRIC:
        others = ", ".join(_PLOT_A_METRIC)
        raise UsageError(f"The figure {kind} plots no metric. These do: {others}.")


def format_of(asked: str | None, output: Path | None) -> str:
    """Return the format that is `asked` for, or else that of the extension of `output`."""
    word = (asked or (output.suffix.removeprefix(".") if output else "markdown")).lower()
    form = SHORT_FOR.get(word, word)
    if form not in FORMATS and not asked:
        raise UsageError(f"{output} has no known extension. Give --format: {', '.join(FORMATS)}.")
    if form not in FORMATS:
        raise UsageError(unknown("format", word, FORMATS))
    check_suffix(output, form)
    return form


@dataclass(frozen=True)
class Document:
    """What to make of some runs. Building it refuses an option that its format does not have."""

    form: str
    figure: str | None = None
    metrics: Sequence[str] = ()
    against: str | None = None
    view: str | None = None
    across: str | None = None
    ranks: bool = False
    pooled: bool | None = None
    """Whether seeds are grouped. None decides by the format and the runs."""
    checkpoints: bool = False
    node_data: bool = False
    over: str | None = None
    names: Names | None = None
    """What LaTeX and figures print for data sets, options and rows, if not their usual names."""
    layout: Layout = field(default_factory=Layout)

    def __post_init__(self) -> None:
        shown = self.figure, self.metrics, self.against, self.view, self.across, self.ranks
        given: tuple[object, ...] = *shown, self.checkpoints, self.node_data, self.over, self.names
        given += astuple(self.layout)
        for (flag, forms), value in zip(_APPLIES_TO.items(), given, strict=True):
            if value and self.form not in forms:
                raise UsageError(
                    f"{flag} is for {', '.join(forms)}, not {self.form}. Leave it out."
                )
        if self.over and self.pooled is False:
            raise UsageError("--over is for groups. Drop it, or drop --runs.")
        if self.form in _PICTURES:
            _check_figure(self.figure or "heatmaps", has_metric=bool(self.metrics))

    @property
    def may_pool(self) -> bool:
        """Whether it gives means over the seeds, if the runs have several."""
        if self.form == "bundle":
            return False
        return self.form != "csv" or bool(self.over) if self.pooled is None else self.pooled

    def compare(self, reports: Sequence["Report"]) -> "Comparison":
        """Return the groups and sections that the document shows."""
        from ngil_tui.analysis.comparison import in_sections
        from ngil_tui.analysis.groups import has_groups

        pooled, across = self.pooled, self.across
        if pooled is None:
            # Programs read CSV and JSON, so their layout must not depend on the runs chosen.
            by_format = {"csv": False, "json": True}.get(self.form)
            is_grouped = has_groups([report.run for report in reports])
            is_needed = bool(self.against or across or self.over or self.figure == "sweep")
            pooled = is_needed or (is_grouped if by_format is None else by_format)
        if self.figure == "sweep" and not across:
            across = _swept_option(reports, self.over)
        comparison = in_sections(
            reports, self.view, pooled=pooled, across=across, against=self.against, over=self.over
        )
        lists_every_run = self.form == "json" or (self.form == "csv" and not pooled)
        if not (comparison.sections or lists_every_run):
            first = reports[0]
            raise UsageError(
                f"No chosen run is finished ({first.label} is {first.run.status}). csv and json "
                "hold unfinished runs too."
            )
        return comparison

    def save(
        self,
        store: "Store",
        reports: Sequence["Report"],
        path: Path | None,
        warn: Callable[[str], None],
        flag: str = "--output",
    ) -> str | None:
        """Write the document to `path`, or stdout. Return what to say of a bundle or a caption.

        `warn` gets a sentence on each thing that was left out. An error names the path's `flag`.
        """
        said = None
        if self.form in _PICTURES:
            said = save_figure(self.drawn(store, reports, warn), self.form, path, warn, flag)
        elif self.form == "bundle":
            from ngil_tui.export.bundles.packing import pack

            parts = {"with_checkpoints": self.checkpoints, "with_node_data": self.node_data}
            with writing(path, flag) as file:
                said = " ".join(pack(store, reports, file, **parts, warn=warn).sentences())
        else:
            with writing(path, flag) as file:
                file.write(self.text(reports, path.stem if path else "", warn))
        for warning in self.names.warnings if self.names else ():
            warn(warning)
        return said

    def _shown(
        self, reports: Sequence["Report"], warn: Callable[[str], None]
    ) -> tuple["Comparison", Sequence[Metric], Names]:
        """Return the groups, the metrics that are asked for, and the names for a paper."""
        from ngil_tui.analysis.report import named_metrics

        has_costs = self.form in TABLES or self.figure == "sweep"
        asked = named_metrics(self.metrics, reports, costs=has_costs)
        comparison, names = self.compare(reports), self.names or Names()
        for warning in comparison.warnings if self.form != "csv" or comparison.pooled else ():
            warn(warning)
        if self.form in _APPLIES_TO["--name"]:
            names.rename(comparison)
        return comparison, asked, names

    def text(self, reports: Sequence["Report"], name: str, warn: Callable[[str], None]) -> bytes:
        """Return the content of a table, a report or records. `name` is a LaTeX table's label."""
        from ngil_tui.export import latex, markdown, records
        from ngil_tui.export.sheets import default_metrics, sheets

        comparison, asked, names = self._shown(reports, warn)
        tested = bool(self.against) and self.pooled is not False
        if self.form == "html":
            from ngil_tui.export import html

            text = html.write(comparison, asked)
        elif self.form == "json":
            text = records.write_json(comparison)
        elif self.form == "csv":
            text = records.write_csv(comparison)
        elif self.form == "latex":
            named = names.metrics(asked or default_metrics(comparison.sections))
            text = latex.write(sheets(comparison, named, tested=tested, ranks=self.ranks), name)
        else:
            text = markdown.write(sheets(comparison, asked, tested=tested, ranks=self.ranks))
        return text.encode(errors="replace")

    def drawn(
        self, store: "Store", reports: Sequence["Report"], warn: Callable[[str], None]
    ) -> "PaperFigure":
        """Return the figure."""
        from ngil_tui.export.figures import Drawing, draw

        comparison, asked, names = self._shown(reports, warn)
        if self.figure == "costs" and asked[1:]:
            warn("A second --metric has no effect on --figure costs, which plots one.")
        drawing = Drawing(comparison.sections, asked, names, self.layout, store)
        return draw(self.figure or "heatmaps", drawing)


def caption_file(name: str) -> str:
    """Return the name of the caption of the figure `name`, as in `curves-pdf.tex`.

    `curves.tex` could be a paper, and TeX would read `curves.pdf.tex` in place of the picture.
    """
    return f"{name.replace('.', '-')}.tex"


def save_figure(
    figure: "PaperFigure",
    form: str,
    path: Path | None,
    warn: Callable[[str], None],
    flag: str = "--output",
) -> str:
    """Write `figure` to `path` or stdout, and its caption beside it. Return a sentence on that."""
    with writing(path, flag) as file:
        file.write(figure.content(form, warn))
    if path is None or is_stream(path):
        return figure.caption
    with writing(beside := path.with_name(caption_file(path.name)), flag) as file:
        file.write(figure.as_latex(path.name, warn))
    return f"The caption is in {beside}."


def _swept_option(reports: Sequence["Report"], over: str | None) -> str:
    """Return the one option that has several values among the runs of one method."""
    from ngil_tui.analysis.groups import differing, distinguishing

    rows = [row for report in reports for row in report.run.table_rows]
    keys = {key for row in rows for key in row["swept"] if key != row.get("over")}
    if not keys:
        configs = [distinguishing(report.run.config) for report in reports]
        for pair in {(config["method"], config["dataset"]) for config in configs}:
            keys |= differing([c for c in configs if (c["method"], c["dataset"]) == pair]).keys()
    keys.discard(over)
    if len(keys) != 1:
        found = f"These vary: {', '.join(sorted(keys))}." if keys else "None varies in these runs."
        raise UsageError(f"A sweep needs one option for its x axis, which --across names. {found}")
    return keys.pop()
