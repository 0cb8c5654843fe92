"""What every method owes: it repeats, it resumes, and it learns from nothing that is hidden."""

from collections import Counter

import pytest

from engine.contract.suite import check_method
from engine.methods.catalog import BUILT_IN, load_method
from tests.support.graphs import ONLINE_METHODS

FEWER_STEPS = {"encoders": 2, "samples": 4, "probes": 2, "batches": 1, "epochs": 3, "expansion": 8}
FEWER_STEPS |= {"contrastive_epochs": 2, "link_epochs": 2, "encoder_width": 16}
TOO_LARGE = {"joint", "ewc", "mas", "twp", "ssm"}


@pytest.mark.slow
@pytest.mark.parametrize("method", BUILT_IN)
def test_the_contract_holds(method):
    own = load_method(method).Options.model_fields
    findings = list(check_method(method, {k: v for k, v in FEWER_STEPS.items() if k in own}))
    assert [finding for finding in findings if finding.outcome == "failed"] == []

    passed = Counter(finding.check for finding in findings if finding.outcome == "passed")
    refused = {finding.case for finding in findings if finding.outcome == "refused"}
    if method == "ssrm":
        refused = {case for case in refused if "evolving" in case}
    online = {case for case in refused if "stream_batch" in case}
    assert bool(online) == (method not in ONLINE_METHODS)
    assert all("memory_budget" in case for case in refused - online)
    assert (refused == online) or method in TOO_LARGE
    cases = (9 if method == "ssrm" else 24) - len(refused)
    assert [passed[check] for check in ("resume", "leak", "learn")] == [cases] * 3
    assert passed["repeat"] == passed["seed"] == 2
    assert passed["budget"] >= 2 * ("budget" in own)
