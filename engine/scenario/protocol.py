"""The protocol: the options that decide a run's tasks, split and scoring."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    ByteSize,
    Field,
    PositiveInt,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from engine.data.paths import typed_path
from engine.options import Options
from engine.user_code.stored import is_plugin

_ALWAYS_SCORED = ("full", "detached")
MOST_PERIODS = 1000
PUBLIC, FOLDS = "public", "folds"
_STREAM_FANOUTS = [10, 5]
_VIEWS = {
    "full": "the graph of all nodes so far",
    "detached": "the graph of the test nodes alone",
    "local": "the subgraph of their own task",
}


class Setting(NamedTuple):
    """One value of the option `setting`. It has all that is needed to check a config."""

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
    "groups of classes", {"sizes": None, "classes_per_task": 2}, ("order", "base_classes")
)
SETTINGS = {
    "class": _BY_CLASS,
    "task": _BY_CLASS._replace(has_heads=True),
    "time": Setting("periods", {"periods": 5}),
    "domain": Setting("domains", also_reads=("order",), part="domain"),
}
_BUILT_IN = tuple(SETTINGS)
SIZING_OPTIONS = tuple(dict.fromkeys(key for each in SETTINGS.values() for key in each.sizing))


def setting_named(name: str) -> Setting:
    """Return a setting of `SETTINGS`, or that of a plugin, which reads no options."""
    return SETTINGS.get(name) or Setting("those of its file")


def foreign_options(setting: str) -> set[str]:
    """Return the options of the protocol that other settings read and `setting` does not."""
    own = setting_named(setting).options
    return {key for each in SETTINGS.values() for key in each.options} - own


def hops_of(view: str) -> int | None:
    """Return the k of a view named `k-hop`, or None for any other view."""
    match = re.fullmatch(r"([1-9][0-9]{0,2})-hop", view)
    return int(match[1]) if match else None


def explain_view(view: str) -> str:
    """Return a sentence that says in which graph `view` scores the test nodes."""
    linked = f"the graph of the test nodes, linked if they are under {hops_of(view)} hops apart"
    return f"The {view} view scores the test nodes in {_VIEWS.get(view, linked)}."


def view_axes(view: str, walks: int) -> dict[str, Any]:
    """Return the axes that identify scores in `view`. Walks affect only views of over 2 hops."""
    is_sampled = walks and (hops_of(view) or 0) > 2
    return {"view": view} | ({"view_walks": walks} if is_sampled else {})


def parts_used(setting: str, split: object) -> set[str]:
    """Return which of a data set's `masks` and `domain` a run reads. Its digest covers neither."""
    part = setting_named(setting).part
    return ({part} if part else set()) | ({"masks"} if split == PUBLIC else set())


def _check_view(view: str) -> str:
    if view not in (*_ALWAYS_SCORED, "local") and hops_of(view) is None:
        raise ValueError("a view is full, detached, local or k-hop, as in 3-hop")
    return view


View = Annotated[str, AfterValidator(_check_view)]


