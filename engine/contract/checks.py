"""The checks. Each yields pairs of a check's name and its problem, which is None on a pass."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from engine.contract.graphs import FEATURES, Mask, synthetic_graph, tampered
from engine.contract.trial import Trial, same_results, same_state, state_of
from engine.events import TaskFinished
from engine.methods.base import Method
from engine.methods.catalog import load_method
from engine.scenario.plan import Role
from engine.training.checkpoint import size_in_bytes

Values = Mapping[str, Any]
Results = Iterator[tuple[str, str | None]]

BUDGET = 2
_LARGE_CLASS = 150
_BYTES_A_NODE = 4 * FEATURES + 32
"""The bytes of one node's features, with room for an id, a label and an index."""
_BYTES_A_TASK = 64


def _unless(holds: bool, problem: str) -> str | None:
    return None if holds else problem


def resumes_and_leaks_nothing(values: Values) -> Results:
    """Check that a resumed run equals an unbroken one, and that hidden labels change nothing."""
    dataset = synthetic_graph()
    unbroken = Trial(values, dataset)
    plan, first = unbroken.runner.plan, unbroken.tasks[0]
    resumed = Trial(values, dataset, after=first)
    problem = (
        "A run resumed after task 1 ends differently from an unbroken one. Keep everything "
        "that later tasks need in self.model or self.memory."
    )
    yield "resume", _unless(same_results(resumed.tasks, unbroken.tasks[1:]), problem)

    def changes_second_task(relabel: Mask, redraw: Mask) -> bool:
        other = Trial(values, tampered(dataset, relabel, redraw), plan, first, most_tasks=1)
        return not same_state(other.tasks[0], resumed.tasks[0])

    later, is_test = plan.task_of > 1, plan.role_of == Role.TEST
    old = (plan.task_of < 1) & (not unbroken.runner.method_class.needs_history)
    nobody, hidden = np.zeros_like(later), is_test | (plan.role_of == Role.UNSCORED)
    if (protocol := unbroken.runner.config.protocol).shots or protocol.stream_batch:
        hidden |= (plan.role_of == Role.VALIDATION) & (plan.task_of == 1)
    unseen = {"constant": nobody, "strict": later | is_test}.get(values["graph"], later)
    problem = (
        "What task 2 learns changes with labels or nodes that it must not see. Learn from the "
        "task that you are given, and from nothing else."
    )
    yield "leak", _unless(not changes_second_task(hidden | later | old, unseen), problem)

    shown = (plan.task_of == 1) & (plan.role_of == Role.TRAIN)
    problem = (
        "Task 2's own labels change nothing in self.model or self.memory, so a leak could not "
        "show either."
    )
    yield "learn", _unless(changes_second_task(shown, nobody), problem)


def repeats(values: Values) -> Results:
    """Check that one seed gives the same state twice, and that another seed does not."""
    first, again = (Trial({**values, "seed": 3}, synthetic_graph()) for _ in range(2))
    other = Trial({**values, "seed": 4}, synthetic_graph(), most_tasks=1)
    problem = (
        "Two runs with one seed differ. Draw from context.rng or from torch, and keep nothing in "
        "a class or a module."
    )
    yield "repeat", _unless(same_results(first.tasks, again.tasks), problem)
    problem = "Two seeds end in the same state, so the other checks cannot detect a fault."
    yield "seed", _unless(not same_state(first.tasks[0], other.tasks[0]), problem)


def keeps_its_budget(values: Values) -> Results:
    """Check the memory's size, on tasks so large that their ids alone exceed the budget."""
    if "budget" not in values and load_method(values["method"]).stores != Method.stores:
        return
    trial = Trial(values, synthetic_graph(_LARGE_CLASS))
    problems = (_excess(task, values) for task in trial.tasks)
    yield "budget", next(filter(None, problems), None)


def _excess(task: TaskFinished, values: Values) -> str | None:
    state, tasks = state_of(task), task.task + 1
    nodes = tasks * values.get("budget", 0)
    parts = list(_leaves(state["memory"]))
    labels = sum(len(part) for key, part in parts if key == "labels" and torch.is_tensor(part))
    if labels > nodes:
        return f"After task {tasks} it holds {labels} labels, and its budget allows {nodes}."
    if values.get("neighbours"):
        return None
    # Tensors with the shape of a weight do not store nodes, so they are not counted.
    shapes = {tensor.shape for tensor in state["model"].values()}
    held = sum(size_in_bytes(p) for _, p in parts if getattr(p, "shape", None) not in shapes)
    if held <= (allowed := nodes * _BYTES_A_NODE + tasks * _BYTES_A_TASK):
        return None
    if "budget" not in values:
        return f"It holds {held:,} bytes in self.memory. Say what they are in `stores`."
    return (
        f"After task {tasks} it holds {held:,} bytes, and {nodes} nodes need at most {allowed:,}. "
        "If it keeps their neighbours, give it an option `neighbours` that turns that off."
    )


def _leaves(state: Any, key: Any = None) -> Iterator[tuple[Any, Any]]:
    if isinstance(state, dict | list | tuple):
        for inner, value in state.items() if isinstance(state, dict) else enumerate(state):
            yield from _leaves(value, inner)
    else:
        yield key, state
