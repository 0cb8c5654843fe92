"""Experience replay on an MLP: the baseline that ignores the graph."""

from typing import ClassVar

from engine.methods.er_random import RandomReplay


class MlpReplay(RandomReplay):
    """Replays a uniform sample of nodes on an MLP, which ignores the edges."""

    class Options(RandomReplay.Options):
        # These are constants and not options, so a grid's --backbone does not apply here.
        backbone: ClassVar[str] = "mlp"  # type: ignore[misc]
        backbone_args: ClassVar[list[str]] = []  # type: ignore[misc]
        pass_layers: ClassVar[bool] = True  # type: ignore[misc]
        attention_heads: ClassVar[int] = 1  # type: ignore[misc]

    paper = RandomReplay.paper
    stores = "node ids and labels, and the nodes' features if old nodes leave the graph"
    readings = ("It is `er-random` with the backbone fixed to `mlp`.",)
