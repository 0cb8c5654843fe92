"""Decide from the options, and from a column's name and cells, how it is read or why it is not."""

import re
from collections.abc import Collection

import pyarrow.compute as pc

from engine.data.importing.lists import holds_lists
from engine.data.importing.numbers import is_numeric
from engine.data.importing.request import Request
from engine.data.importing.schema import UNUSED
from engine.data.importing.sources import Kind, Source
from engine.data.importing.table import GRAPH_NODE, Table, is_position, name_key
from engine.data.preparation.amounts import NUMBER, split_amounts
from engine.data.preparation.cells import Texts, is_missing, matches, spread
from engine.data.preparation.steps import MOST_CATEGORIES, as_categories
from engine.errors import UsageError

_NAMED: dict[str, Kind] = {"text": "text", "categorical": "category"}
_NAMES_OF_IDS = r"(?i:(.*[\W_])?(id|index)|unnamed: \d+|__index_level_\d+__|)|.*[a-z](Id|ID)"
_KEYS_OF_CODES = r".*code|zip|plz|sku"
_PART = "(train(ing)?|val(id(ation)?)?|test)"
_KEYS_OF_SPLITS = rf"(is{_PART}|{_PART}(masks?|set|split)|mask{_PART}|split|k?fold)\d*"
_DATE = r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})([ T]\d.*)?"
_FRACTION = r"-?\d+[.,]\d*[1-9]\d*"
_WORDS_OF_A_CATEGORY, _BYTES_A_WORD = 3, 10


class _NoFeatureError(Exception):
    """A column is left out. The message says why, and how to include it."""


def choose_kinds(
    source: Source, sources: list[Source], request: Request, seen: Collection[str]
) -> Collection[int]:
    """Set the `kinds` of one of `sources`, and return the columns that were given theirs.

    A column with a name that the features file has `seen` is passed over.
    """
    table, is_main = source.table, source is sources[0] and source.matrix is None

    def is_here(wanted: str, option: str) -> bool:
        having = [each for each in sources if each.table.has(wanted)]
        if option in _NAMED:
            return source is (having or sources[-1:])[0]
        if is_position(wanted) or not having or (option == "columns" and not request.prepare):
            return is_main
        return source in having

    def columns_in(option: str) -> list[int]:
        wanted = (each for each in request.columns_in(option) if is_here(each, option))
        found = [table.find(each, f"--{option}") for each in wanted]
        for column in () if option == "ignore" else found:
            if (role := source.roles.get(column)) in ("ids", "labels", "split"):
                held = f"{table.title(column)} holds the {role}"
                raise UsageError(f"In {table.path}, {held}. Take it out of --{option}.")
        return found

    ignored, named = columns_in("ignore"), dict[int, Kind]()
    for option, kind in _NAMED.items():
        for column in columns_in(option):
            if named.setdefault(column, kind) != kind or column in ignored:
                options = "--text, --categorical and --ignore"
                raise UsageError(f"Give {table.title(column)} to just one of {options}.")
    for column in source.free() if request.columns is None else columns_in("columns"):
        if column in ignored or column in named:
            continue
        try:
            if not (is_main or request.prepare):
                raise _NoFeatureError("the features are in another file; --prepare adds it")
            if name_key(table.name(column)) not in seen:
                source.kinds[column] = _kind_of(table, column, request)
        except _NoFeatureError as reason:
            request.uses.change(source.role, [column], UNUSED, str(reason))
    source.kinds |= named
    return named


def _kind_of(table: Table, column: int, request: Request) -> Kind:
    """Return how `column` is read, or raise `_NoFeatureError` unless `--columns` names it."""
    cells, is_asked = table.columns[column], request.columns is not None
    name = table.names[column] if table.names else str(column + 1)
    name = re.sub(r":(boolean|int|long|string|ID)$", "", name)
    if not is_asked and re.fullmatch(_KEYS_OF_SPLITS, name_key(name)):
        raise _NoFeatureError("it looks like a split; --split reads it")
    if not is_asked and (name.endswith(":IGNORE") or column in table.not_features):
        raise _NoFeatureError(table.not_features.get(column, "it is marked :IGNORE"))
    if holds_lists(cells, is_asked):
        return "list"
    is_id = not is_asked and re.fullmatch(_NAMES_OF_IDS, name) is not None
    # A body_mass_index of 23.4 is a quantity.
    if is_id and name_key(name).endswith("index") and matches(spread(cells), _FRACTION).any():
        is_id = False
    if request.prepare:
        return _prepared_kind(cells, is_id, is_code(name), is_asked)
    if is_asked:
        return "plain"
    if is_id:
        raise _NoFeatureError("it looks like an id; --columns includes it")
    if not is_numeric(cells):
        raise _NoFeatureError(f"--prepare reads it as {_prepared_kind(cells, False, False, False)}")
    # In a graph file it is usual for an attribute to belong to one kind of node.
    if table.unit == GRAPH_NODE and request.fill is None and is_missing(cells).any():
        raise _NoFeatureError("some nodes lack it; --fill 0 includes it")
    return "plain"


def is_code(name: str) -> bool:
    """Return whether a column's name says that its numbers are no quantities."""
    return re.fullmatch(_KEYS_OF_CODES, name_key(name)) is not None


def _prepared_kind(cells: Texts, is_id: bool, is_code: bool, is_asked: bool) -> Kind:
    if not len(sample := spread(cells.filter(~is_missing(cells)))):
        raise _NoFeatureError("it is empty")
    distinct = len(pc.unique(as_categories(sample)))
    repeats, (bare, units) = 2 * distinct <= len(sample), split_amounts(sample)
    are_amounts = matches(bare, NUMBER)
    # 5 kg and 600 g are amounts, but 5A and 6B are codes.
    are_units = matches(sample, r".*\pZ.*").all() or pc.count_distinct(units).as_py() == 1
    if not is_id and (is_numeric(sample) or (are_amounts.mean() >= 0.9 and are_units)):
        # Sizes such as 38, 40 and XL are categories, but a word among prices is a mistake.
        is_sized = not are_amounts.all() and distinct <= MOST_CATEGORIES
        is_coded = is_code or matches(sample, r"0\d+").any()
        return "category" if repeats and (is_coded or is_sized) else "number"
    is_date = matches(sample, _DATE).mean() > 0.9
    is_unique = distinct > 0.9 * len(sample) and matches(sample, r"\S*[\d@]\S*").mean() > 0.9
    if is_date and not is_asked:
        raise _NoFeatureError("it holds dates; --time reads it")
    # An id that many nodes share, such as brand_id, names a category.
    if (is_unique or (is_id and not repeats)) and not is_asked:
        raise _NoFeatureError("it looks like an id; --categorical or --text includes it")
    # Not every script puts spaces between its words.
    spaced = pc.mean(pc.count_substring_regex(sample, r"[^\s\pP|]+")).as_py()
    words = max(spaced, pc.mean(pc.binary_length(sample)).as_py() / _BYTES_A_WORD)
    is_few = repeats and distinct <= MOST_CATEGORIES
    is_short = words < 1.5 or (is_few and words <= _WORDS_OF_A_CATEGORY)
    return "category" if is_id or is_date or is_unique or is_short else "text"
