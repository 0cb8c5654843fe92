from dataclasses import replace

import numpy as np
import pytest

from engine.contract.graphs import synthetic_graph
from engine.errors import UsageError
from engine.scenario.plan import Role
from engine.scenario.planning import plan_tasks
from engine.scenario.protocol import Protocol

GRAPH = synthetic_graph()


def planned(dataset=GRAPH, **axes):
    return plan_tasks(dataset, Protocol(setting="domain", **axes), 0)


def test_each_domain_is_a_task_and_their_order_does_not_change_the_split():
    plan, other = planned(), planned(order=["third"])
    assert [task["domain"] for task in other.describe(GRAPH)] == ["third", "first", "second"]
    for each in (plan, other):
        assert np.array_equal(np.array(each.domains)[each.task_of], GRAPH.domain)
        assert each.classes == [list(range(6))] * 3
    assert np.array_equal(plan.role_of, other.role_of)


def test_numbered_domains_come_in_the_order_of_their_numbers():
    numbered = replace(GRAPH, domain=np.array(["10", "9", "100"] * 40))
    assert planned(numbered).domains == ["9", "10", "100"]
    assert planned(numbered, order=[100]).domains == ["100", "9", "10"]


def test_a_node_without_a_domain_is_never_scored():
    unknown = np.arange(120) % 7 == 0
    plan = planned(replace(GRAPH, domain=np.where(unknown, "", GRAPH.domain)))
    assert (plan.role_of[unknown] == Role.UNSCORED).all() and plan.task_of.min() == 0
    assert any("without a domain" in note for note in plan.notes)


def test_what_cannot_work_is_refused():
    with pytest.raises(UsageError, match="an array named domain"):
        planned(replace(GRAPH, domain=None))
    with pytest.raises(UsageError, match="Did you mean 'third'"):
        planned(order=["thrid"])
