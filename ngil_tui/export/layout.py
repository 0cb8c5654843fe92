"""The size and the style that a user asks of a figure. It does not import matplotlib unasked."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from engine.data.paths import typed_path
from engine.errors import UsageError, unknown

WIDTHS = {"column": 3.25, "page": 6.75}
"""The inches of one column, and of both, in most two-column papers."""
_FEWEST_INCHES, _MOST_INCHES = 1, 30


@dataclass(frozen=True)
class Layout:
    """Building it refuses a value that cannot be used. What is None is decided by the content."""

    width: str | float | None = None
    """A key of `WIDTHS`, or inches."""
    height: float | None = None
    columns: int | None = None
    """The most panels side by side."""
    style: str | None = None
    """The name of one of matplotlib's styles, or the path of a style file."""

    def __post_init__(self) -> None:
        for key, inches in (("width", self.inches), ("height", self.height)):
            if inches is not None and not _FEWEST_INCHES <= inches <= _MOST_INCHES:
                raise UsageError(f"{key} must be from {_FEWEST_INCHES} to {_MOST_INCHES} inches.")
        if self.columns is not None and self.columns < 1:
            raise UsageError("columns must be 1 or more.")
        if self.style_settings().get("text.usetex"):
            raise UsageError(
                rf"The style {self.style} sets text.usetex. Remove that, and write maths as \(…\)."
            )

    @property
    def inches(self) -> float | None:
        """The width in inches, if one is asked for."""
        if self.width is None:
            return None
        with suppress(ValueError):
            return float(WIDTHS.get(str(self.width), self.width))
        raise UsageError(unknown("width", str(self.width), WIDTHS, "Give column, page or inches"))

    def style_settings(self) -> dict[Any, Any]:
        """Return the settings of matplotlib that the style changes."""
        if not self.style:
            return {}
        import matplotlib.style

        if self.style in matplotlib.style.library:
            return dict(matplotlib.style.library[self.style])
        if not (path := typed_path(self.style)).is_file():
            names = [name for name in matplotlib.style.available if not name.startswith("_")]
            fix = f"Give an .mplstyle file, or one of {', '.join(names)}"
            raise UsageError(unknown("style", self.style, names, fix))
        try:
            return dict(matplotlib.rc_params_from_file(path, True, use_default_template=False))
        except (ValueError, OSError) as error:
            raise UsageError(f"Cannot read the style {path}: {error}.") from None
