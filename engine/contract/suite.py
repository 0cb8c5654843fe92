"""Run every check on one method, in each setting and on each training graph."""

import itertools
import traceback
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple, get_args

from engine.config.resolution import keys_of, refuse_key, resolve, resolve_scenario
from engine.contract import checks
from engine.errors import EngineError, MemoryBudgetError, UsageError
from engine.methods.catalog import load_method
from engine.methods.plugins import own_traceback
from engine.scenario.protocol import Protocol
from engine.scenario.settings import SETTINGS

GRAPHS = get_args(Protocol.model_fields["graph"].annotation)
_QUICK = {"epochs": 4, "hidden": 16, "patience": 2}
FURTHER_CASES: list[dict[str, Any]] = [
    {"graph": "evolving", "split": "public"},
    {"graph": "evolving", "shots": 2},
    {"graph": "strict", "shots": 2},
    {"graph": "evolving", "stream_batch": 6},
    {"graph": "strict", "stream_batch": 6},
    {"graph": "evolving", "memory_budget": 1000},
    {"graph": "isolated", "memory_budget": 12_000},
]
"""The other choices of a scenario, which are checked in the class setting."""


class Finding(NamedTuple):
    """The outcome of one check in one case, such as `setting=task graph=strict`."""

    check: str
    case: str
    outcome: Literal["passed", "failed", "refused"]
    reason: str = ""


def check_method(name: str, options: checks.Values) -> Iterator[Finding]:
    """Check the method `name` with its own `options`. A case that it refuses is not a failure."""
    model = load_method(name).Options
    own = model.model_fields.keys()
    if key := min(options.keys() - own - {"device"}, default=None):
        if key in keys_of(name):
            raise UsageError(f"The checks choose {key} themselves. Set only the method's options.")
        raise refuse_key(key, [name])
    given = {key: value for key, value in _QUICK.items() if key in own} | dict(options)
    model.pick(given)
    base = {"method": name, "threads": 1, **given}

    accepted = []
    cases = [{"setting": s, "graph": graph} for s, graph in itertools.product(SETTINGS, GRAPHS)]
    # A plugin's own option of the same name would take the value.
    cases += [{"setting": "class", **case} for case in FURTHER_CASES if not case.keys() & own]
    for case in cases:
        try:
            resolve(_values(base, case))
        except UsageError as refusal:
            yield Finding("run", _text(case), "refused", str(refusal))
        else:
            accepted.append(case)
            yield from _findings(checks.resumes_and_leaks_nothing, base, case)

    for case, threads in itertools.product(accepted[:1], (1, 2)):
        yield from _findings(checks.repeats, base, case | {"threads": threads})

    limits: list[dict[str, Any]] = [{"budget": checks.BUDGET} if "budget" in own else {}]
    if {"budget", "neighbours"} <= own:
        limits = [limits[0] | {"neighbours": kept} for kept in (True, False)]
    # One graph on which old nodes stay, and one from which they leave.
    by_kind = {resolve(_values(base, c)).protocol.keeps_old_nodes: c for c in reversed(accepted)}
    for case, limit in itertools.product(by_kind.values(), limits):
        yield from _findings(checks.keeps_its_budget, base, case | limit)


def _values(base: checks.Values, case: checks.Values) -> checks.Values:
    _, protocol, _ = resolve_scenario({"setting": case["setting"]})
    no_validation = {"patience": 0} if "stream_batch" in case and "patience" in base else {}
    return {**base, **case, **protocol.cut.contract_options, **no_validation}


def _text(case: checks.Values) -> str:
    return " ".join(f"{key}={value}".lower() for key, value in case.items())


def _findings(
    check: Callable[[checks.Values], checks.Results], base: checks.Values, case: checks.Values
) -> Iterator[Finding]:
    try:
        for name, problem in check(_values(base, case)):
            yield Finding(name, _text(case), "failed" if problem else "passed", problem or "")
    except MemoryBudgetError as refusal:
        yield Finding("run", _text(case), "refused", str(refusal))
    except EngineError as error:
        yield Finding("run", _text(case), "failed", str(error))
    except (Exception, SystemExit) as error:
        reason = own_traceback(error) or traceback.format_exc().rstrip()
        yield Finding("run", _text(case), "failed", reason)
