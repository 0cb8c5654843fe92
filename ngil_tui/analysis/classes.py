"""A run's results by class and by test node, from the evidence that it stored."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from engine.evaluation.evidence import NodePredictions
from engine.evaluation.metrics import Row, confusion_of, difference

Tasks = Sequence[Mapping[str, Any]]
Record = dict[str, Any]
RECUR_NOTE = (
    "Classes recur, so each class's recall covers its test nodes of all tasks so far, and its "
    "change does not measure forgetting."
)
NODE_COLUMNS = ("id", "task", "true_label", "label_when_learnt", "final_label")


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


def worst_first(
    tasks: Tasks, rows: Sequence[Row], nodes: Mapping[str, list[Any]] | None = None
) -> list[Record] | None:
    """Return `class_records` with what each class lost, the most forgotten class first.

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
    return sorted(records, key=lambda each: (each["change"] is None, each["change"] or 0))


def classes_recur(tasks: Tasks) -> bool:
    """Return whether some class has nodes in more than one task."""
    return sum(len(task["classes"]) for task in tasks) > len(first_tasks(tasks))


def from_nodes(
    records: Sequence[Record], nodes: Mapping[str, list[Any]], task: int | None
) -> list[Record] | None:
    """Return `worst_first` again, with both recalls on the same nodes: those of `task`, or all.

    Where classes recur, the confusion counts cover more nodes after each task, so they cannot show
    what was forgotten. `task` counts from 1. The result is None until the run is done.
    """
    pairs = defaultdict(list)
    for _, own, true, then, now in zip(*(nodes[key] for key in NODE_COLUMNS), strict=True):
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
            "lost": sum(then == name != now for then, now in own),
            "went_to": dict(Counter(now for _, now in own if now != name).most_common()),
        }
        of_all_tasks: Record = {"recalls": [], "precision": None, "f1": None} if task else {}
        found.append(record | changed | of_all_tasks)
    return sorted(found, key=lambda each: each["change"]) or None


def of_task(records: Sequence[Record], task: Mapping[str, Any]) -> list[Record]:
    """Return those of `records` whose class has nodes in `task`."""
    return [record for record in records if record["name"] in task["classes"]]


def _lost(nodes: Mapping[str, list[Any]] | None) -> dict[str, int]:
    """Count the lost nodes of each class that has nodes with both predictions."""
    counts: Counter[str] = Counter()
    for true, then, now in zip(*(nodes[key] for key in NODE_COLUMNS[2:] if nodes), strict=True):
        if then is not None and now is not None:
            counts[true] += then == true != now
    return counts


def node_columns(
    tasks: Tasks, packed: Mapping[int, Mapping[str, str]]
) -> dict[str, list[Any]] | None:
    """Return each test node's class when its task ended and at the end, as `NODE_COLUMNS`.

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
    columns = {key: [node.get(key) for node in nodes.values()] for key in NODE_COLUMNS}
    return columns if packed else None
