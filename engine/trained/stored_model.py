"""Label nodes with a stored model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch

from engine.config.run import RunConfig
from engine.data import structural
from engine.data.graph import UNLABELLED, Dataset, Floats, Graph, Ids
from engine.data.info import feature_names_of
from engine.errors import DataError, UsageError, abbreviated, unknown
from engine.evaluation.calibration import Calibration
from engine.evaluation.scoring import (
    NO_TASK,
    Remembering,
    calibrate,
    calibrate_by_degree,
    mask_heads,
)
from engine.evaluation.views import HELD_OUT, view_graphs
from engine.methods.catalog import BUILT_IN, load_method
from engine.nn.dense import CPU
from engine.nn.threads import thread_limit
from engine.scenario.plan import DROPPED, Role
from engine.scenario.protocol import Protocol
from engine.scenario.stream import Stream
from engine.seeding import derive_seed
from engine.trained import explanation
from engine.trained.matching import Way
from engine.trained.merge_graphs import MatchedGraph, MergedGraph, merge_graphs
from engine.trained.predictions import SPLITS, Predictions, Shown
from engine.training import checkpoint
from engine.training.devices import seeded
from engine.training.metadata import ModelMetadata
from engine.training.node_index import UNKNOWN


def load(config: RunConfig, tasks: int, content: bytes) -> "StoredModel":
    """Return the model in the checkpoint `content` of any run's first `tasks` tasks."""
    at_once = load_method(config.run.method).at_once
    return (resolve_name(at_once.stored_model) if at_once else StoredModel)(config, tasks, content)


