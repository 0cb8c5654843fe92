"""Recipes: the options with which a benchmark's code, or a method's paper, trains.

The benchmarks' values were read in QueuQ/CGLB at 0c72c93 and superallen13/CaT-CGL at 43d6fcf, and
in the code that later authors built on those. docs/recipes.md lists what a recipe leaves out.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from engine.config.run import RunOptions
from engine.errors import UsageError, unknown
from engine.methods.catalog import BUILT_IN, load_method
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
    exceptions: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Values that the source states for one graph only, under the key "METHOD on DATASET"."""

    def options_for(self, method: type["Method"], dataset: str) -> dict[str, Any]:
        """Return the values that the recipe gives to the options of `method`."""
        model, name = method.Options, _built_in_parent(method)
        own = {**self.methods.get(name, {}), **self.exceptions.get(f"{name} on {dataset}", {})}
        shared = {key: value for key, value in self.shared.items() if preset_may_set(model, key)}
        return shared | {
            key: value
            for key, value in own.items()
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
_FROM_MEMORY = _CAT_MEMORY | {"neighbours": False, "train_on": "memory", "old_margin": 0.0}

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
                "space": "features",
                "coverage_distance": 0.5,
                "neighbours": False,
                "train_on": "task+memory",
                "old_margin": 0.0,
            },
            "tem": {"budget": "400/class", "old_margin": 0.0},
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
                    "label_held_out": True,
                    "feature_lr": 0.001,
                },
                **{"hidden": 512, "layers": 3, "lr": 0.001, "keep_optimiser": False},
            },
        },
    ),
    "paper": Recipe(
        "The method as its paper states it, without ngil's improvements.",
        {},
        {
            "regnn": {
                **{"optimiser": "sgd", "lr": 0.01, "epochs": 100, "batch_size": 128, "batches": 0},
                **{"balanced": False, "sampled_outputs": 0},
                **{"distil": False, "centre_codes": False, "replay_margin": 0.0},
                # The paper states neither its sizes nor how many neighbours it samples.
                **{"hidden": 64, "latent": 32, "fanout": 25},
            },
            "sea-er": {
                "selector": "farthest",
                "match_block": 0,
                "unit_mean": False,
                "old_margin": 0.0,
            },
        },
        {"regnn on amazon-photo": {"lr": 0.005}},
    ),
}


def recipe_options(run: RunOptions) -> dict[str, Any]:
    """Return what the run's recipe sets for its method, which is nothing without a recipe."""
    if run.recipe is None:
        return {}
    if run.recipe not in RECIPES:
        raise UsageError(unknown("recipe", run.recipe, RECIPES))
    return RECIPES[run.recipe].options_for(load_method(run.method), run.dataset)


def recipe_keys() -> set[str]:
    """Return every option that some recipe sets."""
    parts = (part for each in RECIPES.values() for part in (each.shared, *each.methods.values()))
    return {key for part in parts for key in part}


def recipe_notes(run: RunOptions) -> list[str]:
    """Return a sentence for the log if the run's recipe does not have its method."""
    name = run.recipe
    if not name or _built_in_parent(load_method(run.method)) in RECIPES[name].methods:
        return []
    keys = ", ".join(recipe_options(run))
    effect = f"sets only the options that its methods share: {keys}" if keys else "has no effect"
    if name not in PRESETS:
        return [f"The recipe {name} is for {' and '.join(RECIPES[name].methods)}, so it {effect}."]
    return [f"The benchmark {name} does not have this method, so its recipe {effect}."]


def describe_with_recipe(preset: str) -> dict[str, Any]:
    """Return `describe_preset`, with its benchmark's or paper's recipe as plain data, or None."""
    recipe, paper = None, RECIPES["paper"]
    if preset in RECIPES:
        recipe = {"name": preset, **vars(RECIPES[preset])}
    elif preset in paper.methods:
        every = {**paper.methods, **paper.exceptions}
        own = {name: values for name, values in every.items() if name.startswith(preset)}
        recipe = {"name": "paper", **vars(paper), "methods": own}
    return describe_preset(preset) | {"recipe": recipe}
