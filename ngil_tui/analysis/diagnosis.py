"""Why a model forgot, by class, by test node and by task, from the evidence that a run stored."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from engine.evaluation.evidence import NodePredictions
from engine.evaluation.metrics import difference
from engine.evaluation.results import Row, Score, confusion_of
from engine.evaluation.seeds import mean_of
from ngil_tui.common.text import class_name, score

if TYPE_CHECKING:
    from ngil_tui.analysis.groups import Group

Tasks = Sequence[Mapping[str, Any]]
Record = dict[str, Any]
RECUR_NOTE = (
    "Classes recur, so each class's recall covers its test nodes of all tasks so far, and its "
    "change does not measure forgetting."
)
_NODE_COLUMNS = ("id", "task", "true_label", "label_when_learnt", "final_label")
_LONGEST_TITLE = 60
_LEAST_NAMED = 0.5
"""A class whose recall fell by fewer points is not called forgotten."""
_LEAST_PRINTED = 0.05


def first_tasks(tasks: Tasks) -> dict[str, int]:
    """Return the task, from 1, that first had each class. The names are in order of arrival."""
    first: dict[str, int] = {}
    for number, task in enumerate(tasks, 1):
        first |= {name: number for name in task["classes"] if name not in first}
    return first


def class_records(tasks: Tasks, rows: Sequence[Row]) -> list[Record] | None:
    """Return each class's scores after the last of `rows`, or None if they were not recorded.

    `recalls` has the class's recall after every task, and None where it has none.
    """
    history = [counts.by_class if counts else [] for counts in map(confusion_of, rows)]
    if not rows or "confusion" not in rows[-1]:
        return None
    named = zip(first_tasks(tasks).items(), history[-1], strict=False)
    return [
        {"name": name, "task": task, **scores._asdict()}
        | {"recalls": [each[label].recall if label < len(each) else None for each in history]}
        for label, ((name, task), scores) in enumerate(named)
    ]


def confusion_matrix(rows: Sequence[Row]) -> list[list[int]] | None:
    """Return the counts of the last of `rows`, a row for each true class, if they were recorded."""
    counts = confusion_of(rows[-1]) if rows else None
    return counts.matrix() if counts else None


def _worst_first(
    tasks: Tasks, rows: Sequence[Row], nodes: Mapping[str, list[Any]] | None = None
) -> list[Record] | None:
    """Return `class_records` with what each class lost, the most forgotten or weakest first.

    `change` is its final recall minus the first that it had. `went_to` counts the wrong classes
    that its nodes are given in the end, the commonest first. `lost` counts the nodes that were
    right when their task ended and are wrong in the end. It needs `nodes`, from `node_columns`.
    """
    records, matrix = class_records(tasks, rows), confusion_matrix(rows)
    if records is None or matrix is None:
        return None
    names, lost = [record["name"] for record in records], _lost(nodes)
    for record, counts in zip(records, matrix, strict=True):
        name, is_whole = record["name"], all("confusion" in r for r in rows[record["task"] - 1 :])
        since = [recall for recall in record["recalls"] if is_whole and recall is not None]
        wrong = Counter({n: c for n, c in zip(names, counts, strict=True) if c and n != name})
        record["recall_when_learnt"] = since[0] if since else None
        record["change"] = difference(record["recall"], record["recall_when_learnt"])
        record["lost"], record["went_to"] = lost.get(name), dict(wrong.most_common())
    key = "change" if tasks[1:] else "recall"
    return sorted(records, key=lambda each: (each[key] is None, each[key] or 0))


def classes_recur(tasks: Tasks) -> bool:
    """Return whether some class has nodes in more than one task."""
    return sum(len(task["classes"]) for task in tasks) > len(first_tasks(tasks))


def _from_nodes(
    records: Sequence[Record], nodes: Mapping[str, list[Any]], task: int | None
) -> list[Record] | None:
    """Return `_worst_first` again, with both recalls on the same nodes: those of `task`, or all.

    Where classes recur, the confusion counts cover more nodes after each task, so they cannot show
    what was forgotten. `task` counts from 1. The result is None until the run is done.
    """
    pairs = defaultdict(list)
    for _, own, true, then, now in zip(*(nodes[key] for key in _NODE_COLUMNS), strict=True):
        if None not in (then, now) and task in (None, own):
            pairs[true].append((then, now))
    found = []
    for record in (record for record in records if record["name"] in pairs):
        name, own = record["name"], pairs[record["name"]]
        learnt, final = (100 * labels.count(name) / len(own) for labels in zip(*own, strict=True))
        changed = {
            "support": len(own),
            "recall_when_learnt": learnt,
            "recall": final,
            "change": final - learnt,
            "lost": sum(1 for then, now in own if then == name and now != name),
            "went_to": dict(Counter(now for _, now in own if now != name).most_common()),
        }
        of_all_tasks: Record = {"recalls": [], "precision": None, "f1": None} if task else {}
        found.append(record | changed | of_all_tasks)
    return sorted(found, key=lambda each: each["change"]) or None


def _lost(nodes: Mapping[str, list[Any]] | None) -> dict[str, int]:
    """Count the lost nodes of each class that has nodes with both predictions."""
    counts: Counter[str] = Counter()
    for true, then, now in zip(*(nodes[key] for key in _NODE_COLUMNS[2:] if nodes), strict=True):
        if then is not None and now is not None:
            counts[true] += 1 if then == true and now != true else 0
    return counts


def node_columns(
    tasks: Tasks, packed: Mapping[int, Mapping[str, str]]
) -> dict[str, list[Any]] | None:
    """Return each test node's class when its task ended and at the end, as `_NODE_COLUMNS`.

    `packed` is a run's stored predictions by task. Without any, the result is None.
    """
    names, nodes = list(first_tasks(tasks)), dict[int, Record]()

    def add(text: str | None, column: str, **facts: int) -> None:
        if text is None:
            return
        found = NodePredictions.unpacked(text)
        each = zip(found.nodes, found.node_ids(), found.labels, found.predicted, strict=True)
        for node, id_, label, predicted in each:
            known = nodes.setdefault(node, {})
            known |= {"id": id_, "true_label": names[label], column: names[predicted], **facts}

    for task, kept in packed.items():
        add(kept.get("learnt"), "label_when_learnt", task=task + 1)
    # A continued run also holds its parent's final predictions, under an earlier task.
    add(packed.get(len(tasks) - 1, {}).get("final"), "final_label")
    columns = {key: [node.get(key) for node in nodes.values()] for key in _NODE_COLUMNS}
    return columns if packed else None


def compare_classes(groups: Sequence["Group"], after: int | None = None) -> list[Record]:
    """Return a record for each class, starting with the one that any group forgot most.

    A record has the class's `name`, and under `sides`, by title, each group's mean `recall`, its
    mean `change` since the class was learnt, the `difference` of its recall from that of
    `class_baseline`, and `went_to`, the percent of its nodes that each wrong class got. With
    `after`, only so many tasks count.
    """
    by_class: dict[str, dict[Group, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for group in groups:
        for report in group.runs:
            for record in _worst_first(report.run.tasks, report.rows(group.view)[:after]) or ():
                by_class[record["name"]][group].append(record)
    records = []
    for name, found in by_class.items():
        sides = {group.title: _averaged(found[group]) for group in groups}
        for side in sides.values():
            side["difference"] = difference(side["recall"], sides[class_baseline(groups)]["recall"])
        records.append({"name": name, "sides": sides})
    return sorted(records, key=lambda each: min(s["change"] or 0 for s in each["sides"].values()))


def class_baseline(groups: Sequence["Group"]) -> str:
    """Return the title of the first group that recorded its classes, or else of the first."""
    recorded = (group for group in groups if any(report.has_evidence for report in group.runs))
    return next(recorded, groups[0]).title


def _averaged(records: Sequence[Record]) -> Record:
    means = {key: mean_of(record[key] for record in records) for key in ("recall", "change")}
    wrong = sum((Counter(record["went_to"]) for record in records), Counter[str]())
    nodes = sum(record["support"] for record in records)
    went_to = {name: 100 * count / nodes for name, count in wrong.most_common()}
    return means | {"went_to": went_to}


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

    `nodes` is passed to `_worst_first`.
    """
    classes = _worst_first(tasks, rows, nodes)
    if task is None:
        earlier = filter(None, (task_change(rows, each) for each in range(len(rows) - 1)))
        change = min(earlier, key=lambda each: each.change, default=None)
    else:
        change = task_change(rows, task)
        classes = classes and [each for each in classes if each["name"] in tasks[task]["classes"]]
    notes: list[str] = []
    if classes and classes_recur(tasks):
        same_nodes = nodes and _from_nodes(classes, nodes, None if task is None else task + 1)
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
