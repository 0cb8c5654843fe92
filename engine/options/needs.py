"""Options that have an effect only together with others."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from engine.options.added import has_old_value
from engine.options.base import Options


@dataclass(frozen=True)
class Needs:
    """An annotation for a method's option that has no effect unless `holds(options, protocol)`.

    `what` describes the condition, and follows the words "it needs" in the run's log.
    """

    what: str
    holds: Callable[[Any, Any], Any]

    @classmethod
    def true(cls, key: str) -> "Needs":
        """Return the condition that the method's option `key` is true."""
        return cls(f"{key}=true", lambda options, _: getattr(options, key))

    @classmethod
    def positive(cls, key: str) -> "Needs":
        """Return the condition that the method's option `key` is above 0."""
        return cls(f"{key} above 0", lambda options, _: getattr(options, key))


def ignored_options(options: Options, protocol: Any) -> list[str]:
    """Return a sentence for each option that differs from its default and has no effect.

    An old run holds the old value of each later option, which nobody chose, so that is not listed.
    """
    return [
        f"{key} has no effect in this run: it needs {need.what}."
        for key, field in type(options).model_fields.items()
        for need in field.metadata
        if isinstance(need, Needs)
        and getattr(options, key) != field.default
        and not has_old_value(key, getattr(options, key))
        and not need.holds(options, protocol)
    ]
