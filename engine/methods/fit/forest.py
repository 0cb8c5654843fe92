"""Extremely randomised trees (Geurts et al. 2006), kept as arrays so that no pickle is needed."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from engine.data.graph import Graph, Ids, dense

_TREES, _ROWS_OF_A_TREE, _ROWS_AT_ONCE = 100, 8192, 8192
_MOST_CANDIDATES = 32


class Forest(NamedTuple):
    """The nodes of all trees in one list. Each field but the first two has an item for each."""

    features: Tensor
    """The graph's features that `splits` count."""
    roots: Tensor
    splits: Tensor
    """The feature that a node tests or, for a leaf, −1 − its class."""
    thresholds: Tensor
    rights: Tensor
    """The right child. The left one is the next node."""

    @classmethod
    def grow(
        cls, graph: Graph, features: Ids, nodes: Ids, labels: Ids, rng: np.random.Generator
    ) -> "Forest":
        """Grow the trees on `nodes`, each on a sample of them if they are many."""
        from sklearn.tree import ExtraTreeClassifier

        rows, parts, roots = dense(graph.features[nodes][:, features]), [], [0]
        candidates = min(max(round(len(features) ** 0.5), len(features) // 3), _MOST_CANDIDATES)
        size = min(len(nodes), _ROWS_OF_A_TREE)
        for seed in rng.integers(2**32, size=_TREES):
            own = rng.choice(len(nodes), size, replace=False)
            grown = ExtraTreeClassifier(
                max_features=candidates, min_samples_split=2 + size // 1000, random_state=seed
            )
            tree = grown.fit(rows[own], labels[own]).tree_
            leaves = -1 - grown.classes_[tree.value[:, 0].argmax(1)]
            splits = np.where(tree.children_right < 0, leaves, tree.feature).astype(np.int32)
            rights = (tree.children_right + roots[-1]).astype(np.int32)
            parts.append((splits, tree.threshold.astype(np.float32), rights))
            roots.append(roots[-1] + tree.node_count)
        arrays = features, np.array(roots[:-1]), *map(np.concatenate, zip(*parts, strict=True))
        return cls(*map(torch.from_numpy, arrays))

    def shares(self, graph: Graph, nodes: Ids, classes: int) -> Tensor:
        """Return the share of the trees that give each class, [nodes, classes]."""
        features, roots, splits, thresholds, rights = (each.numpy() for each in self)
        found = []
        for start in range(0, len(nodes), _ROWS_AT_ONCE):
            rows = dense(graph.features[nodes[start : start + _ROWS_AT_ONCE]][:, features])
            at, row = np.repeat(roots, len(rows)), np.tile(np.arange(len(rows)), len(roots))
            counts = np.zeros(len(rows) * classes)
            while len(at):
                is_leaf = (split := splits[at]) < 0
                np.add.at(counts, row[is_leaf] * classes - 1 - split[is_leaf], 1 / len(roots))
                at, row, split = at[~is_leaf], row[~is_leaf], split[~is_leaf]
                at = np.where(rows[row, split] <= thresholds[at], at + 1, rights[at])
            found.append(torch.from_numpy(counts).view(-1, classes).float())
        return torch.cat(found)
