"""Views: the graphs in which held-out nodes are scored."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from engine.data.graph import Csr, Graph, Ids
from engine.scenario.plan import Role
from engine.scenario.protocol import hops_of
from engine.scenario.stream import Stream
from engine.seeding import random_stream

HELD_OUT = (Role.TEST, Role.VALIDATION)
_SEARCHED_AT_ONCE = 2**25


class ViewGraph(NamedTuple):
    """A graph and the `nodes` to predict in it. `stream_nodes` are their numbers in the stream."""

    graph: Graph
    nodes: Ids
    stream_nodes: Ids


def view_graphs(stream: Stream, view: str, task: int) -> list[ViewGraph]:
    """Return the graphs in which `view` shows the held-out nodes of tasks 0 to `task`."""
    if view in ("full", "local"):
        nodes = stream.nodes(0, task, *HELD_OUT)
        if view == "full":
            return [ViewGraph(stream.graph_so_far(task), nodes, nodes)]
        return [ViewGraph(stream.within_tasks(stream.nodes(0, task)), nodes, nodes)]

    detached = []
    for role in HELD_OUT:
        nodes = stream.nodes(0, task, role)
        links = None
        if len(nodes) and (k := hops_of(view) or 0) > 2:
            graph = stream.graph_so_far(task)
            if walks := stream.protocol.view_walks:
                rng = random_stream(0, task, role.name, "walks")
                links = links_by_walks(graph, nodes, k - 1, walks, rng)
            else:
                links = links_within(graph, nodes, k - 1)
        detached.append(ViewGraph(stream.induced(nodes, links, task), np.arange(len(nodes)), nodes))
    return detached


def task_by_task(stream: Stream, task: int) -> list[ViewGraph]:
    """Return the `local` view in pieces: the test and the validation nodes of each task apart."""
    pieces = []
    for each in range(task + 1):
        graph = stream.induced(members := stream.nodes(each, each), task=each)
        for nodes in (stream.nodes(each, each, role) for role in HELD_OUT):
            pieces.append(ViewGraph(graph, nodes - members[0], nodes))
    return pieces


def links_within(graph: Graph, nodes: Ids, hops: int) -> Csr:
    """Return an adjacency over `nodes` that links those at most `hops` apart in `graph`."""
    identity = sp.eye_array(graph.size, dtype=bool, format="csr")
    step = graph.adjacency.astype(bool)
    blocks, chunk = [], max(1, _SEARCHED_AT_ONCE // graph.size)
    for start in range(0, len(nodes), chunk):
        origins = reached = frontier = identity[nodes[start : start + chunk]]
        for _ in range(hops):
            frontier = (frontier @ step) > reached
            if not frontier.nnz:
                break
            reached = reached + frontier
        blocks.append((reached > origins)[:, nodes])
    return sp.vstack(blocks, format="csr").astype(np.float32).sorted_indices()


def links_by_walks(
    graph: Graph, nodes: Ids, hops: int, walks: int, rng: np.random.Generator
) -> Csr:
    """Sample `links_within`: keep the direct edges, and add the pairs that random walks find."""
    indices, indptr = graph.adjacency.indices, graph.adjacency.indptr
    position = np.full(graph.size, -1, np.int32)
    position[nodes] = np.arange(len(nodes))
    pairs = [np.array(graph.subgraph(nodes).adjacency.nonzero())]
    origins = nodes[graph.degrees[nodes] > 0]
    for _ in range(walks):
        at = origins
        for _ in range(hops):
            at = indices[indptr[at] + rng.integers(graph.degrees[at])]
            pairs.append(position[np.array([origins, at])[:, position[at] >= 0]])
    sources, targets = np.concatenate(pairs, axis=1)
    return Graph.from_edges(sources, targets, np.zeros((len(nodes), 0))).adjacency
