"""The base classes for methods that are written for PyG, with any torch module as their net."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from engine.data.graph import Graph, Ids
from engine.data.pyg import to_data
from engine.errors import UsageError
from engine.methods.base import Method, check_logits
from engine.methods.context import Context
from engine.methods.gradient import GradientMethod, node_losses
from engine.nn.growth import grows
from engine.nn.imported import PygBackbone, ignored_by_class, problem_with
from engine.nn.network import Network
from engine.options import BACKBONES, NetworkOptions
from engine.scenario.extent import Extent
from engine.scenario.protocol import Protocol
from engine.scenario.task import Labelled, Task

if TYPE_CHECKING:
    from torch_geometric.data import Data

_FLOAT_BYTES, _EDGE_BYTES = 4, 16


class OnData(Method):
    """What `PygMethod` and `PygLoop` share: a module `net` that reads a `Data`.

    To use `--backbone`, let `Options` also inherit from `NetworkOptions`, and call `backbone`.
    """

    model: "_Holder"

    @abstractmethod
    def build_net(self, classes: int) -> nn.Module:
        """Return any module, which becomes `self.net`. `classes` is their number in the whole run.

        It may have an output for each of those, or only for the classes seen. If it defines
        `grow(classes)`, that is called before each task with the number seen.
        """

    @property
    def net(self) -> Any:
        """The module from `build_net`, on `device`."""
        return self.model.net

    def forward(self, data: "Data") -> Tensor:
        """Return the logits of all nodes of `data`, which has `x` and `edge_index`."""
        return self.net(data.x, data.edge_index)

    def represent(self, data: "Data") -> Tensor:
        """Return a vector for each node of `data`. Only `ngil predict --embeddings` needs it."""
        raise UsageError(
            f"{type(self).__name__} gives no embeddings. It needs to define `represent(data)`."
        )

    def data(self, source: Graph | Labelled) -> "Data":
        """Return a graph as a `Data` on `device`. That of `task.train` has `y` and `mask` too."""
        if isinstance(source, Graph):
            return to_data(source).to(self.device)
        return source.as_data().to(self.device)

    def backbone(self, outputs: int, inputs: int | None = None) -> nn.Module:
        """Return a new network of the kind that `--backbone` names, as `net(x, edge_index)`."""
        if not isinstance(self.options, NetworkOptions):
            raise UsageError(
                f"To call backbone, {type(self).__name__}.Options must also inherit from "
                "engine.options.NetworkOptions."
            )
        return PygBackbone(inputs or self.features, outputs, self.options).to(self.device)

    def cross_entropy(self, logits: Tensor, data: "Data", task: Task) -> Tensor:
        """Return the mean loss on `data.mask`, given the logits of all nodes.

        Only the classes seen compete, or in the task setting those of a node's own task.
        """
        return self._node_losses(logits, data, task).mean()

    def _node_losses(self, logits: Tensor, data: "Data", task: Task) -> Tensor:
        logits = self.model.of_classes_seen(logits, data)
        return node_losses(logits[data.mask], data.y[data.mask], task)

    @classmethod
    def refusal(cls, options: Any, protocol: Protocol) -> str | None:
        problem = problem_with(options) if _is_imported(options) else None
        return problem or super().refusal(options, protocol)

    @classmethod
    def option_warnings(cls, options: Any, protocol: Protocol) -> list[str]:
        own = list(ignored_by_class(options)) if _is_imported(options) else []
        return own + super().option_warnings(options, protocol)

    @classmethod
    def working_bytes(cls, options: Any, extent: Extent) -> int:
        whole = extent.whole
        return whole.nodes * extent.features * _FLOAT_BYTES + whole.entries * _EDGE_BYTES

    def build_model(self) -> "_Holder":
        return _Holder(self)

    # Checkpoints hold this name.
    @grows
    def _start(self, classes: int) -> None:
        self.model.net, self.model.total = self.build_net(classes).to(self.device), classes

    @torch.no_grad()
    def predict(self, graph: Graph, nodes: Ids) -> Tensor:
        return self.model.eval().infer(graph, nodes)

    def last_hidden_layer(self, graph: Graph, nodes: Ids) -> Tensor:
        self.model.eval()
        return self.represent(self.data(graph))[nodes]


class PygMethod(OnData, GradientMethod):
    """The base class of PyG methods that use ngil's training loop, with its hooks and options.

    A subclass defines `build_net`, and usually `losses(data, task)`.
    """

    class Options(GradientMethod.Options):
        """The options of the training loop."""

    model: "_Holder"

    def learn(self, task: Task, context: Context) -> None:
        if not self.model.total:
            self._start(task.total_classes)
        super().learn(task, context)

    def batches(self, task: Task, context: Context) -> Iterable["Data"]:
        return [self.data(task.train)]

    def losses(self, data: "Data", task: Task) -> dict[str, Tensor]:
        return {"task": self.cross_entropy(self.forward(data), data, task)}

    def cross_entropy(self, logits: Tensor, data: "Data", task: Task) -> Tensor:
        return self.mean_loss(self._node_losses(logits, data, task), data.y[data.mask])


class PygLoop(OnData):
    """The base class of PyG methods that have their own training loop and options."""

    @abstractmethod
    def fit(self, data: "Data", task: Task, context: Context) -> None:
        """Train `self.net` on `data`, whose `y` is -1 outside its `mask`."""

    def learn(self, task: Task, context: Context) -> None:
        if not self.model.total:
            self._start(task.total_classes)
        self.model.grow(task.seen)
        self.model.train()
        self.fit(self.data(task.train), task, context)


def _is_imported(options: Any) -> bool:
    return isinstance(options, NetworkOptions) and options.backbone not in BACKBONES


class _Holder(Network):
    """A method's `net`, with the interface that the training loop needs."""

    def __init__(self, method: OnData) -> None:
        super().__init__()
        self.method, self.net = method, nn.Module()
        self.seen = self.total = 0

    @property
    def device(self) -> torch.device:
        return self.method.device

    @property
    def output_layer(self) -> nn.Module:
        """The net's own or, if it names none, the weights whose shape depends on the classes."""
        if isinstance(own := getattr(self.net, "output_layer", None), nn.Module):
            return own
        with torch.random.fork_rng(devices=[]):
            built, wider = (_shapes(self.method.build_net(self.total + n)) for n in (0, 1))
        named = self.net.named_parameters()
        return nn.ParameterList(p for name, p in named if built.get(name) != wider.get(name))

    def grow(self, classes: int) -> None:
        self.seen = classes
        if callable(grow := getattr(self.net, "grow", None)):
            grow(classes)
        self.to(self.device)

    def inputs(self, graph: Graph, nodes: Ids) -> tuple["Data", Ids]:
        return self.method.data(graph), nodes

    def forward(self, inputs: tuple["Data", Ids]) -> Tensor:
        data, nodes = inputs
        return self.of_classes_seen(self.method.forward(data), data)[nodes]

    def of_classes_seen(self, logits: Tensor, data: "Data") -> Tensor:
        """Return `logits` without the classes that are yet to come. Refuse a wrong shape."""
        check_logits(logits, type(self.method).__name__, len(data.x), [self.seen, self.total])
        if logits.shape[1] < self.seen:
            raise UsageError(
                f"The net was built for {self.total} classes, and now there are {self.seen}. To "
                "continue with new classes, it needs `grow(classes)`."
            )
        return logits[:, : self.seen]


def _shapes(module: nn.Module) -> dict[str, torch.Size]:
    named = module.named_parameters()
    return {name: p.shape for name, p in named if not nn.parameter.is_lazy(p)}
