"""The named protocols, which `--protocol` chooses from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from engine.options import Options
from engine.options.training import owner_of, preset_may_set
from engine.scenario.protocol import Protocol, foreign_options, setting_named


@dataclass(frozen=True)
class Preset:
    """Defaults for the protocol's options (`axes`) and for training, as a paper chose them."""

    summary: str
    axes: Mapping[str, Any]
    training: Mapping[str, Any] = field(default_factory=dict)
    published_sizes: Mapping[str, list[int]] = field(default_factory=dict)
    method_options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Defaults that replace those of a built-in method, by the name of the method's module."""
    paper: str = ""
    has_recipe: bool = False
    """Whether its published tables need the recipe of the same name too."""

    def setting_for(self, values: Mapping[str, Any]) -> str:
        """Return the setting of a run with this preset and the user's `values`."""
        return str(values.get("setting", self.axes.get("setting", "class")))

    def axes_for(self, dataset: str, values: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Return the protocol's defaults on a data set, for the setting that `values` choose."""
        setting = self.setting_for(values or {})
        sizing = setting_named(setting).sizing
        axes = {k: v for k, v in self.axes.items() if k not in foreign_options(setting)}
        # The block model is generated in exactly two stages.
        own = {"sizes": self.published_sizes.get(dataset), "periods": {"csbm": 2}.get(dataset)}
        return {**({key: own[key] for key in sizing if own.get(key)} or sizing), **axes}

    def training_for(self, model: type[Options]) -> dict[str, Any]:
        """Return the training defaults that apply to a method with the options of `model`."""
        shared = {key: value for key, value in self.training.items() if preset_may_set(model, key)}
        return shared | {
            key: value
            for module, options in self.method_options.items()
            for key, value in options.items()
            if getattr(owner_of(model, key), "__module__", "") == f"engine.methods.{module}"
        }


_BENCHMARK_AXES = {"graph": "isolated", "view": "local", "leftover": "drop"}
_BENCHMARK_TRAINING = {
    "backbone": "gcn",
    "hidden": 256,
    "layers": 2,
    "readout": "graph",
    "dropout": 0.0,
    "epochs": 200,
    "lr": 0.005,
    "weight_decay": 5e-4,
}


PRESETS = {
    "default": Preset("Class-incremental on a graph that grows.", {}),
    "regnn": Preset(
        "The ReGNN paper: old nodes are gone, in training and at inference.",
        {"graph": "strict", "view": "detached"},
        {"backbone": "sage"},
        {"cora": [2, 2, 3], "citeseer": [2, 2, 2], "amazon-photo": [2, 3, 3]},
        paper="Qi et al., Revealing an Overlooked Challenge in Class-Incremental Graph Learning",
    ),
    "sea-er": Preset(
        "The SEA-ER paper: task-incremental on a graph that grows.",
        {"setting": "task", "leftover": "drop"},
        # The paper names no weight decay, and it would weaken fine-tuning, the baseline.
        {"layers": 2, "readout": "sigmoid", "weight_decay": 0.0},
        paper="On Learnability and Experience Replay Methods for Graph Incremental Learning on "
        "Evolving Graphs",
    ),
    "cglb": Preset(
        "The CGLB benchmark, class-incremental, with no edges between tasks.",
        {**_BENCHMARK_AXES, "average": "macro"},
        {**_BENCHMARK_TRAINING, "balanced": True},
        paper="Zhang et al. 2022, CGLB: Benchmark Tasks for Continual Graph Learning",
        has_recipe=True,
    ),
    "cat": Preset(
        "The CaT paper: as cglb, but micro-averaged and with an unweighted loss.",
        _BENCHMARK_AXES,
        {**_BENCHMARK_TRAINING, "balanced": False},
        paper="Liu et al. 2023, CaT: Balanced Continual Graph Learning with Graph Condensation",
        has_recipe=True,
    ),
    "time": Preset("Tasks are periods of a growing graph, and classes recur.", {"setting": "time"}),
    "domain": Preset("The same classes, in one domain after another.", {"setting": "domain"}),
    "few-shot": Preset(
        "Many labels in the first task, and a few for each later class.",
        {"base_classes": "auto", "shots": 5},
        # Unweighted, joint training would all but ignore the classes that have few labels.
        {"balanced": True},
        method_options={"ridge": {"class_balance": 1.0, "penalty": 30.0}},
    ),
    "online": Preset(
        "Nodes arrive a few at a time, once, and with no task boundaries.",
        {"stream_batch": 10},
        {"epochs": 1},
    ),
}


def describe_preset(name: str) -> dict[str, Any]:
    """Return a preset's summary, paper and defaults as plain data, for listings."""
    preset = PRESETS[name]
    return {
        "name": name,
        "summary": preset.summary,
        "paper": preset.paper,
        "axes": Protocol.pick(preset.axes_for("")).model_dump(),
        "published_sizes": preset.published_sizes,
        "training": preset.training,
        "method_options": preset.method_options,
    }
