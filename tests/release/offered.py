"""All that a program may rely on, a name a line: commands, flags, options, JSON keys and Python."""

import inspect
import json
import re
from functools import reduce
from importlib import import_module
from pathlib import Path

from typer.main import get_command

from engine.config.resolution import keys_of
from engine.data.options import DATA_KEYS
from engine.data.sources import dataset_names
from engine.methods.catalog import BUILT_IN
from engine.options import BACKBONES
from engine.scenario.presets import PRESETS
from ngil_tui import api
from ngil_tui.cli.app import app

PINNED = Path(__file__).parent / "offered.txt"
FOR_PLUGINS = {
    "engine.methods.base": "Method.learn Method.predict Method.refusal Method.settle "
    "Method.working_bytes",
    "engine.methods.gradient": "GradientMethod.build_model GradientMethod.batches "
    "GradientMethod.losses GradientMethod.prepare GradientMethod.step GradientMethod.consolidate",
    "engine.methods.bare": "Bare.terms Bare.losses_from Bare.node_losses",
    "engine.methods.anchoring": "Anchored.importance",
    "engine.methods.context": "Context.rng Context.steps Context.log",
    "engine.methods.replay.base": "Replay.select",
    "engine.methods.replay.memory": "by_id",
    "engine.methods.replay.selection": "best_by_class",
    "engine.scenario.task": "Task Labelled",
}
JSON_COMMANDS = [
    "run --method ridge,bare --dataset csbm --protocol time --seeds 0-2 --epochs 1 --threads 1 "
    "--set width=16 --set nodes=40 --set features=4 --set p_stage=0.1",
    "compare run1-run6",
    "compare run1 run2",
    "export run1-run6",
    "predict run1 --nodes 0",
    "data info csbm --protocol time",
    "reproduce regnn-table7 --dry-run",
    "study sparsity --seeds 0",
    "store usage",
    "methods",
    "protocols",
    "datasets",
    "doctor",
]
# Below these, the keys are a run's options or other data, and no part of the format.
_OPEN = {"config", "axes", "versions", "options", "rows", "published_sizes"}


def pinned():
    return set(PINNED.read_text().splitlines())


def pin(found):
    PINNED.write_text("".join(f"{name}\n" for name in sorted(found | pinned())))


def names():
    shared = set.intersection(*(set(keys_of(method)) for method in BUILT_IN))
    return {
        *_commands(get_command(app), "ngil"),
        *(f"option {key}" for key in shared | DATA_KEYS),
        *(f"method {name}: {key}" for name in BUILT_IN for key in keys_of(name) - shared),
        *(f"protocol {name}" for name in PRESETS),
        *(f"backbone {name}" for name in BACKBONES),
        *(f"dataset {name}" for name in dataset_names() if name not in ("shop", "catalogue")),
        *(line for name in api.__all__ for line in _python(f"api.{name}", getattr(api, name))),
        *(
            line
            for module, paths in FOR_PLUGINS.items()
            for path in paths.split()
            for line in _python(
                f"{module}.{path}", reduce(getattr, path.split("."), import_module(module))
            )
        ),
    }


def json_keys(output_of):
    """`output_of(*words)` runs a command on an empty store, and gives what it prints."""
    found = set()
    for command in JSON_COMMANDS:
        words = command.split()
        name = " ".join(words[: 2 if words[0] in ("data", "store") else 1])
        printed = output_of(*words, "--json")
        documents = printed.splitlines() if name == "run" else [printed]
        found |= {f"json {name} {key}" for text in documents for key in _keys(json.loads(text))}
    return found


def _commands(command, name):
    yield name
    arguments = [each.name for each in command.params if each.param_type_name == "argument"]
    yield from (f"{name} argument {place}" for place in range(1, len(arguments) + 1))
    for each in command.params:
        if each.param_type_name == "option":
            yield from (f"{name} {flag}" for flag in each.opts + each.secondary_opts)
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from _commands(subcommand, f"{name} {word}")


def _python(name, value):
    """A parameter is pinned with its place, unless it must be named, and with its need."""
    yield f"python {name}"
    if inspect.isclass(value):
        assigned = re.findall(r"self\.(\w+)(?=[^\n(]* = )", inspect.getsource(value))
        members = {*vars(value), *inspect.get_annotations(value), *assigned}
        for member in (member for member in members if not member.startswith("_")):
            yield from _python(f"{name}.{member}", getattr(value, member, None))
    elif callable(value):
        for place, each in enumerate(inspect.signature(value).parameters.values()):
            where = "named" if each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) else place
            yield f"python {name}({where}: {each.name}{'' if each.default is each.empty else '=…'})"


def _keys(value, path=""):
    if isinstance(value, list):
        return {key for item in value for key in _keys(item, f"{path}[]")}
    if not isinstance(value, dict):
        return set()
    found = {f"{path}.{key}" for key in value}
    for key in value.keys() - _OPEN:
        # These repeat what `run` prints, or what stands beside them.
        if key not in ("runs", "detached", "run3", "run4", "run5", "run6"):
            found |= _keys(value[key], f"{path}.{key}")
    return found
