"""The options of methods whose network propagates the features first, and then applies an MLP."""

from typing import ClassVar

from engine.methods.bare import Bare


class DecoupledOptions(Bare.Options):
    """Fixes the backbone to `layers` hops of SGC, followed by an MLP with one hidden layer.

    These are constants and not options, so a grid's --backbone does not apply.
    """

    backbone: ClassVar[str] = "sgc"  # type: ignore[misc]
    readout: ClassVar[str] = "relu"  # type: ignore[misc]
    backbone_args: ClassVar[list[str]] = []  # type: ignore[misc]
    pass_layers: ClassVar[bool] = True  # type: ignore[misc]
    attention_heads: ClassVar[int] = 1  # type: ignore[misc]
