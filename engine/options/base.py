"""The base class of every option model."""

from collections.abc import Mapping
from typing import Any, Literal, Self, get_args, get_origin

from pydantic import (
    BaseModel,
    ConfigDict,
    ValidationError,
)

from engine.errors import UsageError


class Options(BaseModel):
    """A set of options that is immutable and strictly typed, and refuses unknown keys."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", strict=True, allow_inf_nan=False, defer_build=True
    )

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> Self:
        """Build the model from its own keys in `values`. A wrong value raises a `UsageError`."""
        try:
            return cls(**{key: values[key] for key in cls.model_fields if key in values})
        except ValidationError as error:
            raise UsageError(cls._explain(error, values)) from None

    @classmethod
    def _explain(cls, error: ValidationError, values: Mapping[str, Any]) -> str:
        problem = error.errors()[0]
        reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it must")
        if not problem["loc"]:
            return f"{reason}."
        key = str(problem["loc"][0])
        if problem["type"] == "list_type":
            reason = f"it must be a list in brackets, as in {key}=[a,b]"
        meaning = cls.model_fields[key].description or ""
        return f"Cannot use {key} = {values.get(key)!r}: {reason}. {meaning}".strip()


def describe_options(model: type[Options]) -> dict[str, dict[str, Any]]:
    """Return each option's default, its help text, and its choices if they can be listed."""
    described = {}
    for key, field in model.model_fields.items():
        listed = get_args(field.annotation) if get_origin(field.annotation) is Literal else None
        choices = (True, False) if field.annotation is bool else listed or field.examples
        described[key] = {
            "default": None
            if field.is_required()
            else field.get_default(call_default_factory=True),
            "help": field.description or "",
            "choices": choices and list(choices),
        }
    return described