class Protocol(Options):
    """How a graph becomes tasks, what a method sees of it, and how it is scored."""

    setting: str = Field(
        "class",
        description="class predicts among all classes seen, and task among those of the node's "
        "task. With time or domain, tasks are periods or domains, and classes recur. A .py "
        "file can cut them too.",
        examples=list(SETTINGS),
    )
    graph: Literal["evolving", "constant", "isolated", "strict"] = Field(
        "evolving",
        description="The training graph: the tasks so far (evolving), all tasks (constant), the "
        "task's nodes (isolated), or its training nodes (strict).",
    )
    view: View = Field("full", description="The graph in which the headline scores are taken.")
    views: list[View] = Field([], description="More views; full and detached are always scored.")
    view_walks: int = Field(
        0,
        ge=0,
        le=10_000,
        description="Random walks per node that sample a k-hop view's links; 0 finds every link.",
    )
    classes_per_task: PositiveInt | None = Field(None, description="Classes in each task.")
    sizes: list[PositiveInt] | None = Field(
        None, min_length=1, description="Each task's class count, in place of classes_per_task."
    )
    base_classes: int | Literal["auto"] | None = Field(
        None,
        description="Classes in the first task, if not classes_per_task; auto takes about half.",
    )
    periods: int | Literal["year", "month", "week"] | list[int | float | str] | None = Field(
        None,
        description="With setting=time: how many periods; year, month or week; or the times at "
        "which new ones begin, as in [2000,2005].",
    )
    order: Literal["label", "shuffle"] | list[int | str] = Field(
        "label",
        description="Order of the classes or domains: label, shuffle (by seed), or a list of "
        "labels or names.",
    )
    leftover: Literal["join", "drop"] = Field(
        "join", description="Classes too few to fill a task join the last one, or are dropped."
    )
    split: list[float] | Literal["public", "folds"] = Field(
        [60.0, 20.0, 20.0],
        description="Percent of each class for training, validation and test, as in [60,20,20], "
        "or public for the data set's own split, which is the default if a graph of yours has one.",
    )
    group_copies: bool = Field(
        False,
        description="In a random split, give rows with the same text the same role. It is the "
        "default for a table that you imported.",
    )
    hide_test_labels: bool = Field(
        False,
        description="With split=public: treat the test nodes as unlabelled, so that their labels "
        "cannot affect a search. There are then no test scores.",
    )
    shots: PositiveInt | None = Field(
        None, description="Training labels for each class in each task after the first."
    )
    imbalance: float = Field(
        1.0,
        ge=1,
        description="Withhold training and validation labels until the largest class has this "
        "many times as many as the smallest, in a long tail.",
    )
    label_noise: float = Field(
        0.0,
        ge=0,
        le=1,
        description="The share, from 0 to 1, of the labels given to a method that name another "
        "class of their task.",
    )
    edge_noise: float = Field(
        0.0,
        ge=0,
        le=1,
        description="The share, from 0 to 1, of the edges that lead to a random node, in training "
        "and in scoring.",
    )
    stream_batch: PositiveInt | None = Field(
        None,
        description="Learn online: nodes arrive this many at a time, with no task boundaries.",
    )
    stream_fanouts: list[PositiveInt] | None = Field(
        None,
        max_length=8,
        validate_default=True,
        description="With stream_batch: the most neighbours that a step shows of a node, at each "
        f"hop. The default is {_STREAM_FANOUTS}.",
    )
    memory_budget: int | None = Field(
        None, description="The most that a method may keep beside its network, as in 1MiB."
    )
    average: Literal["micro", "macro"] = Field(
        "micro", description="A task's score: accuracy (micro) or mean class recall (macro)."
    )

    @field_validator("setting")
    @classmethod
    def _check_setting(cls, setting: str) -> str:
        if is_plugin(setting):
            return str(typed_path(setting).resolve())
        if setting not in SETTINGS:
            raise ValueError(f"it must be one of {', '.join(SETTINGS)}, or a .py file")
        return setting

    @field_validator("periods", mode="before")
    @classmethod
    def _check_periods(cls, periods: Any) -> Any:
        if isinstance(periods, list) and periods:
            # TOML reads 2020-06-30 as a date, and a config is stored as JSON.
            return [each.isoformat() if isinstance(each, date) else each for each in periods]
        if periods in (None, "year", "month", "week") or (
            type(periods) is int and 1 <= periods <= MOST_PERIODS
        ):
            return periods
        raise ValueError(
            f"it must be a count from 1 to {MOST_PERIODS}, year, month, week, or a list in brackets"
        )

    @field_validator("base_classes", mode="before")
    @classmethod
    def _check_base_classes(cls, count: Any) -> Any:
        if count in (None, "auto") or (type(count) is int and count > 0):
            return count
        raise ValueError("it must be auto, or a whole number from 1")

    @field_validator("stream_fanouts")
    @classmethod
    def _default_fanouts(cls, fanouts: Any, info: ValidationInfo) -> Any:
        if not info.data.get("stream_batch") and fanouts is not None:
            raise ValueError("it needs stream_batch, as in --protocol online")
        return [*_STREAM_FANOUTS] if info.data.get("stream_batch") and fanouts is None else fanouts

    @field_validator("memory_budget", mode="before")
    @classmethod
    def _read_size(cls, size: Any) -> Any:
        if size is None:
            return None
        with suppress(ValueError, OverflowError):
            read = int(TypeAdapter(ByteSize).validate_python(size))
            is_exact = isinstance(size, str) or (size == read and not isinstance(size, bool))
            if is_exact and 0 <= read < 2**63:
                return read
        raise ValueError("it must be a whole number of bytes, or a size with a unit")

    @field_validator("split", mode="before")
    @classmethod
    def _read_slashes(cls, split: Any) -> Any:
        if isinstance(split, str) and re.fullmatch(r"\d*\.?\d+(/\d*\.?\d+)+", split):
            return [float(part) for part in split.split("/")]
        if split not in (PUBLIC, FOLDS) and not isinstance(split, list):
            raise ValueError("it must be public, or a list in brackets")
        return split

    @field_validator("split")
    @classmethod
    def _as_percent(cls, split: list[float] | str) -> list[float] | str:
        if isinstance(split, str):
            return split
        if math.isclose(sum(split), 1):
            split = [round(100 * share, 10) for share in split]
        if len(split) != 3 or not math.isclose(sum(split), 100):
            raise ValueError("it must be three shares that add up to 100")
        if split[0] <= 0 or split[1] < 0 or split[2] <= 0:
            raise ValueError("training and test need a share above 0, and none may be negative")
        return split

    @model_validator(mode="after")
    def _fit_the_setting(self) -> Self:
        own = setting_named(self.setting)
        if self.split == FOLDS:
            return self._without_tasks()
        for key in sorted(foreign_options(self.setting)):
            if getattr(self, key) != type(self).model_fields[key].default:
                owner = next(name for name, each in SETTINGS.items() if key in each.options)
                raise ValueError(
                    f"With setting={self.setting} the tasks are {own.tasks_are}, so {key} does not "
                    f"apply. Remove it, or add --set setting={owner}"
                )
        given = [key for key in own.sizing if getattr(self, key) is not None]
        if own.sizing and len(given) != 1:
            raise ValueError(f"Give {' or '.join(own.sizing)}{', not both' if given else ''}")
        if self.sizes and isinstance(self.base_classes, int):
            raise ValueError("sizes also gives the first task's size. Give sizes or base_classes")
        if self.hide_test_labels and self.split != PUBLIC:
            raise ValueError("hide_test_labels needs split=public, as a random split reads labels")
        if self.stream_batch and own.has_heads:
            raise ValueError(
                f"With stream_batch no method is told a node's task, which setting={self.setting} "
                "needs. Choose another setting"
            )
        return self

    def _without_tasks(self) -> Self:
        for key, field in type(self).model_fields.items():
            if key != "split" and getattr(self, key) != field.default:
                raise ValueError(f"fit learns all labels at once, so {key} does not apply")
        return self

    def reads(self, key: str) -> bool:
        """Return whether the option `key` has any effect in this setting."""
        return key not in foreign_options(self.setting)

    @property
    def has_heads(self) -> bool:
        """Whether a node is classified among the classes of its own task only."""
        return setting_named(self.setting).has_heads

    @property
    def tasks_are_classes(self) -> bool:
        """Whether a node's class decides its task."""
        return self.reads("sizes") and not self.stream_batch

    @property
    def is_alike_for_all_seeds(self) -> bool:
        """Whether every seed surely gives the same fingerprint, and a split of the same sizes."""
        return self.split != PUBLIC and self.setting in _BUILT_IN

    @property
    def keeps_copies_together(self) -> bool:
        """Whether the split is random, and gives rows with the same text the same role."""
        return self.group_copies and self.split != PUBLIC

    @property
    def parts_used(self) -> set[str]:
        """Which of a data set's `masks` and `domain` the tasks depend on."""
        return parts_used(self.setting, self.split)

    def leftover_note(self, classes: list[str]) -> str:
        """Return a sentence that says whether the leftover `classes` are joined or dropped."""
        fate = "joined to the last task" if self.leftover == "join" else "dropped"
        return f"Leftover classes {fate}: {', '.join(classes)}."

    @property
    def scored_views(self) -> list[str]:
        """Every view that a run is scored in, with the headline view first."""
        if self.split == FOLDS:
            return [self.view]
        return list(dict.fromkeys([self.view, *_ALWAYS_SCORED, *self.views]))

    @property
    def keeps_old_nodes(self) -> bool:
        """Whether earlier tasks' nodes stay in the training graph, under the same ids."""
        return self.graph in ("evolving", "constant") and not self.stream_batch
