"""Estimate what a k-hop view costs. Where many nodes are near each other, it is quadratic."""

import os
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from engine.data.graph import Graph
from engine.errors import UsageError
from engine.evaluation.views import HELD_OUT
from engine.scenario.plan import Plan
from engine.scenario.protocol import Protocol, hops_of

MOST_PAIRS = 10**9
_ANYWAY = "NGIL_EXACT_VIEWS"
_NODES_PROBED = 16
_FEW_PAIRS = 2**24


class ViewCost(NamedTuple):
    """The size of a run's widest k-hop view, after its last task."""

    links: int = 0
    """The entries of the adjacency matrices, which decide the memory."""
    pairs: int = 0
    """The pairs of a held-out node and any node that the search visits, which decide the time."""


def view_cost(graph: Graph, protocol: Protocol, plan: Plan) -> ViewCost:
    """Estimate the widest k-hop view without building it."""
    if (hops := _widest(protocol) - 1) < 2:
        return ViewCost()
    links = pairs = 0
    for role in HELD_OUT:
        is_member = plan.role_of == role
        count = int(is_member.sum())
        if protocol.view_walks:
            steps = count * hops * protocol.view_walks
            cost = ViewCost(min(count**2, 2 * steps * count // graph.size), steps)
        elif count * graph.size <= _FEW_PAIRS:
            cost = ViewCost(count**2, count * graph.size)
        else:
            # A few probes can miss a star that holds a small share of a large graph.
            cost = ViewCost(*map(max, _probed(graph, is_member, hops), _at_hub(graph, is_member)))
        links, pairs = links + cost.links, pairs + cost.pairs
    return ViewCost(links, pairs)


def check_view_cost(graph: Graph, protocol: Protocol, plan: Plan) -> None:
    """Raise a `UsageError` if an exact k-hop view must search more than `MOST_PAIRS` pairs."""
    if protocol.view_walks or graph.size**2 <= MOST_PAIRS or os.environ.get(_ANYWAY) == "1":
        return
    if (cost := view_cost(graph, protocol, plan)).pairs > MOST_PAIRS:
        raise UsageError(
            f"The {_widest(protocol)}-hop view would search about {cost.pairs:,} pairs of nodes "
            f"and keep {cost.links:,} links, as so many nodes are near each other. The limit is "
            f"{MOST_PAIRS:,} pairs. Add --set view_walks=100, which samples the links, or leave "
            f"the view out. With {_ANYWAY}=1, it is searched anyway."
        )


def _widest(protocol: Protocol) -> int:
    return max(hops_of(view) or 0 for view in protocol.scored_views)


def _probed(graph: Graph, is_member: NDArray[np.bool_], hops: int) -> ViewCost:
    """Extrapolate from the neighbourhoods of a few members."""
    members = np.flatnonzero(is_member)
    probed = members[:: len(members) // _NODES_PROBED or 1, None]
    reached = (graph.neighbourhood(one, hops) for one in probed)
    counts = np.mean([(is_member[nodes].sum(), len(nodes)) for nodes in reached], axis=0)
    return ViewCost(*(int(each * len(members)) for each in counts))


def _at_hub(graph: Graph, is_member: NDArray[np.bool_]) -> ViewCost:
    """Count the pairs that meet at the node with the most neighbours."""
    neighbours = graph.neighbours(np.array([graph.degrees.argmax()]))
    members = int(is_member[neighbours].sum())
    return ViewCost(members**2, members * len(neighbours))
