"""The options that the gradient-based methods share."""

import inspect
import re
from pkgutil import resolve_name
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from engine.options.base import Options
from engine.options.needs import Needs

BACKBONES = ("gcn", "sage", "gat", "gin", "sgc", "mlp", "gcn-sum")


Epochs = Annotated[int, Field(ge=1, le=1_000_000, description="Epochs per task.")]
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
    Field(description="Nodes per step: a number, full, or auto, which is full on a small graph."),
]


def _is_sized_layer(path: str) -> bool:
    """Return whether `path` names one graph layer that takes a model's sizes, as GENConv does."""
    try:
        accepted = inspect.signature(kind := resolve_name(path)).parameters
    except Exception:
        return False  # Building the model reports why the class cannot be used.
    if not hasattr(kind, "propagate"):
        return False
    # A class that requires num_layers cannot be stacked without it.
    depth = accepted.get("num_layers")
    return depth.default is not depth.empty if depth else "hidden_channels" in accepted


_ADAM = Needs("optimiser=adam", lambda o, _: o.optimiser == "adam")
_IMPORTED = Needs("an imported backbone", lambda o, _: o.pass_layers or o.backbone not in BACKBONES)
_HIDDEN_LAYER = Needs("a hidden layer", lambda o, _: o.has_hidden_layer)
_WIDTH = Needs("a hidden layer", lambda o, _: o.has_hidden_layer or o.backbone == "gin")
_GAT = Needs("a hidden layer of gat", lambda o, _: o.has_hidden_layer and o.backbone == "gat")
_SAMPLING = Needs(
    "mini-batches and a built-in backbone that uses edges",
    lambda o, _: isinstance(o.batch_size, int) and o.backbone in BACKBONES and o.hops,
)


class TrainingOptions(Options):
    """The options of the gradient loop."""

    epochs: Epochs = 100
    lr: LearningRate = 0.005
    weight_decay: WeightDecay = 5e-4
    optimiser: Literal["adam", "sgd"] = Field("adam", description="Adam, or SGD without momentum.")
    keep_optimiser: Annotated[bool, _ADAM] = Field(
        False, description="Carry Adam's moments from one task to the next, and do not restart it."
    )
    balanced: Balanced = False
    patience: int = Field(
        0,
        ge=0,
        description="Stop after this many epochs without a better validation loss; 0 never stops.",
    )


class NetworkOptions(Options):
    """The options that choose one of the shared networks, and its size."""

    backbone: str = Field(
        "gcn",
        description="The kind of graph layer, or the import path of a PyG model or layer.",
        examples=list(BACKBONES),
    )
    backbone_args: list[str] = Field(
        [], description="Constructor arguments of a PyG backbone, as in [K=3,aggr=max]."
    )
    pass_layers: Annotated[bool | Literal["auto"], _IMPORTED] = Field(
        "auto",
        validate_default=True,
        description="Build an imported class with num_layers or hidden_channels once, and pass it "
        "layers; false stacks it. auto stacks a message-passing layer.",
    )
    attention_heads: Annotated[int, _GAT] = Field(
        4, ge=1, description="Heads in each hidden layer of gat."
    )
    hidden: Annotated[Hidden, _WIDTH] = 128
    layers: int = Field(2, ge=1, le=16, description="Number of graph layers.")
    readout: Literal["graph", "relu", "sigmoid"] = Field(
        "graph",
        description="What emits the logits: the last graph layer, or a linear layer after relu "
        "or sigmoid.",
    )
    dropout: Annotated[float, _HIDDEN_LAYER] = Field(
        0.0, ge=0, lt=1, description="Share of hidden units dropped."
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

    @field_validator("pass_layers", check_fields=False)
    @classmethod
    def _decide_auto(cls, value: bool | str, info: ValidationInfo) -> bool | str:
        # `auto` is true wherever it has no effect, so that it does not split a group of runs.
        backbone = info.data.get("backbone", "gcn")
        return (
            (backbone in BACKBONES or not _is_sized_layer(backbone)) if value == "auto" else value
        )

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
    def has_hidden_layer(self) -> bool:
        """Whether the network has a layer before the one that emits the logits."""
        is_one_layer = self.backbone == "sgc" or (self.layers == 1 and self.backbone in BACKBONES)
        return self.readout != "graph" or not is_one_layer

    @property
    def hops(self) -> int:
        """The number of hops from a node that can affect its output."""
        return 0 if self.backbone == "mlp" else self.layers


class BackboneOptions(NetworkOptions, TrainingOptions):
    """The options of a method that trains one of the shared networks."""

    batch_size: BatchSize = "auto"
    fanout: Annotated[int, _SAMPLING] = Field(
        10, ge=0, description="Neighbours sampled per node and hop in mini-batches; 0 takes all."
    )


def preset_may_set(model: type[Options], key: str) -> bool:
    """Return whether a preset may set `key`: it may unless the method has its own default."""
    return owner_of(model, key) in (TrainingOptions, NetworkOptions, BackboneOptions)


def owner_of(model: type[Options], key: str) -> type | None:
    """Return the class among `model` and its bases that gives the option `key` its default."""
    return next((base for base in model.__mro__ if key in inspect.get_annotations(base)), None)
