"""Why a model forgot: how a task's score changed, what caused it, and which classes suffered."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from engine.evaluation.metrics import Row, Score, difference
from ngil_tui.analysis.classes import (
    RECUR_NOTE,
    Record,
    Tasks,
    classes_recur,
    from_nodes,
    of_task,
    worst_first,
)
from ngil_tui.common.text import class_name, score

_LONGEST_TITLE = 60
_LEAST_NAMED = 0.5
"""A class whose recall fell by fewer points is not called forgotten."""
_LEAST_PRINTED = 0.05


@dataclass(frozen=True)
class TaskChange:
    """How the score on `task` changed from when it was learnt until after the task `after`.

    Tasks count from 1, and changes are in points.
    """

    task: int
    after: int
    learnt: float
    now: float
    structure: Score
    """The part of the change that came when new nodes joined the graph, if it was recorded."""
    parameters: Score
    """The rest of the change, which came from training."""
    steepest: int | None
    """The task during which the score fell most, or None if it never fell."""
    steepest_change: float

    @property
    def change(self) -> float:
        """The whole change, which is negative if the task was forgotten."""
        return self.now - self.learnt


def task_change(rows: Sequence[Row], task: int) -> TaskChange | None:
    """Return the change of `task`, from 0, until the last of `rows`. Without scores it is None."""
    scores = [row["scores"][task] for row in rows[task:]]
    known = [each for each in scores if each is not None]
    if len(known) < len(scores):
        return None
    arrivals = [_on_arrival(row, task) for row in rows[task + 1 :]]
    jumps = [difference(arrived, before) for arrived, before in zip(arrivals, known, strict=False)]
    structure = None if None in jumps else float(sum(jump or 0 for jump in jumps))
    steps = {task + 1 + place: known[place] - known[place - 1] for place in range(1, len(known))}
    steepest = min((key for key in steps if steps[key] < 0), key=steps.__getitem__, default=None)
    return TaskChange(
        *(task + 1, len(rows), known[0], known[-1]),
        *(structure, difference(known[-1] - known[0], structure)),
        *(steepest, steps[steepest] if steepest else 0.0),
    )


def _on_arrival(row: Row, task: int) -> Score:
    scores = row.get("on_arrival") or ("ahead" in row and row["ahead"].get("on_arrival"))
    return scores[task] if scores and task < len(scores) else None


@dataclass(frozen=True)
class Diagnosis:
    """What became of one task and its classes, or of the most forgotten task and all classes."""

    change: TaskChange | None
    classes: list[Record] | None
    """The most forgotten class is first. It is None if the run did not record its classes."""
    sentences: list[str]
    notes: list[str]
    """What to know before reading `classes`."""

    def as_json(self) -> dict[str, Any]:
        """Return the keys that `ngil show --classes --json` has for it."""
        change = self.change and asdict(self.change) | {"change": self.change.change}
        return {
            "diagnosis": self.sentences,
            "task_change": change,
            "forgotten": self.classes,
            "notes": self.notes,
        }


def diagnose(
    tasks: Tasks,
    rows: Sequence[Row],
    task: int | None = None,
    nodes: dict[str, list[Any]] | None = None,
) -> Diagnosis:
    """Diagnose `task`, from 0, or else the whole run, as of the last of `rows`.

    `nodes` is passed to `worst_first`.
    """
    classes = worst_first(tasks, rows, nodes)
    if task is None:
        earlier = filter(None, (task_change(rows, each) for each in range(len(rows) - 1)))
        change = min(earlier, key=lambda each: each.change, default=None)
    else:
        change, classes = task_change(rows, task), classes and of_task(classes, tasks[task])
    notes: list[str] = []
    if classes and classes_recur(tasks):
        same_nodes = nodes and from_nodes(classes, nodes, None if task is None else task + 1)
        classes, notes = (same_nodes, []) if same_nodes else (classes, [RECUR_NOTE])
    sentences = _task_sentences(tasks, change, is_worst=task is None) if change else []
    if classes and not notes and (classes[0]["change"] or 0) <= -_LEAST_NAMED:
        sentences.append(_class_sentence(classes[0]))
    return Diagnosis(change, classes, sentences, notes)


def _class_sentence(record: Record) -> str:
    name, count = next(iter(record["went_to"].items()))
    course = f"from {score(record['recall_when_learnt'])} to {score(record['recall'])}"
    return (
        f"The most forgotten class is {class_name(record['name'])}: its recall fell {course}, and "
        f"{count:,} of its {record['support']:,} test nodes went to {class_name(name)}."
    )


def _named(tasks: Tasks, number: int) -> str:
    task = tasks[number - 1]
    title = task.get("period") or task.get("domain") or ", ".join(map(class_name, task["classes"]))
    return f"{number} ({title})" if len(title) <= _LONGEST_TITLE else str(number)


def _task_sentences(tasks: Tasks, found: TaskChange, *, is_worst: bool) -> list[str]:
    task = f"Task {_named(tasks, found.task)}"
    if found.after == found.task:
        return [f"{task} scored {score(found.learnt)} when it was learnt."]
    if is_worst and found.change > -_LEAST_PRINTED:
        return ["No task as a whole scores lower than when it was learnt."]
    course = f"from {score(found.learnt)} to {score(found.now)} after task {found.after}"
    sentences = [f"{task} {'lost the most: it went' if is_worst else 'went'} {course}."]
    if found.steepest and found.change < 0 and found.after > found.task + 1:
        points, during = score(-found.steepest_change), _named(tasks, found.steepest)
        sentences.append(f"Its largest fall, {points} points, came with task {during}.")
    if found.structure is None:
        return [*sentences, "How much of that is due to the graph was not recorded in this view."]
    weights, graph = (score(part, signed=True) for part in (found.parameters, found.structure))
    causes = f"Training the weights changed it by {weights} points, and new nodes in the graph by"
    return [*sentences, f"{causes} {graph}."]
