"""The options of the generated data sets. Importing them needs no numerical library."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from engine.options import Options

Chance = Annotated[float, Field(ge=0, le=1)]


class GeneratorOptions(Options):
    graph_seed: int = Field(
        0, ge=0, lt=2**32, description="Seeds the graph, which stays the same across --seeds."
    )


class CsbmOptions(GeneratorOptions):
    nodes: int = Field(300, ge=4, le=10_000, description="Nodes in each of the two stages.")
    features: int = Field(500, ge=1, le=10_000, description="Features of a node.")
    delta: int = Field(
        0,
        ge=0,
        description="Class 0 has this many nodes above half of stage 1, and below half of stage 2.",
    )
    p_intra: Chance = Field(0.15, description="Chance of an edge within a stage and a class.")
    p_inter: Chance = Field(0.1, description="Chance of an edge within a stage, across classes.")
    p_stage: Chance = Field(0.025, description="Chance of an edge across the stages.")
    mu: float = Field(1.0, ge=0, le=1e6, description="How far the features separate the classes.")
    formula: Literal["standard", "paper"] = Field(
        "standard", description="The features of the standard model, or as SEA-ER prints them."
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
    graph_scale: float = Field(
        1.0, gt=0, le=1, description="Share of the nodes and of the edges to generate."
    )
    homophily: Chance = Field(0.7, description="Share of edges that stay within a class.")


GENERATOR_OPTIONS: dict[str, type[Options]] = {
    "csbm": CsbmOptions,
    **{f"synthetic-{name}": ShapeOptions for name in ("corafull", "arxiv", "reddit", "products")},
}
DATA_KEYS = {key for model in GENERATOR_OPTIONS.values() for key in model.model_fields}


def is_file_name(dataset: str) -> bool:
    return "/" in dataset or dataset.lower().endswith(".npz")


def data_options(dataset: str) -> type[Options]:
    """A generator's options. Any other data set has none."""
    return GENERATOR_OPTIONS.get(dataset, Options)
