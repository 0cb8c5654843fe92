"""Parse numbers as people write them: with either decimal mark, and a currency, a unit or none."""

import re
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from price_parser import Price

from engine.data.preparation.cells import Mask, Texts, is_missing, matches
from engine.errors import preview

_GAP = "[ \u00a0\u202f'’]"


def _number(decimal: str, thousands: str) -> str:
    whole = rf"\d+|[1-9]\d{{0,2}}((\{thousands}|{_GAP})\d{{3}})+"
    return rf"[-+−]?(({whole})(\{decimal}\d*)?|\{decimal}\d+)([eE][-+]?\d+)?|(?i:true|false)"


NUMBERS = {"point": _number(".", ","), "comma": _number(",", ".")}
NUMBER = "|".join(NUMBERS.values())
_LETTER = r"[A-Za-z\x{C0}-\x{9EF}]"
"""Latin to Bengali. Arrow compiles a pattern at each call, which takes milliseconds with \\pL."""
_BEFORE = rf"(?:{_LETTER}\.|[^\d.,]){{0,8}}"
_PARTS = rf"^(?P<before>{_BEFORE})(?P<digits>[.,]?\d(?:.*\d)?)(?P<after>\D{{0,12}})$"
_FRAME = r"(\()?\s*([-+−])?\.?\s*1\s*(%|(?:[^\W\d_]|[°/]){1,8})?\.?\s*(?(1)\))"
"""An amount with 1 for its number, and without its currency."""


def parse_numbers(cells: Texts, decimal: str) -> tuple[NDArray[np.float64], Mask]:
    """Return the numbers in `cells` with NaN for a gap, and which cells are not numbers."""
    encoded = cells.dictionary_encode()
    texts, rows = encoded.dictionary, encoded.indices.to_numpy()
    valid = matches(texts, NUMBERS[decimal])
    wrong = ~valid & ~is_missing(texts)
    texts = pc.if_else(pa.array(valid), pc.utf8_lower(texts), "nan")
    thousands = "," if decimal == "point" else r"\."
    rewritten = {f"{thousands}|{_GAP}": "", ",": ".", "−": "-", "true": "1", "false": "0"}
    for pattern, replacement in rewritten.items():
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    return pc.cast(texts, pa.float64()).to_numpy()[rows], wrong[rows]


def split_amounts(cells: Texts) -> tuple[Texts, Texts]:
    """Return `cells` with $19.99 as 19.99, (5 kg) as -5 and 12% as 12e-2, and the unit of each.

    A unit is all that stands beside a number, as $M for $1.2M. A gap or a zero has null.
    """
    if matches(cells, r"(-?\d+(\.\d+)?)?").all():
        return cells, pc.if_else(pa.array(matches(cells, "[0.]*")), None, pa.scalar(""))
    texts = (encoded := cells.dictionary_encode()).dictionary
    before, digits, after = pc.extract_regex(texts, _PARTS).flatten()
    # However many prices there are, they have few frames, such as "$1", and each is read once.
    frames = pc.binary_join_element_wise(before, after, "1").dictionary_encode()
    alike = pc.replace_substring_regex(frames.dictionary, r"\p{Sc}", "$").to_pylist()
    sign, power = (
        pa.array([_sign_and_power(frame)[part] for frame in alike], pa.string()) for part in (0, 1)
    )
    units = pc.replace_substring_regex(frames.dictionary, r"[-+−()1.\s\pZ]", "")
    units = pc.replace_substring_regex(units, rf"(ch|x)es$|({_LETTER}{{2}})s$", r"\1\2")
    sign, power, units = (each.take(frames.indices) for each in (sign, power, units))
    bare = pc.binary_join_element_wise(sign, digits, power, "").fill_null(texts)
    has_none = pa.array(is_missing(texts) | matches(texts, "[0.,]+"))
    units = pc.if_else(has_none, None, units.fill_null(""))
    return bare.take(encoded.indices), units.take(encoded.indices)


@lru_cache
def _sign_and_power(frame: str) -> tuple[str | None, str]:
    """Return what goes before and after the number in `frame`. None says that it is no amount."""
    found = re.fullmatch(_FRAME, frame.replace(Price.fromstring(frame).currency or "", ""))
    sign = found and ("-" if found[1] else found[2] or "")
    return sign, "e-2" if "%" in frame else ""


def is_currency(unit: str) -> bool:
    """Return whether `unit` is a currency and nothing more, as $ and CHF are, and $M is not."""
    return Price.fromstring(f"{unit} 1").currency == unit


def amounts(cells: Texts) -> NDArray[np.float64]:
    """Return the numbers in cells that have a decimal point, with NaN for any other cell."""
    return parse_numbers(split_amounts(cells)[0], "point")[0]


def units_in(cells: Texts) -> list[str]:
    """Return the currencies and units in `cells` in their order, with "" for a bare number."""
    return pc.unique(split_amounts(cells)[1].drop_null()).to_pylist()


def change_of_unit(usual: list[str], cells: Texts) -> str | None:
    """Return how the units of `cells` differ from the `usual` ones, if they do."""
    # Spreadsheets drop a currency or a unit, but 12 may mean 12% or 1,200%.
    fitting = usual if "%" in usual else [*usual, ""]
    if other := [unit for unit in units_in(cells) if unit not in fitting]:
        before, after = (preview(units).replace("''", "no unit") for units in (usual, other))
        return f"had {before}, and now has {after}"
    return None


def fits_float32(values: NDArray[np.float64]) -> Mask:
    """Return, for each of `values`, whether it is finite as a float32."""
    return np.abs(values) <= np.finfo(np.float32).max
