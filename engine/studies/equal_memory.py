"""Each method's score against the bytes that it carries from task to task."""

from dataclasses import replace

from engine.config.resolution import keys_of, overlay, resolve
from engine.errors import MemoryBudgetError
from engine.evaluation.metrics import FAP, STATE_BYTES
from engine.evaluation.seeds import Sample
from engine.methods.catalog import BUILT_IN, load_method
from engine.methods.parts.fixed_rows import FixedRows
from engine.scenario.protocol import Protocol
from engine.studies.experiment import SCENARIO_KEYS, Condition, Experiment, Outcomes, Request
from engine.studies.findings import Curves, Findings, Rows, Sheet
from engine.training.runner import Runner

_NOTES = (
    "memory_budget limits what a method keeps beside its network. The bytes carried include the "
    "network.",
    "A dash means that the method does not fit. One that cannot shrink its state is run once, and "
    "shown at each budget that it fits.",
)


class EqualMemory(Experiment):
    """FAP and bytes for each method and `memory_budget`."""

    def conditions(self, request: Request) -> list[Condition]:
        """Return each method at each budget that is not ruled out before training."""
        found = []
        for row in request.rows(BUILT_IN):
            for budget in request.grid["memory_budget"]:
                limit = budget if _can_shrink(row.options["method"]) else None
                options = {**row.options, "memory_budget": limit}
                if _can_run(request, {**row.options, "memory_budget": budget}):
                    found.append(Condition(options, row.row, str(budget)))
        return found

    def expects_failure(self, error: str) -> bool:
        return "memory_budget" in error

    def analyse(self, request: Request, outcomes: Outcomes) -> Findings:
        columns = {str(budget): _bytes(budget) for budget in request.grid["memory_budget"]}
        fap: Rows = {}
        carried: Rows = {}
        for condition, group in outcomes.items():
            limit = columns[condition.column]
            fitting = {
                s: r for s, r in group.by_seed.items() if r.results[-1].memory_bytes <= limit
            }
            group = replace(group, by_seed=fitting)
            kibibytes = {
                seed: size / 1024 for seed, size in group.sample(STATE_BYTES).by_seed.items()
            }
            for rows, sample in ((fap, group.sample(FAP)), (carried, Sample(kibibytes))):
                empty = dict.fromkeys(columns, Sample({}))
                rows.setdefault(condition.row, empty)[condition.column] = sample
        listed = {condition.options["method"] for condition in outcomes}
        absent = [row.row for row in request.rows(BUILT_IN) if row.options["method"] not in listed]
        return Findings(
            [Sheet("FAP by memory_budget", fap), Sheet("KiB carried", carried, decimals=0)],
            [Curves("Equal memory", "memory_budget", "FAP", fap, ("KiB carried", carried))],
            notes=[
                *_NOTES,
                *[f"These run at none of the budgets: {', '.join(absent)}."] * bool(absent),
            ],
        )


def _bytes(budget: object) -> float:
    limit = Protocol.pick({"classes_per_task": 1, "memory_budget": budget}).memory_budget
    return float("inf") if limit is None else limit


def _can_shrink(method: str) -> bool:
    """Return whether a budget may change what `method` keeps. It may for any plugin."""
    is_sized = "budget" in keys_of(method) or issubclass(load_method(method), FixedRows)
    return is_sized or method not in BUILT_IN


def _can_run(request: Request, options: dict[str, object]) -> bool:
    """Return whether the method accepts the scenario, and may fit the budget.

    Any other mistake in the request is raised, here or when the runs are planned.
    """
    scenario = request.scenario(memory_budget=options["memory_budget"])
    dataset = request.datasets.load(scenario)
    plan = Runner(scenario, dataset).plan
    method = load_method(str(options["method"]))
    given = {
        k: v
        for k, v in request.single.items()
        if k in SCENARIO_KEYS or k in keys_of(str(options["method"]))
    }
    if "method" not in request.asked and method.refusal(method.Options(), scenario.protocol):
        return False
    runner = Runner(resolve(overlay(given, options)), dataset, plan)
    try:
        runner.checked_extent(dataset, plan)
    except MemoryBudgetError:
        return False
    return True


STUDY = EqualMemory(
    defaults={
        "protocol": ["default"],
        "graph": ["isolated"],
        "memory_budget": ["16KiB", "64KiB", "256KiB", "1MiB", "4MiB"],
    },
    axes=("method", "memory_budget"),
)
