"""The run of `ngil fit`: all labels in one task, scored by cross-validation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy.stats import betabinom

from engine.config.run import RunConfig
from engine.data.columns import Columns
from engine.data.copies import copy_groups
from engine.data.graph import UNLABELLED, Dataset, Floats, Graph, Ids
from engine.errors import UsageError
from engine.evaluation.calibration import Calibration, spread
from engine.evaluation.metrics import Estimate
from engine.evaluation.scoring import Outputs, rows_at_the_end
from engine.events import Emit, Event, TaskFinished
from engine.methods.context import Context
from engine.methods.fit import Fit
from engine.methods.fit.columns import table_of, with_phrases
from engine.methods.fit.neighbours import LabelledGraph
from engine.methods.fit.stacking import Ranked
from engine.scenario.plan import Mask
from engine.scenario.stream import Stream
from engine.scenario.task import Labelled, Task
from engine.seeding import derive_seed, mixed, random_stream
from engine.trained.merge_graphs import MatchedGraph
from engine.trained.stored_model import StoredModel
from engine.training.devices import CPU
from engine.training.memory_estimate import check_memory
from engine.training.metadata import ModelMetadata
from engine.training.node_index import UNKNOWN, NodeHashes, NodeIndex
from engine.training.runner import MethodLearner, Resume, Runner, thread_limit
from engine.training.task_loop import Saved, Setup, each_task

_FOLDS_UP_TO = {20_000: 10, 200_000: 5, np.inf: 3}
"""The number of folds for so many labels."""
_ROWS_FOR_THE_ESTIMATE, _FUTURE_ROWS, _LEVEL = 20_000, 100_000, 0.95


class FitRunner(Runner):
    """Runs `Fit`. A run that continues another starts afresh, and is only compared with it."""

    def setup(self, resume: Resume | None) -> Setup:
        """Return the graph as it was imported, with its one task."""
        metadata = ModelMetadata.of(self.dataset, self.config.protocol, self.plan)
        return Setup(self.dataset, self.plan, metadata)

    def run(
        self,
        emit: Emit,
        cancelled: Callable[[], bool] = lambda: False,
        resume: Resume | None = None,
    ) -> Fit:
        """Cross-validate, train on all labels, and emit the result."""
        config, setup, given = self.config, self.setup(resume), self.dataset
        check_memory(Fit, config, given, self.plan, CPU)
        setup.announce(emit, config.flat() | {"threads": self.threads, "device": "cpu"}, True)
        method = Fit(config.options, given.graph.feature_count, CPU)
        if resume and resume[0]:
            return method
        dataset, nodes = with_phrases(given), np.arange(given.graph.size)
        index = NodeIndex.empty().updated(given, dataset, nodes)
        metadata = replace(setup.metadata, columns=Columns.of(dataset), node_index=index)
        learner = _FitLearner(method, config, metadata, given, resume[1] if resume else None)

        def with_estimate(event: Event) -> None:
            if isinstance(event, TaskFinished):
                event.scores["test"]["full"]["estimate"] = learner.estimate
                # Scoring only looked up the out-of-fold predictions.
                event = replace(event, inference_seconds=None)
            emit(event)

        # The stream serves only to score, and would copy the features.
        labels_only = replace(given, graph=Graph.edgeless(np.zeros((len(nodes), 1), np.float32)))
        stream = Stream(labels_only, config.protocol, self.plan, config.run.seed)
        with thread_limit(self.threads):
            for _, context in each_task(stream, learner, config.run.seed, with_estimate, cancelled):
                learner.fit(dataset, context)
        return method


@dataclass
class _FitLearner(MethodLearner):
    method: Fit
    given: Dataset
    parent: bytes | None
    """The checkpoint of the run that this one continues."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.parent_tasks = 0 if self.parent else None
        self._labelled = np.flatnonzero(self.metadata.label_of != UNLABELLED)
        self._keys = fold_keys(self.given, self.config)

    def fit(self, dataset: Dataset, context: Context) -> None:
        known, graph, classes = self.metadata.label_of, dataset.graph, len(self.metadata.classes)
        train = Labelled(graph, self._labelled, known[self._labelled])
        keys = self._keys[train.nodes]
        count = next(count for most, count in _FOLDS_UP_TO.items() if len(keys) <= most)
        if len(np.unique(folds := keys % count)) < 2:
            raise UsageError("The labelled rows are all copies of one row. Label some others.")
        table, names = table_of(dataset)
        self._found = found = self.method.cross_validate(train, classes, table, folds, context)

        unlabelled = np.flatnonzero(known == UNLABELLED)
        some = context.rng("estimate").permutation(unlabelled)[:_ROWS_FOR_THE_ESTIMATE]
        shown = LabelledGraph(graph.adjacency, graph.features, known)
        sure = self.method.predict(shown, some).amax(1).exp() if len(some) else None
        # A guess fares worse than chance in the folds, as the held-out classes are the rarer ones.
        accuracy = max(_expected(found.chosen, train.labels, sure), 1 / classes)
        low, high = _interval(accuracy, len(np.unique(keys)), len(unlabelled) or _FUTURE_ROWS)
        self.estimate = Estimate(
            accuracy=100 * accuracy,
            low=100 * low,
            high=100 * high,
            unlabelled=len(unlabelled),
            commonest=100 * int(np.bincount(train.labels).max()) / len(train),
            without_edges=100 * _expected(found.without_edges, train.labels),
            hops=self.method.reach(),
            weights=dict(zip(names, found.weights, strict=False)),
        )

    def logits(self, classes: int, graph: Graph, nodes: Ids) -> Floats:
        return self._found.chosen.logits(classes, np.searchsorted(self._labelled, nodes)).numpy()

    def parent_rows(self, stream: Stream) -> dict[str, Any]:
        """Score the parent's out-of-fold predictions, and its model on the labels that are new."""
        assert self.parent and self.config.lineage
        model, way = StoredModel(self.config, 1, self.parent), self.config.lineage.match_nodes
        source = MatchedGraph.find(model.metadata, self.given, self.config.run.dataset, [], way)
        # The parent would know a row's label by heart after a small change, as of its price.
        logits = model.out_of_fold(source, self._labelled, if_changed=True)
        # The verdict leaves these out, as it does the reviewed labels.
        stream.is_reviewed |= self._known_by_heart(model.metadata, source)[stream.dataset_nodes]
        number = {name: label for label, name in enumerate(self.metadata.classes)}
        outputs = Outputs(np.array([number.get(name, UNLABELLED) for name in model.classes]), None)
        return rows_at_the_end(stream, lambda *_: logits, None, outputs)

    def _known_by_heart(self, parent: ModelMetadata, source: MatchedGraph) -> Mask:
        """Return the new rows that the parent may have learnt under another id."""
        assert self.config.lineage
        was_learnt = parent.label_of != UNLABELLED
        is_learnt = np.append(was_learnt, False)[source.indices]
        # Another import may have given the old rows other ids, and changed their cells too.
        if self.config.lineage.match_nodes != "update" and 2 * is_learnt.sum() < was_learnt.sum():
            return source.indices == UNKNOWN
        # The folds hide a row together with its copy, whose label the parent has.
        return ~is_learnt & np.isin(self._keys, self._keys[is_learnt])

    def save(self, index: int, task: Task | None, calibration: Calibration | None) -> Saved:
        rows = spread(np.arange(len(self._labelled)))
        labels, found = self.metadata.label_of[self._labelled[rows]], self._found
        both = (each.logits(len(self.metadata.classes), rows).numpy() for each in found[:2])
        whole, alone = (Calibration.fit(logits, logits, labels) for logits in both)
        assert whole and alone
        self.metadata = replace(self.metadata, out_of_fold=tuple(found.chosen))
        return super().save(index, None, replace(whole, sparse=(alone,)))


