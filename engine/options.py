"""Option models. Flags, config files and `ngil methods` all come from them."""

import inspect
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from engine.errors import UsageError

BACKBONES = ("gcn", "sage", "gat", "gin", "sgc", "mlp")

Epochs = Annotated[int, Field(ge=1, le=1_000_000, description="Epochs a task.")]
LearningRate = Annotated[float, Field(gt=0, description="The optimiser's step size.")]
WeightDecay = Annotated[float, Field(ge=0, description="L2 penalty on the weights.")]
Balanced = Annotated[bool, Field(description="Give each class the same weight in the loss.")]
Hidden = Annotated[int, Field(ge=1, le=16_384, description="Width of the hidden layers.")]


def _check_batch_size(size: Any) -> Any:
    if size not in ("auto", "full") and not (type(size) is int and size > 0):
        raise ValueError("it must be auto, full or a whole number from 1")
    return size


BatchSize = Annotated[
    Literal["auto", "full"] | int,
    BeforeValidator(_check_batch_size),
    Field(description="Nodes a step: a number, full, or auto, which is full where that is small."),
]


class Options(BaseModel):
    """Frozen, strictly typed, and closed to unknown keys."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", strict=True, allow_inf_nan=False, defer_build=True
    )

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> Self:
        """Build the model from those of `values` that are its own."""
        try:
            return cls(**{key: values[key] for key in cls.model_fields if key in values})
        except ValidationError as error:
            raise UsageError(cls._explain(error, values)) from None

    @classmethod
    def _explain(cls, error: ValidationError, values: Mapping[str, Any]) -> str:
        problem = error.errors()[0]
        reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it must")
        if not problem["loc"]:
            return f"{reason}."
        key = str(problem["loc"][0])
        if problem["type"] == "list_type":
            reason = f"it must be a list in brackets, as in {key}=[a,b]"
        meaning = cls.model_fields[key].description or ""
        return f"Cannot use {key} = {values.get(key)!r}: {reason}. {meaning}".strip()

    @classmethod
    def leaves_open(cls, key: str) -> bool:
        """Whether a preset may set `key`: not if the method declares a default of its own."""
        owner = next((base for base in cls.__mro__ if key in inspect.get_annotations(base)), None)
        return owner in (TrainingOptions, BackboneOptions)


class TrainingOptions(Options):
    """The options of the gradient loop."""

    epochs: Epochs = 100
    lr: LearningRate = 0.005
    weight_decay: WeightDecay = 5e-4
    optimiser: Literal["adam", "sgd"] = Field("adam", description="Restarted at each task.")
    balanced: Balanced = False
    patience: int = Field(
        0,
        ge=0,
        description="Stop after this many epochs without a better validation loss; 0 never stops.",
    )


class BackboneOptions(TrainingOptions):
    """The options of a method that trains one of the shared networks."""

    backbone: str = Field(
        "gcn",
        description="The kind of graph layer, or the import path of a PyG model or layer.",
        examples=list(BACKBONES),
    )
    backbone_args: list[str] = Field(
        [], description="For a PyG backbone's constructor, as in [K=3,aggr=max]."
    )
    attention_heads: int = Field(4, ge=1, description="Of gat, in its hidden layers.")
    hidden: Hidden = 128
    layers: int = Field(2, ge=1, le=16, description="Number of graph layers.")
    readout: Literal["graph", "relu", "sigmoid"] = Field(
        "graph",
        description="What emits the logits: the last graph layer, or a linear layer after relu "
        "or sigmoid.",
    )
    dropout: float = Field(0.0, ge=0, lt=1, description="Share of hidden units dropped.")
    batch_size: BatchSize = "auto"
    fanout: int = Field(
        10, ge=0, description="Neighbours sampled a node and hop, in mini-batches; 0 takes all."
    )

    @field_validator("backbone", check_fields=False)
    @classmethod
    def _name_or_path(cls, backbone: str) -> str:
        if backbone not in BACKBONES and not re.fullmatch(r"\w+(\.\w+)*[.:]\w+", backbone):
            raise ValueError(
                f"choose from {', '.join(BACKBONES)}, or give a path as in "
                "torch_geometric.nn.GATv2Conv"
            )
        return backbone

    @model_validator(mode="after")
    def _fit_the_backbone(self) -> Self:
        if self.backbone == "gat" and self.hidden % self.attention_heads:
            raise ValueError(
                f"gat cannot split hidden = {self.hidden} among attention_heads = "
                f"{self.attention_heads}. Make the first a multiple of the second"
            )
        if self.backbone_args and self.backbone in BACKBONES:
            raise ValueError(f"{self.backbone} takes no backbone_args. Remove them")
        return self

    @property
    def hops(self) -> int:
        """How far from a node its output looks."""
        return 0 if self.backbone == "mlp" else self.layers


def describe_options(model: type[Options]) -> dict[str, dict[str, Any]]:
    """For each option its default, its help and, where they can be listed, its choices."""
    described = {}
    for key, field in model.model_fields.items():
        listed = get_args(field.annotation) if get_origin(field.annotation) is Literal else None
        choices = (True, False) if field.annotation is bool else listed or field.examples
        described[key] = {
            "default": None
            if field.is_required()
            else field.get_default(call_default_factory=True),
            "help": field.description or "",
            "choices": choices and list(choices),
        }
    return described
