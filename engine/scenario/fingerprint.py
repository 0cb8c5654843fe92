"""The fingerprint: a hash of all that two runs must share for their scores to be comparable."""

import hashlib
import json
from typing import Any

import numpy as np

from engine.data.copies import copy_groups
from engine.data.graph import Dataset
from engine.options.added import ADDED, has_old_value
from engine.scenario.cuts import cut_of
from engine.scenario.plan import Plan
from engine.scenario.protocol import Protocol, view_axes


def comparable_axes(dataset: Dataset, protocol: Protocol, plan: Plan) -> dict[str, Any]:
    """Return what the fingerprint covers. Options that give the same tasks give the same axes."""
    # An added axis counts only where it changes the run, so that adding one changes no fingerprint.
    later = {
        key: value
        for key, value in protocol
        if key in ADDED and ADDED[key].is_axis and not has_old_value(key, value)
    }
    if protocol.keeps_copies_together and np.bincount(copy_groups(dataset)).max() > 1:
        later["group_copies"] = True
    return {
        "data": dataset.digest,
        "setting": protocol.setting,
        "graph": protocol.graph,
        **view_axes(protocol.view, protocol.view_walks),
        **cut_of(protocol).axes(protocol, plan.before_stream or plan),
        "split": protocol.split,
        "average": protocol.average,
        **{part: dataset.content[part] for part in protocol.parts_used},
        **later,
    }


def fingerprint(axes: dict[str, Any]) -> str:
    """Return the short hash of the result of `comparable_axes`."""
    return hashlib.sha256(json.dumps(axes, sort_keys=True).encode()).hexdigest()[:12]
