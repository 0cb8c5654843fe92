"""How a config departs from what its method, data set and protocol give by default."""

from typing import Any

from engine.config.run import RunConfig
from engine.options import Options
from engine.scenario.protocol import PRESETS


def departures(config: RunConfig) -> dict[str, Any]:
    """Of the data's, the protocol's and the method's options. An unset one is not listed."""
    preset, options = PRESETS[config.run.protocol], config.options
    training = {key: value for key, value in preset.training.items() if options.leaves_open(key)}
    return (
        _changed(config.data, {})
        | _changed(config.protocol, preset.axes_for(config.run.dataset))
        | _changed(options, training)
    )


def _changed(options: Options, preset: dict[str, Any]) -> dict[str, Any]:
    fields = type(options).model_fields.items()
    defaults = {key: field.get_default(call_default_factory=True) for key, field in fields} | preset
    # By repr, as a budget of 1 is one node and a budget of 1.0 is all of them.
    return {
        key: value
        for key, value in options.model_dump().items()
        if value is not None and repr(value) != repr(defaults[key])
    }
