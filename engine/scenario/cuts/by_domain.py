"""Tasks that are domains, in which the same classes recur."""

from typing import Any

import numpy as np

from engine.data.graph import UNLABELLED, Dataset
from engine.errors import UsageError
from engine.scenario.cuts.base import Cut
from engine.scenario.cuts.order import in_order
from engine.scenario.plan import Plan, task_of_nearest
from engine.scenario.protocol import Protocol
from engine.scenario.splits import split_each_task

MOST_DOMAINS = 1000


class ByDomain(Cut):
    """Gives each task the nodes of one domain."""

    def plan(self, dataset: Dataset, protocol: Protocol, seed: int) -> Plan:
        domain, labelled = dataset.domain, dataset.labels != UNLABELLED
        if domain is None or not (found := set(domain[labelled].tolist()) - {""}):
            raise UsageError(
                "The domain setting needs a domain for each node, and this graph has none. Import "
                "it with --domain, give its npz or Data an array named domain, with a text or a "
                "whole number for every node and no pickled objects, or choose another protocol."
            )
        if len(found) > MOST_DOMAINS:
            raise UsageError(
                f"The graph has {len(found):,} domains, and the limit is {MOST_DOMAINS:,}. "
                "Merge some of them."
            )
        # Numbers are sorted by their value, so that 10 comes after 9.
        names = sorted(found, key=lambda name: (len(name) if name.isdigit() else np.inf, name))
        names = [names[place] for place in in_order(names, protocol.order, seed, "domain")]

        task_of, waiting = np.zeros(len(domain), np.int64), np.ones(len(domain), bool)
        members = {name: domain == name for name in names}
        for task, own in enumerate(members.values()):
            task_of[own], waiting[own] = task, False
            own &= labelled
        classes, roles = split_each_task(dataset, members, protocol, seed)
        counts = {
            "Nodes without a domain, or of one without labels ({:,}), arrive with the nearest "
            "other node, and are never scored.": waiting.sum(),
            "Unlabelled nodes ({:,}) arrive with their domain, unscored.": (
                ~waiting & ~labelled
            ).sum(),
        }
        notes = [note.format(count) for note, count in counts.items() if count]
        task_of = task_of_nearest(dataset.graph, task_of, waiting)
        return Plan(classes, [], task_of, roles, notes=notes, domains=names)

    def axes(self, protocol: Protocol, plan: Plan) -> dict[str, Any]:
        return {"order": "shuffle" if protocol.order == "shuffle" else plan.domains}