class StoredModel:
    """A model loaded from the checkpoint of a run's first `tasks` tasks. It predicts on the CPU."""

    def __init__(self, config: RunConfig, tasks: int, content: bytes) -> None:
        self.config, self.tasks = config, tasks
        self.metadata = ModelMetadata.in_checkpoint(content)
        self.heads = self.metadata.heads(tasks)
        self.classes = self.metadata.classes[: len(self.heads)]
        width = self.metadata.columns.count or structural.WIDTH
        with seeded(derive_seed(config.run.seed, "model")):
            self.method = load_method(config.run.method)(config.options, width, CPU)
            checkpoint.restore(self.method, content)

    def predict(
        self,
        dataset: Dataset,
        name: str,
        *,
        ids: Sequence[str] | None = None,
        split: str | None = None,
        view: str | None = None,
        task: int | None = None,
        way: Way = "auto",
    ) -> Predictions:
        """Label the nodes of `dataset` that `ids` or `split` choose, or all of them.

        The model sees the whole graph, except that test and validation nodes are shown in `view`,
        as the run scored them. `task` counts from 1, and limits the choice to that task's classes.
        `name` is what messages call the data set, and `way` says how to recognise its nodes.
        """
        held_out = {role.name.lower(): role for role in HELD_OUT}
        if split is not None and split not in SPLITS:
            raise UsageError(unknown("split", split, SPLITS))
        if ids is not None and split:
            raise UsageError("Choose the nodes by id or by split, not both.")
        if view and split not in held_out:
            raise UsageError("A view is made of held-out nodes. Add --split test or validation.")
        if split in ("train", "new", *held_out) and not len(self.metadata.node_index):
            raise UsageError(
                f"The model came in a bundle without the records of its nodes, so --split {split} "
                "cannot tell which they are. Import one that was exported with --node-data."
            )
        if task is not None and not 1 <= task <= self.tasks:
            raise UsageError(f"There is no task {task}. The model has learned 1 to {self.tasks}.")

        notes: list[str] = []
        source = MatchedGraph.find(self.metadata, dataset, name, notes, way)
        if not self.metadata.columns.count and (source.indices == UNKNOWN).all():
            raise DataError(
                f"The model learned from edges alone, and {name} has none of its nodes, so it "
                "cannot be classified. Give a graph that holds old nodes, under their ids."
            )
        is_met = (source.indices != UNKNOWN).any() or dataset.earlier
        if split in held_out and is_met:
            view = Protocol.pick({"sizes": [1], "view": view or self.config.protocol.view}).view
            found = self._as_scored(source, held_out[split], view, notes)
        else:
            nodes = self._by_split(source, split) if ids is None else _by_id(dataset, name, ids)
            found = self._in_whole_graph(source, nodes, notes)
            scored_in = self.config.protocol.view
            has_test = (found.roles[found.tasks != NO_TASK] == Role.TEST).any()
            if self.config.protocol.edge_noise and has_test:
                notes.append("The edges are shown without noise. --split test repeats the run's.")
            elif scored_in != "full" and has_test:
                notes.append(
                    f"Nodes are shown in the whole graph. The run was scored in the {scored_in} "
                    "view, which --split test repeats."
                )
        if not found.ids:
            notes.append(f"{name} has no such nodes.")
        self._mask(found, task)
        has_heads = self.config.protocol.has_heads and self.tasks > 1
        return replace(found, needs_tasks=has_heads and task is None)

    def embeddings(self, found: Predictions) -> Floats:
        """Return the last hidden layer of the nodes that `predict` labelled, [nodes, width]."""
        if not found.ids:
            return np.zeros((0, 0), np.float32)
        with self._inferring():
            return self.method.last_hidden_layer(*found.shown[:2]).float().numpy()

    def explanations(self, found: Predictions) -> dict[str, list[list[str]]]:
        """Return the columns that name the features and neighbours that support each answer."""
        _, nodes, origin = found.shown
        if len(nodes) > explanation.MOST_NODES:
            raise UsageError(
                f"--explain takes at most {explanation.MOST_NODES:,} nodes, and these are "
                f"{len(nodes):,}. Choose some with --nodes, --split or --least-sure."
            )
        features, neighbours = [], []
        for node, support in zip(nodes.tolist(), self._supports(found), strict=True):
            features.append(feature_names_of(*origin(node), support.features))
            places = map(origin, support.neighbours)
            neighbours.append([dataset.ids_of(np.array([row]))[0] for dataset, row in places])
        return {"top_features": features, "top_neighbours": neighbours}

    def _supports(self, found: Predictions) -> list[explanation.Support]:
        if not self.metadata.columns.count:
            raise UsageError("The model learned from edges alone, so it has no features to name.")
        (graph, nodes, _), logits = found.shown, found.logits
        return list(explanation.explain(self._logits, graph, nodes, logits))

    def calibrate(self, dataset: Dataset) -> Calibration | None:
        """Fit what the checkpoint's calibration lacks, given the run's own graph."""
        if not len(self.metadata.node_index):
            return None
        stream = self._stream(MatchedGraph.find(self.metadata, dataset, "", []))[1]
        return calibrate_by_degree(stream, self._logits, self.tasks - 1)

    def _stream(self, source: MatchedGraph) -> tuple[MergedGraph, Stream]:
        """Return the run's tasks as it scored them, in `source` and its ancestors' graphs."""
        merged = merge_graphs(self.metadata, source, source.dataset.earlier)
        lineage = self.config.lineage
        # A model that is its parent's was scored before any test node was missing.
        inherited = lineage.parent_tasks if lineage and self.tasks > lineage.parent_tasks else 0
        plan = merged.plan_as_scored(self.metadata, inherited, [])
        return merged, Stream(merged.dataset, self.config.protocol, plan, self.config.run.seed)

    @property
    def reach(self) -> int | None:
        """How many hops around a node decide its answer, or None if the whole graph may."""
        # A plugin may look further than the method that it extends.
        is_known = self.config.run.method in BUILT_IN or "reach" in vars(type(self.method))
        return self.method.reach() if is_known and self.metadata.columns.count else None

    @contextmanager
    def _inferring(self) -> Iterator[None]:
        threads = min(self.config.run.threads or 1, torch.get_num_threads())
        with thread_limit(threads), torch.no_grad():
            yield

    def _logits(self, graph: Graph, nodes: Ids) -> Floats:
        if not len(nodes):
            return np.zeros((0, len(self.classes)), np.float32)
        with self._inferring():
            logits = self.method.predict(graph, nodes)[:, : len(self.classes)].numpy().copy()
        if not (logits < np.inf).all():
            raise DataError("The model's outputs are not finite. Scale the features as before.")
        return logits

    def _places(self, indices: Ids) -> tuple[Ids, Ids]:
        """Return the task and the role of each node. A node of no task so far has `NO_TASK`."""
        role_of = self.metadata.role_of
        if self.metadata.tasks[0].get("relearnt"):
            # A node whose label was cleared keeps its role only in case it gets one again.
            role_of = np.where(self.metadata.label_of == UNLABELLED, Role.UNSCORED, role_of)
        # The appended item is that of a node whose index is `UNKNOWN`.
        tasks = np.append(self.metadata.task_of, DROPPED)[indices]
        roles = np.append(role_of, Role.UNSCORED)[indices].astype(np.int64)
        return np.where((tasks != DROPPED) & (tasks < self.tasks), tasks, NO_TASK), roles

    def _by_split(self, source: MatchedGraph, split: str | None) -> Ids:
        dataset, indices = source
        tasks, roles = self._places(indices)
        chosen: dict[str | None, Any] = {
            None: np.ones(len(indices), bool),
            "train": (tasks != NO_TASK) & (roles == Role.TRAIN),
            **{role.name.lower(): np.zeros(len(indices), bool) for role in HELD_OUT},
            "unlabelled": dataset.labels == UNLABELLED,
            "new": tasks == NO_TASK,
        }
        return np.flatnonzero(chosen[split])

    def _answers(self, source: MatchedGraph, nodes: Ids) -> tuple[Graph, Floats]:
        """Return the whole graph as the model is shown it, and the logits of `nodes` in it."""
        if not (graph := source.dataset.graph).feature_count:
            coded = self.metadata.node_index.extended(source.indices)
            codes = structural.node_codes(coded.max() + 1)[coded]
            graph = structural.with_structural_features(Graph(graph.adjacency, codes))
        return graph, self._logits(graph, nodes)

    def _in_whole_graph(self, source: MatchedGraph, nodes: Ids, notes: list[str]) -> Predictions:
        dataset, (graph, logits) = source.dataset, self._answers(source, nodes)
        names, (tasks, roles) = [*dataset.class_names, None], self._places(source.indices[nodes])
        return Predictions(
            self.classes,
            dataset.ids_of(nodes),
            logits,
            logits.copy(),
            [names[label] for label in dataset.labels[nodes]],
            np.where(roles == Role.UNSCORED, NO_TASK, tasks),
            roles,
            Shown(graph, nodes, lambda node: (dataset, node)),
            self.metadata.calibration,
            notes,
        )

    def _as_scored(
        self, source: MatchedGraph, role: Role, view: str, notes: list[str]
    ) -> Predictions:
        merged, stream = self._stream(source)
        views = view_graphs(stream, view, self.tasks - 1)
        # A view has one graph for all held-out nodes, or one for each role.
        graph, nodes, stream_nodes = views[HELD_OUT.index(role) % len(views)]
        wanted, predict = stream.role_of[stream_nodes] == role, Remembering(self._logits)
        # Predict all nodes of the view at once, as the run did, so that sums round alike.
        logits = predict(graph, nodes)[wanted]
        index_of = stream.dataset_nodes[: graph.size].copy()
        index_of[nodes] = stream.dataset_nodes[stream_nodes]
        indices = index_of[nodes[wanted]]
        notes.append(f"The {role.name.lower()} nodes are shown in the {view} view.")
        stored = self.metadata.calibration if view == "full" else None
        return Predictions(
            self.classes,
            merged.node_ids(indices),
            logits,
            logits.copy(),
            [self.classes[label] for label in merged.dataset.labels[indices]],
            self.metadata.task_of[indices],
            np.full(len(indices), role),
            Shown(graph, nodes[wanted], lambda node: merged.origin(index_of[node])),
            stored or calibrate(stream, predict, self.tasks - 1, views),
            notes,
        )

    def _mask(self, found: Predictions, task: int | None) -> None:
        if task is not None:
            others = np.setdiff1d(
                np.arange(len(self.classes)), self.metadata.task_classes[task - 1]
            )
            found.logits[:, others] = -np.inf
        elif self.config.protocol.has_heads:
            found.logits[:] = mask_heads(
                torch.from_numpy(found.logits), self.heads, found.tasks
            ).numpy()


def _by_id(dataset: Dataset, name: str, ids: Sequence[str]) -> Ids:
    own = dataset.ids_of(np.arange(dataset.graph.size))
    node_of = {id_: node for node, id_ in enumerate(own)}
    if missing := [id_ for id_ in ids if id_ not in node_of]:
        raise UsageError(
            f"{name} has no node {abbreviated(map(repr, missing), 1)}. Its ids begin "
            f"{', '.join(map(repr, own[:3]))}."
        )
    return np.array([node_of[id_] for id_ in dict.fromkeys(ids)], np.int64)
