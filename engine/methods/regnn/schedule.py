"""How ReGNN spends its steps on a task. The values were chosen on validation scores."""

from typing import NamedTuple

STEPS, FEWEST_STEPS = 10, 5
WIDE = 6144
"""Up to this width, which one prepared text has, the short schedule cost up to two points."""


class Schedule(NamedTuple):
    """The size of a task's steps, and what each trains on."""

    batches: int
    """The batches of real nodes, and of replayed ones, in one step."""
    steps: int | None
    """The steps in an epoch, where they do not depend on the task."""
    rates: dict[float, float]
    """The step size as a multiple of `lr`, by the share of the task's steps that is done."""
    momentum: float
    """Adam's β₁."""
    reuse: int
    """The number of steps that train on the same generated nodes."""
    least_new_share: float
    """The least weight of the real nodes in the loss, however many old classes there are."""


CONSTANT = Schedule(batches=1, steps=None, rates={0: 1}, momentum=0.9, reuse=1, least_new_share=0)
SHORT = Schedule(
    batches=2,
    steps=3,
    rates={0: 0, 0.1: 2, 0.6: 2, 1: 0},
    momentum=0.4,
    reuse=3,
    least_new_share=0.06,
)
"""With wide features, most of a step's time goes into the weights, whatever its batch.

So few steps would lag behind under the usual momentum, and barely learn two classes among seventy.
"""
