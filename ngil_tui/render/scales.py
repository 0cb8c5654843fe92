"""Colour scales that people with any common colour blindness can read."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from rich.color import Color, blend_rgb, parse_rgb_hex
from rich.style import Style

from engine.evaluation.metrics import Matrix
from ngil_tui.common.text import score

_VIRIDIS = (
    "440154",
    "472d7b",
    "3b528b",
    "2c728e",
    "21918c",
    "28ae80",
    "5ec962",
    "addc30",
    "fde725",
)
_RED_TO_BLUE = (
    "b2182b",
    "d6604d",
    "f4a582",
    "fddbc7",
    "ececec",
    "d1e5f0",
    "92c5de",
    "4393c3",
    "2166ac",
)
_LIMITS = (5, 10, 20, 30, 50, 100)
_LEVELS = 128
_BLACK, _WHITE = Color.parse("#101010"), Color.parse("#ffffff")


@dataclass(frozen=True)
class Scale:
    """Maps scores to colours: viridis, or red to blue if the range includes negative values."""

    low: float
    high: float

    @classmethod
    def centred(cls, matrices: Iterable[Matrix]) -> "Scale":
        """Return the narrowest round scale that is symmetric about 0 and covers `matrices`."""
        cells = (abs(cell) for matrix in matrices for row in matrix for cell in row if cell)
        largest = max(cells, default=0)
        limit = next((limit for limit in _LIMITS if largest <= limit), _LIMITS[-1])
        return cls(-limit, limit)

    @property
    def diverges(self) -> bool:
        """Whether the scale runs from negative to positive values."""
        return self.low < 0

    def colour(self, value: float) -> Color:
        """Return the colour of `value`. Values out of range get the colour of the nearer end."""
        share = min(max((value - self.low) / (self.high - self.low), 0), 1)
        return _blend(_RED_TO_BLUE if self.diverges else _VIRIDIS, round(share * _LEVELS))

    def style(self, value: float) -> Style:
        """Return a style with the colour of `value` as background, and black or white text."""
        return _text_style_on(self.colour(value))

    def shade(self, value: float) -> str:
        """Return a character to use without colour: denser for a higher score or larger loss."""
        level = min(round(4 * abs(value) / self.high), 4)
        return "+" if self.diverges and value > 0 and level else "·░▒▓█"[level]

    def text(self, value: float, decimals: int) -> str:
        """Format `value`, with a sign if the scale diverges."""
        return score(value, signed=self.diverges, decimals=decimals)


ACCURACY = Scale(0, 100)


@cache
def _blend(stops: tuple[str, ...], level: int) -> Color:
    place = level / _LEVELS * (len(stops) - 1)
    index = min(int(place), len(stops) - 2)
    start, end = parse_rgb_hex(stops[index]), parse_rgb_hex(stops[index + 1])
    return Color.from_triplet(blend_rgb(start, end, place - index))


@cache
def _text_style_on(background: Color) -> Style:
    red, green, blue = background.get_truecolor()
    is_light = 0.299 * red + 0.587 * green + 0.114 * blue > 125
    return Style(color=_BLACK if is_light else _WHITE, bgcolor=background)
