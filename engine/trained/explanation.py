"""Find the features and neighbours that a prediction rests on, by leaving out one at a time.

A forward pass for each would be slow. So each variant of a node is added to the graph as a node
that reads from the same neighbours, and from which no node reads. One pass then gives all variants.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import logsumexp

from engine.data.graph import Csr, Floats, Graph, Ids, chunks, stacked
from engine.errors import UsageError
from engine.evaluation.scoring import Predict

MOST_NODES = 10_000
_MOST_FEATURES, _MOST_NEIGHBOURS = 1024, 256
_NAMED_FEATURES, _NAMED_NEIGHBOURS = 5, 3
_ENTRIES_AT_ONCE = 2**22


class Support(NamedTuple):
    """The feature columns and the neighbours whose removal lowers an answer's odds most."""

    features: list[int]
    neighbours: list[int]


class _Variants(NamedTuple):
    """A node as it is, then without each of `columns`, and then without each of `neighbours`."""

    columns: Ids
    neighbours: Ids
    features: Csr
    adjacency: Csr


def explain(
    predict: Predict, graph: Graph, nodes: Ids, logits: Floats, is_out_of_fold: bool = False
) -> Iterator[Support]:
    """Yield the support of each of `nodes`. `logits` has −∞ for classes that do not compete.

    They must be those that `predict` gives, unless another fold's model gave them.
    """
    rows = sp.csr_array(graph.features[nodes])
    sizes = np.diff(rows.indptr), graph.degrees[nodes]
    counts = 1 + np.minimum(sizes[0], _MOST_FEATURES) + np.minimum(sizes[1], _MOST_NEIGHBOURS)
    for part in chunks(counts * (1 + sizes[0] + sizes[1]), _ENTRIES_AT_ONCE):
        each = [_variants(graph, nodes[at], rows[[at]]) for at in range(part.start, part.stop)]
        if not each:
            continue
        found = predict(_with_variants(graph, each), graph.size + np.arange(counts[part].sum()))
        of_each = np.split(found, np.cumsum(counts[part])[:-1])
        for variants, outputs, own in zip(each, of_each, logits[part], strict=True):
            if not is_out_of_fold:
                _require_same(outputs[0], own)
            yield _support(variants, outputs, own)


def _variants(graph: Graph, node: int, row: Csr) -> _Variants:
    edges = graph.adjacency[[node]]
    of_features = np.argsort(-np.abs(row.data), kind="stable")[:_MOST_FEATURES]
    # A neighbour with few edges has the most weight in a normalised sum.
    of_edges = np.argsort(graph.degrees[edges.indices], kind="stable")[:_MOST_NEIGHBOURS]
    count = 1 + len(of_features) + len(of_edges)
    return _Variants(
        row.indices[of_features],
        edges.indices[of_edges],
        _repeated(row, count, 1, of_features),
        _repeated(edges, count, 1 + len(of_features), of_edges),
    )


def _repeated(row: Csr, count: int, first: int, entries: Ids) -> Csr:
    """Return `count` copies of `row`. Those from `first` on each lack one of its `entries`."""
    copies = row[np.zeros(count, int)]
    copies.data[copies.indptr[first : first + len(entries)] + entries] = 0
    copies.eliminate_zeros()
    return copies


def _with_variants(graph: Graph, variants: list[_Variants]) -> Graph:
    adjacency = sp.vstack([graph.adjacency, *(each.adjacency for each in variants)], "csr")
    adjacency.resize((adjacency.shape[0],) * 2)
    added = sp.vstack([each.features for each in variants], "csr")
    is_sparse = sp.issparse(graph.features)
    features = stacked([graph.features, added if is_sparse else added.toarray()])
    return replace(graph, adjacency=adjacency, features=features)


def _require_same(found: Floats, logits: Floats) -> None:
    own = logits[competes := np.isfinite(logits)]
    if not np.allclose(found[competes], own, atol=1e-3 * (1 + np.abs(own).max())):
        raise UsageError(
            "This method cannot be explained: its answer for a node depends on more than the "
            "node's features and the neighbours in its row of the adjacency."
        )


def _support(variants: _Variants, found: Floats, logits: Floats) -> Support:
    competes, answer = np.isfinite(logits), logits.argmax()
    competes[answer] = False
    odds = found[:, answer] - (logsumexp(found[:, competes], axis=1) if competes.any() else 0)
    of_features, of_edges = np.split(odds[0] - odds[1:], [len(variants.columns)])
    return Support(
        _largest(variants.columns, of_features, _NAMED_FEATURES),
        _largest(variants.neighbours, of_edges, _NAMED_NEIGHBOURS),
    )


def _largest(items: Ids, drops: Floats, count: int) -> list[int]:
    order = np.argsort(-drops, kind="stable")[:count]
    return items[order[drops[order] > 1e-5]].tolist()
