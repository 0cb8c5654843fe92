"""The base class of the ways to cut a graph into tasks."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from engine.data.graph import Dataset, Times
from engine.scenario.plan import Mask, Plan
from engine.scenario.protocol import Protocol


class Cut(ABC):
    """A way to cut a graph into tasks. A subclass needs only `plan`."""

    contract_options: ClassVar[Mapping[str, Any]] = {}
    """The options that make three tasks of the graph in `engine.contract.graphs`."""

    @abstractmethod
    def plan(self, dataset: Dataset, protocol: Protocol, seed: int) -> Plan:
        """Assign each node of `dataset` to a task and a role."""

    def axes(self, protocol: Protocol, plan: Plan) -> dict[str, Any]:
        """Return the tasks' entries in the fingerprint. Equal tasks must give equal entries."""
        return {}

    def times(self, dataset: Dataset) -> Times | None:
        """Return what orders a task's nodes in an online run, or None for a random order."""
        return None

    def one_task(self, classes: int) -> dict[str, Any]:
        """Return the options that put all new nodes, which have `classes` classes, in one task."""
        return {}

    def plan_new_nodes(
        self, dataset: Dataset, is_old: Mask, protocol: Protocol, seed: int
    ) -> tuple[Dataset, Plan]:
        """Plan the tasks that continue a model, and return them with the data set that they index.

        Only the new nodes of `dataset` have labels. `is_old` marks those that the model has seen.
        """
        return dataset, self.plan(dataset, protocol, seed)
