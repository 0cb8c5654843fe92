"""Grids of runs: values as they are typed, config files, and their expansion into configs."""

import itertools
import json
import math
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from engine.config.resolution import keys_of, method_of, overlay, refuse_key, resolve, unused_keys
from engine.config.run import RunConfig
from engine.data.options import DATA_KEYS
from engine.data.paths import typed_path
from engine.errors import UsageError

Grid = dict[str, list[Any]]
"""For each key, the values that it takes."""

MOST_RUNS = 100_000
_MOST_CONFIG_BYTES = 2**20
_DEEPEST_LIST = 8
_TEXT_KEYS = ("method", "dataset", "protocol")
_WORDS = {"true": True, "false": False, "none": None, "null": None}


def _split(text: str) -> list[str]:
    """Split at the commas that are outside brackets and quotes."""
    parts, depth = [""], 0
    for token in re.findall(r'"[^"]*"|.', text, flags=re.DOTALL):
        depth += (token == "[") - (token == "]")
        if not 0 <= depth <= _DEEPEST_LIST:
            break
        if token == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += token
    if depth:
        raise UsageError(f"The brackets in {text!r} do not match. A list looks like [2,2,3].")
    return [part.strip() for part in parts]


def _parse(text: str) -> Any:
    if text.startswith("[") and text.endswith("]"):
        return [_parse(part) for part in _split(text[1:-1]) if part]
    if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'":
        return text[1:-1]
    if re.fullmatch(r"[+-]?[0-9]{1,30}", text):
        return int(text)
    if re.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?", text):
        return float(text)
    return _WORDS.get(text.lower(), text)


def parse_values(key: str, text: str) -> list[Any]:
    """The values of `key` in `text`: `0.01,0.05` is two, and `[2,2,3]` is one."""
    if key == "seed":
        return list(parse_seeds(text))
    if key == "dataset" and "," in text and Path(text).is_file():
        return [text]
    parts = [part.strip() for part in text.split(",")] if key in _TEXT_KEYS else _split(text)
    if not all(parts):
        raise UsageError(f"{key} has an empty value in {text!r}. Write {key}=A or {key}=A,B.")
    return parts if key in _TEXT_KEYS else [_parse(part) for part in parts]


def parse_seeds(text: str) -> list[int]:
    """`0-2,7` is 0, 1, 2 and 7."""
    seeds: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,12})\s*(?:-\s*([0-9]{1,12})\s*)?", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span:
            raise UsageError(
                f"Cannot read the seeds {text!r}. Give whole numbers from 0, as in 3, 0-4 or 1,5,9."
            )
        _check_size(len(seeds) + len(span))
        seeds += span
    return seeds


def parse_assignments(assignments: Iterable[str]) -> Grid:
    """Read `KEY=VALUE` pairs. A dash in a key is an underscore."""
    grid: Grid = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        key = key.strip().replace("-", "_")
        if not equals or not key:
            raise UsageError(f"--set takes KEY=VALUE, as in budget=0.05, but got {assignment!r}.")
        key = "seed" if key == "seeds" else key
        if key in grid:
            raise UsageError(f"{key} is given twice. For a grid, write {key}=A,B once.")
        grid[key] = parse_values(key, text)
    return grid


def parse_single(assignments: Iterable[str], **flags: Any) -> dict[str, Any]:
    """As `parse_assignments`, where no grid is allowed. Flags that are None were not given."""
    typed = [f"{key}={value}" for key, value in flags.items() if value is not None]
    grid = parse_assignments([*typed, *assignments])
    for key, values in grid.items():
        if len(values) > 1:
            raise UsageError(f"{key} takes one value here. A list goes in brackets: {key}=[a,b].")
    return {key: value for key, (value,) in grid.items()}


def read_config_file(path: Path) -> Grid:
    """Read a TOML file of keys and a `[grid]` table. Paths are relative to the file."""
    try:
        with path.open("rb") as file:
            content = file.read(_MOST_CONFIG_BYTES + 1)
        if len(content) > _MOST_CONFIG_BYTES:
            raise UsageError(f"{path} is over 1 MiB, the limit for a config file.")
        fixed = tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f'{path} is not valid TOML: {error}. Lines look like: dataset = "cora"'
        ) from None

    varying = fixed.pop("grid", {})
    if not isinstance(varying, dict):
        raise UsageError(f"In {path}, grid must be a table: a line [grid], then KEY = [A, B].")
    for key, values in varying.items():
        if not isinstance(values, list) or not values:
            raise UsageError(f"In {path}, {key} under [grid] must be a list, as in {key} = [A, B].")
        if key in fixed:
            raise UsageError(f"In {path}, {key} is both fixed and under [grid]. Keep one.")
    grid: Grid = {key: [value] for key, value in fixed.items()} | varying
    for key in grid.keys() & {"dataset", "method"}:
        grid[key] = [_beside(path, value) for value in grid[key]]
    return grid


def _beside(config_file: Path, value: Any) -> Any:
    if isinstance(value, str) and value.lower().endswith((".npz", ".py")):
        return str(config_file.parent / typed_path(value))
    return value


def _check_size(runs: int) -> None:
    if runs > MOST_RUNS:
        raise UsageError(f"The grid has {runs:,} runs, and the limit is {MOST_RUNS:,}. Split it.")


def expand(*layers: Mapping[str, list[Any]]) -> list[RunConfig]:
    """Every distinct run of a grid, seeds varying fastest. Later layers beat earlier ones."""
    grid: Grid = {}
    for layer in layers:
        grid = overlay(grid, layer)
    method_of(grid)
    methods = [str(method) for method in grid.pop("method")]
    accepted = {method: keys_of(method) | DATA_KEYS for method in methods}
    if foreign := grid.keys() - set().union(*accepted.values()):
        raise refuse_key(min(foreign), methods)

    order = sorted(grid, key=lambda key: key == "seed")
    keys = {method: [key for key in order if key in accepted[method]] for method in methods}
    _check_size(sum(math.prod(len(grid[key]) for key in own) for own in keys.values()))
    runs = [
        {"method": method, **dict(zip(own, values, strict=True))}
        for method, own in keys.items()
        for values in itertools.product(*(grid[key] for key in own))
    ]
    # A key that some run uses is left out of the others. One that none uses stays, to be refused.
    used = [run.keys() - unused_keys(run) for run in runs]
    idle = grid.keys() - set().union(*used)
    configs = (
        resolve({key: run[key] for key in run if key in own | idle})
        for run, own in zip(runs, used, strict=True)
    )
    return list({json.dumps(config.flat()): config for config in configs}.values())
