"""A paper's table, apart from its markup: groups down, and each protocol's measures across."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ngil_tui.analysis.group import Group
from ngil_tui.analysis.group_comparison import Section, Standings
from ngil_tui.analysis.measures import FAF, FAP, HEADLINES, Measure
from ngil_tui.analysis.paired import FEWEST_PAIRS, LEVEL
from ngil_tui.common.text import MISSING, counted, score

_MOST_MEASURES_ACROSS = 6
_SIGNS = {"higher": "↑", "lower": "↓"}


@dataclass(frozen=True)
class Cell:
    value: str = MISSING
    deviation: str = ""
    is_best: bool = False
    sign: str = ""


@dataclass
class Row:
    label: str
    upper_bound: bool
    cells: list[Cell] = field(default_factory=list)


@dataclass(frozen=True)
class Sheet:
    headings: list[str]
    """One for each protocol, over its `columns`."""
    columns: list[str]
    rows: list[Row]
    """Upper bounds come last."""
    caption: str


def sheets(standings: Standings, measures: Sequence[Measure], *, tested: bool) -> list[Sheet]:
    """As many as keep each to a page's width. With `tested`, clear differences are marked."""
    sections = standings.sections
    measures = measures or (HEADLINES if len(sections) == 1 else (FAP, FAF))
    across = max(_MOST_MEASURES_ACROSS // len(measures), 1)
    return [
        sheet(sections[start : start + across], measures, tested=tested)
        for start in range(0, len(sections), across)
    ]


def sheet(sections: Sequence[Section], measures: Sequence[Measure], *, tested: bool) -> Sheet:
    groups = [group for section in sections for group in section.groups]
    rows = {_key(group): Row(*_key(group)) for group in groups}
    counts = {len(group.reports) for group in groups}
    for section in sections:
        columns = [_column(section, measure, tested) for measure in measures]
        if len(counts) > 1:
            columns.insert(0, {_key(g): Cell(str(len(g.reports))) for g in section.groups})
        for key, row in rows.items():
            row.cells += [column.get(key, Cell()) for column in columns]
    ordered = sorted(rows.values(), key=lambda row: row.upper_bound)
    return Sheet(
        [section.heading for section in sections],
        ["n"] * (len(counts) > 1) + [measure.heading for measure in measures],
        ordered,
        _caption(sections, counts, ordered, tested),
    )


def _key(group: Group) -> tuple[str, bool]:
    return group.label, group.run.upper_bound


def _column(section: Section, measure: Measure, tested: bool) -> dict[tuple[str, bool], Cell]:
    spreads = {group: group.spread(measure) for group in section.groups}
    rivals = [m for g, (m, _) in spreads.items() if m is not None and not g.run.upper_bound]
    # As printed, so that two figures which read the same are both bold.
    best = measure.text((min if measure.is_cost else max)(rivals)) if len(rivals) > 1 else None
    differences = section.differences(measure) if tested and not measure.is_cost else {}
    return {
        _key(group): Cell(
            measure.text(mean),
            "" if deviation is None or measure.is_cost else score(deviation),
            measure.text(mean) == best and not group.run.upper_bound,
            _SIGNS.get(differences[group].verdict, "") if group in differences else "",
        )
        for group, (mean, deviation) in spreads.items()
    }


def _caption(sections: Sequence[Section], counts: set[int], rows: list[Row], tested: bool) -> str:
    seeds = counted(min(counts), "seed") if len(counts) == 1 else "n seeds"
    spread = "from one seed" if counts == {1} else f"as mean ± sample sd over {seeds}"
    sentences = [f"Test scores in percent, {spread}."]
    headings: dict[str, list[str]] = {}
    for section in sections:
        headings.setdefault(section.description, []).append(section.heading)
    sentences += [f"On {' and '.join(names)}: {said}." for said, names in headings.items()]
    if any(cell.is_best for row in rows for cell in row.cells):
        sentences.append("The best mean is in bold.")
    if tested:
        baselines = " or ".join(dict.fromkeys(section.baseline.label for section in sections))
        sentences.append(
            f"↑ and ↓ are higher and lower than {baselines} by a t test paired over "
            f"{FEWEST_PAIRS} seeds or more (p < {LEVEL}, Holm-corrected in each column)."
        )
    notes = dict.fromkeys(note for section in sections for note in section.caveats())
    return " ".join([*sentences, *notes])
