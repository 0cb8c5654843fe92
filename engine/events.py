"""What a run tells the outside. Every field is plain data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from engine.evaluation.metrics import Scores

if TYPE_CHECKING:
    from engine.scenario.plan import TaskSummary

OWN_LOOP = "loop:"
"""What the method's name begins with in a run that a user's own loop trained."""


@dataclass(frozen=True)
class Started:
    config: dict[str, Any]
    """With the thread count and the device as they were chosen."""
    fingerprint: str
    axes: dict[str, Any]
    """What the fingerprint is the hash of."""
    tasks: list["TaskSummary"]
    leftover: list[str]
    versions: dict[str, str]
    upper_bound: bool


@dataclass(frozen=True)
class Logged:
    text: str


@dataclass(frozen=True)
class Progressed:
    task: int
    step: int
    steps: int
    losses: dict[str, float]


@dataclass(frozen=True)
class TaskFinished:
    task: int
    scores: Scores
    losses: dict[str, list[float]]
    seconds: float
    model_bytes: int
    memory_bytes: int
    peak_memory_bytes: int
    checkpoint: bytes


Event = Started | Logged | Progressed | TaskFinished
Emit = Callable[[Event], None]
