"""The settings: how each makes tasks, and whether each task has a head."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Setting(NamedTuple):
    """One value of the option `setting`. It has all that is needed to check a config."""

    cut: str
    """The module and class of its `Cut` under `engine.scenario.cuts`, which loads on first use."""
    tasks_are: str
    """What its tasks are, for messages."""
    sizing: Mapping[str, Any] = {}
    """The options that set its tasks' sizes, with their defaults.

    A run gives exactly one of them.
    """
    also_reads: tuple[str, ...] = ()
    """Any further protocol options that apply in this setting but not in all."""
    has_heads: bool = False
    """Whether a node is classified among the classes of its own task only."""
    part: str | None = None
    """The part of a `Dataset` that it reads, if the data set's digest does not cover that part."""

    @property
    def options(self) -> set[str]:
        """The options of the protocol that this setting reads and others may not."""
        return {*self.sizing, *self.also_reads}


_BY_CLASS = Setting(
    "by_class:ByClass",
    "groups of classes",
    {"sizes": None, "classes_per_task": 2},
    ("order", "base_classes"),
)
SETTINGS = {
    "class": _BY_CLASS,
    "task": _BY_CLASS._replace(has_heads=True),
    "time": Setting("by_time:ByTime", "periods", {"periods": 5}),
    "domain": Setting("by_domain:ByDomain", "domains", also_reads=("order",), part="domain"),
}
SIZING_OPTIONS = tuple(dict.fromkeys(key for each in SETTINGS.values() for key in each.sizing))


def foreign_options(setting: str) -> set[str]:
    """Return the options of the protocol that other settings read and `setting` does not."""
    own = SETTINGS[setting].options if setting in SETTINGS else set()
    return {key for each in SETTINGS.values() for key in each.options} - own
