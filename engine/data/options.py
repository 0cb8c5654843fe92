"""The options of the generated data sets. This module imports no numerical library."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from engine.options import Options

Probability = Annotated[float, Field(ge=0, le=1)]


class GeneratorOptions(Options):
    """The options that every graph generator has."""

    graph_seed: int = Field(
        0, ge=0, lt=2**32, description="Seeds the graph, which stays the same across --seeds."
    )


class CsbmOptions(GeneratorOptions):
    """The options of `csbm`, the contextual stochastic block model."""

    nodes: int = Field(300, ge=4, le=10_000, description="Nodes in each of the two stages.")
    features: int = Field(500, ge=1, le=10_000, description="Number of features.")
    delta: int = Field(
        0,
        ge=0,
        description="Class 0 has nodes/2 + delta nodes in stage 1, and nodes/2 - delta in stage 2.",
    )
    p_intra: Probability = Field(0.15, description="Edge probability: same stage, same class.")
    p_inter: Probability = Field(0.1, description="Edge probability: same stage, other class.")
    p_stage: Probability = Field(0.025, description="Edge probability: other stage.")
    mu: float = Field(1.0, ge=0, le=1e6, description="How far the features separate the classes.")
    formula: Literal["standard", "paper"] = Field(
        "standard", description="Feature formula: the standard model's, or the SEA-ER paper's."
    )

    @model_validator(mode="after")
    def _both_classes_in_each_stage(self) -> Self:
        if self.delta >= self.nodes // 2:
            raise ValueError(
                f"delta = {self.delta} leaves a stage of {self.nodes} nodes with one class. "
                f"Keep it below {self.nodes // 2}"
            )
        return self


class ShapeOptions(GeneratorOptions):
    """The options of the `synthetic-*` graphs, which have the sizes of the large data sets."""

    graph_scale: float = Field(
        1.0, gt=0, le=1, description="Share of the nodes and of the edges to generate."
    )
    homophily: Probability = Field(0.7, description="Share of edges that stay within a class.")


GENERATOR_OPTIONS: dict[str, type[Options]] = {
    "csbm": CsbmOptions,
    **{f"synthetic-{name}": ShapeOptions for name in ("corafull", "arxiv", "reddit", "products")},
}
DATA_KEYS = {key for model in GENERATOR_OPTIONS.values() for key in model.model_fields}


def is_file_name(dataset: str) -> bool:
    """Return whether a `--dataset` value is the path of a file rather than a name."""
    return "/" in dataset or dataset.lower().endswith(".npz") or dataset.endswith(".py")


def split_version(dataset: str) -> tuple[str, int | None]:
    """Return a `--dataset` value without its version, and that version: 2 for `shop@2`."""
    found = re.fullmatch(r"([^@/]+)@([0-9]{1,9})", dataset)
    return (found[1], int(found[2])) if found else (dataset, None)


def data_options(dataset: str) -> type[Options]:
    """Return the options class of the data set `dataset`. Only generators have any fields."""
    return GENERATOR_OPTIONS.get(dataset, Options)