def fold_keys(dataset: Dataset, config: RunConfig) -> Ids:
    """Return a random number for each node, which decides its fold.

    It depends on the node's id, so that next month's folds are this month's. A held-out row must be
    as new to the model as an unlabelled one is. So copies share a number, except for as many as it
    takes to give the held-out rows a labelled copy as often as the unlabelled rows have one.
    """
    ids = NodeHashes.of(dataset).ids.view(np.uint64)
    keys = (mixed(ids + np.uint64(derive_seed(config.run.seed))) >> 1).astype(np.int64)
    _, first, group = np.unique(copy_groups(dataset), return_index=True, return_inverse=True)
    labelled = dataset.labels != UNLABELLED
    has_copy = np.bincount(group, labelled)[group] > labelled
    if not has_copy[labelled].any():
        return keys
    share = 0 if labelled.all() else has_copy[~labelled].mean() / has_copy[labelled].mean()
    is_apart = random_stream(config.run.seed, "copies").random(len(first)) < share
    return np.where(is_apart[group], keys, keys[first[group]])


def _expected(out_of_fold: Ranked, labels: Ids, sure: torch.Tensor | None = None) -> float:
    """Return the accuracy on rows that the model is so `sure` of, or else the out-of-fold one.

    It is the regression estimator of survey sampling, with the confidence as the covariate. So it
    falls if the unlabelled rows are harder, as far as confidence has told the hard rows apart.
    """
    predicted, confidence = (each.numpy() for each in out_of_fold.best())
    right, centred = predicted == labels, confidence - confidence.mean()
    slope = np.clip(centred @ right / (centred @ centred + 1e-9), 0, 1)
    shift = 0 if sure is None else slope * (float(sure.mean()) - confidence.mean())
    return float(np.clip(right.mean() + shift, 0, 1))


def _interval(accuracy: float, labels: int, rows: int) -> tuple[float, float]:
    """Return the beta-binomial interval for the share of `rows`, from an estimate on `labels`."""
    right, wrong = accuracy * labels + 1, (1 - accuracy) * labels + 1
    chances = betabinom.pmf(np.arange(rows + 1), rows, right, wrong).cumsum()
    low, high = np.searchsorted(chances, [(1 - _LEVEL) / 2, (1 + _LEVEL) / 2]) / rows
    return min(float(low), accuracy), max(float(high), accuracy)
