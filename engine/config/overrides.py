"""The options in which a config differs from the defaults."""

from typing import Any

from engine.config.resolution import training_defaults
from engine.config.run import RunConfig
from engine.options import Options
from engine.scenario.presets import PRESETS


def overrides(config: RunConfig) -> dict[str, Any]:
    """Return the recipe, and the data set's, protocol's and method's options that were changed."""
    run = config.run
    return (
        ({"recipe": run.recipe} if run.recipe else {})
        | _changed(config.data, {})
        | _changed(config.protocol, PRESETS[run.protocol].axes_for(run.dataset))
        | _changed(config.options, training_defaults(run, type(config.options)))
    )


def _changed(options: Options, preset: dict[str, Any]) -> dict[str, Any]:
    fields = type(options).model_fields.items()
    defaults = {key: field.get_default(call_default_factory=True) for key, field in fields} | preset
    # A validated default may depend on the other options.
    for key in (key for key, field in fields if field.validate_default):
        defaults[key] = getattr(options.pick(options.model_dump(exclude={key})), key)
    # Values are compared by repr, as a budget of 1 is one node and a budget of 1.0 is all of them.
    return {
        key: value
        for key, value in options.model_dump().items()
        if value is not None and repr(value) != repr(defaults[key])
    }
