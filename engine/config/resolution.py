"""From the values that a user gave to the complete config of one run."""

from collections.abc import Mapping
from typing import Any

from engine.config.run import Lineage, RunConfig, RunOptions
from engine.data.options import DATA_KEYS, GENERATOR_OPTIONS, data_options
from engine.errors import UsageError, unknown
from engine.events import OWN_LOOP
from engine.methods.catalog import BUILT_IN, METHODS, load_method
from engine.options import Options
from engine.scenario.protocol import PRESETS, Protocol, unused_axes

_TASK_SIZE_KEYS = {"sizes", "classes_per_task", "periods"}


def keys_of(method: str) -> set[str]:
    """Every key that a run of `method` accepts, but for those of `data_options`."""
    models = (RunOptions, Protocol, load_method(method).Options)
    return {key for model in models for key in model.model_fields}


def unused_keys(values: Mapping[str, Any]) -> set[str]:
    """Those of `values` that belong to another data set, or to another setting."""
    preset = PRESETS.get(str(values.get("protocol")), PRESETS["default"])
    own = {*data_options(str(values.get("dataset"))).model_fields, *keys_of(method_of(values))}
    setting = values.get("setting", preset.axes.get("setting"))
    return values.keys() & (DATA_KEYS - own | unused_axes(setting))


def overlay(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
    """`upper` over `lower`, where one way of sizing tasks replaces the others."""
    sized = any(upper.get(key) not in (None, [None]) for key in _TASK_SIZE_KEYS)
    replaced = _TASK_SIZE_KEYS if sized else set()
    return {key: value for key, value in lower.items() if key not in replaced} | dict(upper)


def refuse_key(key: str, methods: list[str]) -> UsageError:
    """The error for a key that none of `methods` has."""
    if key in DATA_KEYS:
        return _refuse_data_key(key)
    if key in Lineage.model_fields:
        return UsageError(
            f"{key!r} belongs to a run that continues another. Start one with `ngil continue`, "
            "or repeat one with `ngil rerun`."
        )
    names = " or ".join(methods)
    if owners := [method for method in BUILT_IN if key in keys_of(method)]:
        return UsageError(
            f"{names} has no option {key!r}; it belongs to {', '.join(owners)}. "
            f"Remove it, or see `ngil methods {methods[0]}`."
        )
    known = set().union(*map(keys_of, methods))
    where = f"`ngil methods {methods[0]}` and `ngil protocols` list the options"
    return UsageError(unknown("option", key, known, where))


def _refuse_data_key(key: str) -> UsageError:
    owners = [name for name, model in GENERATOR_OPTIONS.items() if key in model.model_fields]
    return UsageError(
        f"{key!r} is an option of --dataset {', '.join(owners)} only. Remove it, or choose such "
        "a data set."
    )


def method_of(values: Mapping[str, Any]) -> str:
    if "method" not in values:
        raise UsageError(f"Name a method, as in --method regnn. Choose from: {', '.join(METHODS)}.")
    return str(values["method"])


def refuse_own_loop(method: str) -> None:
    if method.startswith(OWN_LOOP):
        raise UsageError(
            f"{method} stands for a training loop in your own script, whose model ngil does not "
            "hold. Use that script."
        )


def resolve(values: Mapping[str, Any]) -> RunConfig:
    """Check `values` and fill in the rest: the method's own defaults, then the preset's."""
    refuse_own_loop(name := method_of(values))
    method, run = load_method(name), RunOptions.pick(values)
    of_data = data_options(run.dataset).model_fields.keys()
    if foreign := values.keys() - keys_of(name) - of_data - Lineage.model_fields.keys():
        raise refuse_key(min(foreign), [name])
    if shared := of_data & keys_of(name):
        raise UsageError(
            f"{name} and {run.dataset} both have an option {min(shared)!r}. Rename the method's."
        )
    protocol, preset = _protocol(run, values), PRESETS[run.protocol]
    training = {key: v for key, v in preset.training.items() if method.Options.leaves_open(key)}
    options = method.Options.pick(training | dict(values))
    if reason := method.refusal(options, protocol):
        raise UsageError(f"{name} cannot run this way: {reason}.")
    lineage = Lineage.pick(values) if "parent" in values else None
    return RunConfig(run, protocol, options, data_options(run.dataset).pick(values), lineage)


def resolve_scenario(values: Mapping[str, Any]) -> tuple[RunOptions, Protocol, Options]:
    """As `resolve`, for the graph and its tasks alone: the last part is the data's options."""
    run = RunOptions.pick({**values, "method": ""})
    data = data_options(run.dataset)
    known = {"dataset", "protocol", "seed", *Protocol.model_fields, *data.model_fields}
    if key := min(values.keys() - known, default=None):
        raise (
            _refuse_data_key(key) if key in DATA_KEYS else UsageError(unknown("option", key, known))
        )
    return run, _protocol(run, values), data.pick(values)


def _protocol(run: RunOptions, values: Mapping[str, Any]) -> Protocol:
    if run.protocol not in PRESETS:
        raise UsageError(unknown("protocol", run.protocol, PRESETS))
    axes = PRESETS[run.protocol].axes_for(run.dataset, values.get("setting"))
    return Protocol.pick(overlay(axes, values))
