"""Recipes: the options with which a benchmark's own code trains each of its methods.

The values were read in QueuQ/CGLB at 0c72c93 and superallen13/CaT-CGL at 43d6fcf, and in the code
that the authors of later methods built on those. docs/recipes.md lists what a recipe leaves out.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from engine.errors import UsageError, unknown
from engine.methods.catalog import BUILT_IN
from engine.options.training import owner_of, preset_may_set
from engine.scenario.presets import PRESETS, describe_preset

if TYPE_CHECKING:
    from engine.methods.base import Method


@dataclass(frozen=True)
class Recipe:
    """Defaults for the options of training. It sets nothing of the protocol."""

    summary: str
    shared: Mapping[str, Any]
    """For every method that has these options, and no default of its own for them."""
    methods: Mapping[str, Mapping[str, Any]]
    """For each of the benchmark's methods, and for the plugins that inherit from it."""

    def options_for(self, method: type["Method"]) -> dict[str, Any]:
        """Return the values that the recipe gives to the options of `method`."""
        model = method.Options
        shared = {key: value for key, value in self.shared.items() if preset_may_set(model, key)}
        return shared | {
            key: value
            for key, value in self.methods.get(_built_in_parent(method), {}).items()
            if key in model.model_fields and owner_of(model, key).__module__.startswith("engine.")
        }


def _built_in_parent(method: type["Method"]) -> str:
    """Return the name of `method` if it is built in, and else that of its nearest such parent."""
    names = {path: name for name, path in BUILT_IN.items()}
    paths = (f"{kind.__module__}:{kind.__name__}" for kind in method.__mro__)
    return next((names[path] for path in paths if path in names), "")


_PENALTY = {"own_classes": False, "squared_batch_gradient": True, "strength": 1e4}
_MAS = _PENALTY | {"latest_anchor": True}
# In both benchmarks the L1 term is computed from detached gradients, and so has no effect.
_TWP = _PENALTY | {"topology": 1.0, "sparsity": 0.0}
_GEM = {"margin": 0.5, "project_update": False, "old_classes_only": True}
_WITHOUT_REPLAY = {"lr": 0.01}
_CAT_MEMORY = {"budget": 0.01, "proportional_budget": True}
_FROM_MEMORY = _CAT_MEMORY | {"neighbours": False, "train_on": "memory"}

RECIPES = {
    "cglb": Recipe(
        "Training as in the CGLB benchmark's code.",
        {**PRESETS["cglb"].training, "backbone": "gcn-sum", "keep_optimiser": True},
        {
            "bare": {},
            "joint": {"retrain": True},
            "ewc": _PENALTY,
            "mas": _MAS,
            "twp": _TWP,
            # Its loss has λ = 1 and no factor T², which `strength` is multiplied by.
            "lwf": {"own_classes": False, "temperature": 2.0, "strength": 1 / 2**2},
            "gem": _GEM | {"budget": 100},
            "er-gnn": {
                "budget": "100/class",
                "selector": "coverage",
                "coverage_distance": 0.5,
                "neighbours": False,
                "train_on": "task+memory",
            },
            "tem": {"budget": "400/class"},
            "delome": {
                "budget": "60/class",
                "balanced": False,
                "own_features": False,
                "encoders": 900,
                "feature_lr": 1e-4,
            },
            "tpp": {},
        },
    ),
    "cat": Recipe(
        "Training as in the CaT paper's code, with the settings of its Table 2.",
        {**PRESETS["cat"].training, "epochs": 500, "keep_optimiser": True},
        {
            "bare": _WITHOUT_REPLAY,
            "joint": {"retrain": False},
            "ewc": _WITHOUT_REPLAY | _PENALTY | {"strength": 1e5},
            "mas": _WITHOUT_REPLAY | _MAS | {"balanced": True},
            "twp": _WITHOUT_REPLAY
            | _TWP
            | {"backbone": "gat", "attention_heads": 8, "dropout": 0.5},
            "lwf": _WITHOUT_REPLAY
            | {"own_classes": False, "temperature": 20.0, "strength": 10 / 20**2},
            "gem": _WITHOUT_REPLAY | _GEM | {"budget": 20, "neighbours": False},
            "er-gnn": _FROM_MEMORY | {"selector": "mean", "space": "embeddings"},
            "ssm": _FROM_MEMORY,
            "cat": {
                **_CAT_MEMORY,
                **{
                    "own_features": False,
                    "encoders": 3000,
                    "encoder_width": 512,
                    "encoder_layers": 1,
                },
                **{"encoder_relu": True, "weigh_classes": False, "feature_lr": 0.001},
            },
            "puma": {
                **_CAT_MEMORY,
                **{
                    "own_features": False,
                    "encoders": 100,
                    "encoder_width": 4096,
                    "updates": 10,
                    "feature_lr": 0.001,
                },
                **{"hidden": 512, "layers": 3, "lr": 0.001, "keep_optimiser": False},
            },
        },
    ),
}


def recipe_options(name: str | None, method: type["Method"]) -> dict[str, Any]:
    """Return what the recipe `name` sets for `method`, which is nothing if it is None."""
    if name is not None and name not in RECIPES:
        raise UsageError(unknown("recipe", name, RECIPES))
    return RECIPES[name].options_for(method) if name else {}


def recipe_keys() -> set[str]:
    """Return every option that some recipe sets."""
    parts = (part for each in RECIPES.values() for part in (each.shared, *each.methods.values()))
    return {key for part in parts for key in part}


def recipe_notes(name: str | None, method: type["Method"]) -> list[str]:
    """Return a sentence for the log if the recipe's benchmark does not have `method`."""
    if not name or _built_in_parent(method) in RECIPES[name].methods:
        return []
    keys = ", ".join(recipe_options(name, method))
    effect = f"sets only the options that its methods share: {keys}" if keys else "has no effect"
    return [f"The benchmark {name} does not have this method, so its recipe {effect}."]


def describe_with_recipe(preset: str) -> dict[str, Any]:
    """Return `describe_preset`, with the recipe of the same name as plain data, or None."""
    recipe = {"name": preset, **vars(RECIPES[preset])} if preset in RECIPES else None
    return describe_preset(preset) | {"recipe": recipe}
