"""Weigh the evidence for each class with one small network that all classes share.

It learns from out-of-fold evidence, which makes it stacked generalisation (Wolpert 1992).
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from engine.methods.fit.minimising import minimised

CANDIDATES = 16
_HIDDEN, _PENALTY, _STEPS, _MOST_ROWS = 8, 4.0, 50, 10_000
_OTHERS = 1e-3
"""The least probability that the classes outside a row's candidates share."""


class Evidence(NamedTuple):
    """What speaks for each of some rows' likeliest classes."""

    candidates: Tensor
    """The classes, [rows, candidates]."""
    values: Tensor
    """[rows, candidates, kinds]."""
    degrees: Tensor

    @classmethod
    def of(cls, kinds: Sequence[Tensor], sizes: Tensor, degrees: Tensor) -> "Evidence":
        """Keep the classes with the most evidence. Each of `kinds` is [rows, classes].

        `sizes` has each class's number of labels, which breaks ties.
        """
        total = sum(kinds, (sizes / sizes.sum()).expand(len(degrees), -1))
        candidates = total.topk(min(CANDIDATES, len(sizes))).indices
        values = torch.empty(*candidates.shape, len(kinds), dtype=torch.float16)
        for place, kind in enumerate(kinds):
            values[:, :, place] = kind.gather(1, candidates).clamp(-100, 100)
        return cls(candidates.short(), values, degrees)

    def take(self, rows: Tensor) -> "Evidence":
        """Return that on some `rows`."""
        return Evidence(*(each[rows] for each in self))


class Ranked(NamedTuple):
    """Some rows' likeliest classes and their log-probabilities, each [rows, candidates]."""

    candidates: Tensor
    log_probabilities: Tensor

    def logits(self, classes: int, rows: Any = slice(None)) -> Tensor:
        """Return [rows, classes], in which the other classes share what the candidates leave."""
        candidates, own = self.candidates[rows].long(), self.log_probabilities[rows]
        rest = (1 - own.exp().sum(1, keepdim=True)).clamp(min=_OTHERS)
        each = (rest / max(classes - candidates.shape[1], 1)).log()
        each = each.minimum(own.amax(1, keepdim=True) - 1)
        return each.repeat(1, classes).scatter(1, candidates, own)

    def where(self, rows: Tensor, other: "Ranked") -> "Ranked":
        """Return these predictions for the mask `rows`, and the `other` ones elsewhere."""
        return Ranked(*(a.where(rows[:, None], b) for a, b in zip(self, other, strict=True)))

    def best(self) -> tuple[Tensor, Tensor]:
        """Return each row's likeliest class and its probability."""
        top, places = self.log_probabilities.max(1)
        return self.candidates.gather(1, places[:, None])[:, 0].long(), top.exp()


class Stack(NamedTuple):
    """Gives a class the logit log(size) + bias + x·linear + tanh(x·hidden + shift)·output.

    x is its evidence, with the class's size and the node's degree.
    """

    log_sizes: Tensor
    bias: Tensor
    linear: Tensor
    hidden: Tensor
    shift: Tensor
    output: Tensor
    others: Tensor
    """How often the right class was no candidate."""

    @classmethod
    def fit(cls, evidence: Evidence, labels: Tensor, classes: int) -> "Stack":
        """Fit to at most `_MOST_ROWS` of the rows."""
        sizes = labels.bincount(minlength=classes) + 0.5
        is_right = evidence.candidates == labels[:, None]
        rows = is_right.any(1).nonzero()[:, 0]
        others = 1 - (len(rows) + 1) / (len(labels) + 1) + _OTHERS
        rows = rows[:: len(rows) // _MOST_ROWS + 1]
        kinds, wanted = evidence.values.shape[2], is_right[rows].byte().argmax(1)
        draws = torch.Generator().manual_seed(0)
        stack = cls(
            (sizes / sizes.mean()).log(),
            torch.zeros(classes),
            torch.zeros(kinds + 2),
            0.3 * torch.randn(kinds + 2, _HIDDEN, generator=draws) / (kinds + 2) ** 0.5,
            torch.zeros(_HIDDEN),
            0.1 * torch.randn(_HIDDEN, generator=draws),
            torch.tensor(others if classes > CANDIDATES else 0.0),
        )
        own = evidence.take(rows)
        inputs, candidates = stack._inputs(own), own.candidates.long()

        def having(learnt: Sequence[Tensor]) -> Stack:
            return cls._make([stack.log_sizes, *learnt, stack.others])

        def loss(*learnt: Tensor) -> Tensor:
            logits = having(learnt)._logits(inputs, candidates)
            total = torch.nn.functional.cross_entropy(logits, wanted, reduction="sum")
            return total + _PENALTY * sum(each.square().sum() for each in learnt)

        return having(minimised(loss, stack[1:-1], _STEPS))

    def _inputs(self, evidence: Evidence) -> Tensor:
        sizes = self.log_sizes[evidence.candidates.long()]
        degrees = (evidence.degrees.float().log1p() - 1)[:, None].expand_as(sizes)
        return torch.cat([evidence.values.float(), torch.stack([degrees, sizes], 2)], 2)

    def _logits(self, inputs: Tensor, candidates: Tensor) -> Tensor:
        bend = torch.tanh(inputs @ self.hidden + self.shift) @ self.output
        bias = (self.log_sizes + self.bias).expand(len(inputs), -1).gather(1, candidates.long())
        return bias + inputs @ self.linear + bend

    def rank(self, evidence: Evidence) -> Ranked:
        """Return the probabilities of the candidates."""
        logits = self._logits(self._inputs(evidence), evidence.candidates).log_softmax(1)
        return Ranked(evidence.candidates, logits + (-self.others).clamp(min=-0.99).log1p())
