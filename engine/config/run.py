"""The complete config of one run."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from pydantic import Field, field_validator

from engine.data.options import (
    DATA_KEYS,
    GENERATOR_OPTIONS,
    data_options,
    is_file_name,
    split_version,
)
from engine.data.paths import typed_path
from engine.options import Options
from engine.options.added import upgraded
from engine.scenario.protocol import Protocol

MatchNodes = Literal["auto", "id", "row", "features", "all-new", "update"]


class Source(NamedTuple):
    """A data set's name, with its options if it is a generator."""

    name: str
    options: Options

    @property
    def graph(self) -> "Source":
        """The same data set, with no version in its name."""
        return self._replace(name=split_version(self.name)[0])


class RunOptions(Options):
    """The options that every run has, whatever its method."""

    method: str = Field(description="The learner; `ngil methods` lists them.")
    dataset: str = Field("digits", description="A name from `ngil datasets`, or an npz or py file.")
    protocol: str = Field("default", description="A preset; `ngil protocols` lists them.")
    recipe: str | None = Field(
        None,
        description="Train as a benchmark's code or the method's paper does; `ngil protocols` "
        "lists the values.",
        examples=["paper", "cglb", "cat"],
    )
    seed: int = Field(0, ge=0, lt=2**32, description="Seeds the split and the training.")
    threads: int = Field(0, ge=0, le=1024, description="CPU threads; 0 takes all cores, up to 8.")
    device: str = Field("cpu", description="Where to train: cpu, cuda, cuda:N or auto.")
    keep_checkpoints: bool = Field(False, description="Keep the checkpoint of every task.")

    @field_validator("dataset")
    @classmethod
    def _absolute_path(cls, dataset: str) -> str:
        """Store a file by its full path, so that the config works from any folder."""
        return str(typed_path(dataset).resolve()) if is_file_name(dataset) else dataset

    @field_validator("method")
    @classmethod
    def _absolute_plugin(cls, method: str) -> str:
        return str(typed_path(method).resolve()) if method.endswith(".py") else method

    @field_validator("device")
    @classmethod
    def _check_device(cls, device: str) -> str:
        if not re.fullmatch(r"cpu|auto|cuda(:[0-9]+)?", device):
            raise ValueError("there is no such device")
        return device


class Lineage(Options):
    """The options of a run that continues another. `ngil continue` fills them in."""

    parent: str
    parent_tasks: int = Field(ge=0)
    """How many tasks it takes over from its parent: all of them, or none if it `relearns`."""
    earlier_data: list[str]
    """The ancestors' data sets, newest first. A generator's name is followed by its options."""
    earlier_options: list[str] = Field([])
    """The values that the model was trained with before they were changed, as in `lr=0.1`.

    They keep the children of different parents from being taken for seeds of one experiment.
    """
    match_nodes: MatchNodes = Field(
        "auto", description="How to recognise the nodes that the model has already seen."
    )
    old_graphs: Literal["exact", "skip-changed"] = Field(
        "exact", description="Whether to stop if an ancestor's graph has changed, or to skip it."
    )

    @classmethod
    def of_child(cls, config: "RunConfig", parent: str, tasks: int) -> "Lineage":
        """Return the lineage of a child of the run `parent`, which has `config` and `tasks`."""
        name, values = config.run.dataset, config.data.model_dump()
        own = f"{name} {json.dumps(values)}" if values else name
        older = config.lineage.earlier_data if config.lineage else []
        return cls(
            parent=parent, parent_tasks=tasks, earlier_data=list(dict.fromkeys([own, *older]))
        )

    @property
    def relearns(self) -> bool:
        """Whether the run learns its parent's tasks again, from a new model."""
        return not self.parent_tasks

    def earlier(self) -> list[Source]:
        """Return the name and the options of each of the ancestors' data sets."""
        found = []
        for entry in self.earlier_data:
            name, _, values = entry.partition(" ")
            if name in GENERATOR_OPTIONS:
                found.append(Source(name, data_options(name).pick(upgraded(json.loads(values)))))
            else:
                found.append(Source(entry, Options()))
        return found


@dataclass(frozen=True)
class RunConfig:
    """Every option of one run, checked. `options` are the method's, and `data` a generator's."""

    run: RunOptions
    protocol: Protocol
    options: Options
    data: Options = field(default_factory=Options)
    lineage: Lineage | None = None

    @property
    def sources(self) -> list[Source]:
        """The run's data set, and then those of its ancestors that have another name."""
        return sources_of(self.flat())

    def with_seed(self, seed: int) -> "RunConfig":
        """Return this config with another seed, which is not checked."""
        return replace(self, run=self.run.model_copy(update={"seed": seed}))

    def flat(self) -> dict[str, Any]:
        """Return every value, defaults included. `resolve` turns the result back into a config."""
        parts = self.run, self.data, self.protocol, self.options, self.lineage or Options()
        return {key: value for part in parts for key, value in part.model_dump().items()}


def section_of(key: str) -> str:
    """Return the heading under which a stored config's option `key` is listed."""
    if key in RunOptions.model_fields or key in Lineage.model_fields:
        return "Run"
    return "Protocol" if key in Protocol.model_fields else "Data" if key in DATA_KEYS else "Method"


def sources_of(config: Mapping[str, Any]) -> list[Source]:
    """Return `RunConfig.sources` for a stored config, without loading its method."""
    own = Source(config["dataset"], data_options(config["dataset"]).pick(config))
    earlier = Lineage.pick(config).earlier() if "parent" in config else []
    # A version of a graph takes the place of its earlier ones, so removed nodes stay removed.
    newest: dict[Source, Source] = {}
    for source in (own, *earlier):
        newest.setdefault(source.graph, source)
    return list(newest.values())
