"""Every metric, derived from the stored rows. Scores are percentages, and None is undefined."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NotRequired, TypedDict

Score = float | None
Matrix = list[list[Score]]


class Row(TypedDict):
    """One view's results after training on task t."""

    scores: list[Score]
    """r[t][j] for j ≤ t."""
    hits: list[int]
    counts: list[int]
    on_arrival: NotRequired[list[Score]]
    """s[t][j] for j < t: with task t's nodes in the graph, before training on them."""


Scores = dict[str, dict[str, Row]]
"""Rows by split (`test`, `validation`) and view."""


@dataclass(frozen=True)
class Metrics:
    fap: Score
    faf: Score
    af: Score
    accuracy: Score
    structure: Score
    parameters: Score
    matrix: Matrix


def difference(new: Score, old: Score) -> Score:
    return None if new is None or old is None else new - old


def _mean(scores: Iterable[Score]) -> Score:
    defined = [score for score in scores if score is not None]
    return sum(defined) / len(defined) if defined else None


def forgetting(matrix: Matrix) -> Matrix:
    """r[i][j] − r[j][j]."""
    return [[difference(score, matrix[j][j]) for j, score in enumerate(row)] for row in matrix]


def no_longer_scored(matrix: Matrix) -> list[int]:
    """The tasks whose test nodes have gone since they were learned."""
    last = matrix[-1] if matrix else []
    return [j for j, score in enumerate(last) if score is None and matrix[j][j] is not None]


def _structure(rows: Sequence[Row]) -> Score:
    """Σ_j Σ_{t>j} (s[t][j] − r[t−1][j]) / m: what arriving nodes alone did to old scores."""
    if any("on_arrival" not in row for row in rows):
        return None
    per_task = [None if score is None else 0.0 for score in rows[-1]["scores"]]
    for before, row in pairwise(rows):
        for j, (arrived, left) in enumerate(zip(row["on_arrival"], before["scores"], strict=True)):
            change, total = difference(arrived, left), per_task[j]
            if change is not None and total is not None:
                per_task[j] = total + change
    return _mean(per_task)


def summarise(rows: Sequence[Row]) -> Metrics:
    """The metrics after the last of `rows`. A task with no scored node counts in no mean."""
    if not rows:
        return Metrics(None, None, None, None, None, None, [])
    matrix = [row["scores"] for row in rows]
    drops = [difference(score, matrix[j][j]) for j, score in enumerate(matrix[-1])]
    faf, structure, scored = _mean(drops), _structure(rows), sum(rows[-1]["counts"])
    if no_longer_scored(matrix) and _mean(drops[:-1]) is None:
        # The last task's drop is 0 by definition, and alone it would claim that nothing was lost.
        faf = structure = None
    return Metrics(
        fap=_mean(matrix[-1]),
        faf=faf,
        af=_mean(drops[:-1]),
        accuracy=100 * sum(rows[-1]["hits"]) / scored if scored else None,
        structure=structure,
        parameters=difference(faf, structure),
        matrix=matrix,
    )
