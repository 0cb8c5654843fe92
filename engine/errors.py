"""Errors whose message is written for the user, and names the cause and the fix."""

from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path

_DIVERGED = "Lower the learning rate (--lr) or scale the features."


class EngineError(Exception):
    """An expected failure, shown without a traceback."""


class UsageError(EngineError):
    """The options ask for something that does not exist or cannot work."""


class MemoryBudgetError(UsageError):
    """A method cannot keep within `memory_budget`."""


class DataError(EngineError):
    """A graph is missing, damaged or out of reach."""


class NoRowsError(DataError):
    """A table is empty, or has only its header."""

    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(f"{path} {problem}. Check that it is the right file.")
        self.path = path


class NothingToLearnError(DataError):
    """A graph has no labels that a model has not seen."""


class DivergedError(EngineError):
    """Training produced NaN or infinity."""

    def __init__(self, what: str) -> None:
        super().__init__(f"{what}. {_DIVERGED}")


def has_diverged(message: str) -> bool:
    """Return whether `message` is that of a `DivergedError`."""
    return message.endswith(_DIVERGED)


class Cancelled(BaseException):
    """The run was asked to stop. Not an Exception, so that a method cannot swallow it."""


def unknown(kind: str, word: str, choices: Iterable[str], otherwise: str = "") -> str:
    """Return the message for an unknown name, suggesting the closest of `choices` if any is."""
    names = sorted(choices)
    by_lower = {name.lower(): name for name in names}
    close = get_close_matches(word.lower(), by_lower, n=1)
    hint = f"Did you mean {by_lower[close[0]]!r}? " if close else ""
    return f"Unknown {kind} {word!r}. {hint}{otherwise or 'Choose from: ' + ', '.join(names)}."


def quoted(text: str) -> str:
    """Return `text` in quotes for a message, shortened if it is long."""
    return repr(text if len(text) <= 60 else text[:60] + "…")


def preview(texts: Iterable[str], most: int = 5) -> str:
    """Return the first `most` of `texts` in quotes for a message, and a count of the rest."""
    return abbreviated(map(quoted, texts), most)


def abbreviated(names: Iterable[str], most: int = 12) -> str:
    """Join `names` with commas. Beyond the first `most`, only say how many more there are."""
    listed = list(names)
    more = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more
