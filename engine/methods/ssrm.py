"""SSRM: structural shift risk mitigation."""

from engine.methods.bare import Bare
from engine.methods.gradient import ShiftWeight


class Ssrm(Bare):
    """Fine-tunes, and penalises the shift that new edges cause in old nodes' embeddings."""

    class Options(Bare.Options):
        ssrm: ShiftWeight = 100.0

    paper = "Su et al. 2023, Towards Robust Graph Incremental Learning on Evolving Graphs"
    readings = (
        "The penalty is the squared maximum mean discrepancy between the last hidden layer on the "
        "previous and the current graph, under the current weights, with SEA-ER's kernel (Eq. 6).",
        "It is computed on up to 128 of the old nodes that gained an edge, and needs no labels. "
        "New nodes' embeddings are not aligned with old ones.",
        "It counters structural shift only. `--set ssrm=WEIGHT` adds it to any gradient method.",
    )
