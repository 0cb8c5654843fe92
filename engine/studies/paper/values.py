"""Read the options of a run as an experiment file gives them: one value, or a list of several."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args, get_origin

from engine.config.files import beside
from engine.config.grid import Grid, parse_seeds, parse_values
from engine.errors import UsageError
from engine.methods.catalog import load_method
from engine.scenario.protocol import Protocol

_NAMES = ("method", "dataset", "protocol")


def seeds_of(given: Any) -> list[int]:
    """Return the distinct seeds in a number, a list of numbers, or a text such as `0-4`."""
    parts = given if isinstance(given, list) else [given]
    return list(dict.fromkeys(parse_seeds(",".join(map(str, parts)))))


def as_grid(path: Path, given: Mapping[str, Any], method: str | None = None) -> Grid:
    """Return the values of each key in `given`, a table of the file `path`.

    A list is several values, unless the option of the protocol or of `method` is itself a list.
    Then a list of lists is several, and so is any list in the table `grid`.
    """
    given = {key.replace("-", "_"): value for key, value in given.items()}
    varying = given.pop("grid", {})
    if not isinstance(varying, dict) or not all(isinstance(v, list) for v in varying.values()):
        raise UsageError("grid must be a table of lists, as in grid = { periods = [2, 5] }.")
    if twice := (given.keys() & varying.keys()) or (
        {"seed"} if {"seed", "seeds"} <= {*given, *varying} else ()
    ):
        raise UsageError(f"{min(twice)} is given twice. Keep one.")
    grid = {key: _values(key, value, method) for key, value in given.items()} | varying
    if "seeds" in grid:
        grid["seed"] = grid.pop("seeds")
    for key, values in grid.items():
        if not values:
            raise UsageError(f"{key} is an empty list. Give it a value, or leave it out.")
        own = (
            seeds_of(values)
            if key == "seed"
            else [beside(path, v) if key in _NAMES else v for v in values]
        )
        grid[key] = list({repr(value): value for value in own}.values())
    return grid


def _values(key: str, value: Any, method: str | None) -> list[Any]:
    if isinstance(value, str):
        # TOML has no None.
        return parse_values(key, value) if key in _NAMES or value == "none" else [value]
    if not isinstance(value, list):
        return [value]
    fields = Protocol.model_fields | (load_method(method).Options.model_fields if method else {})
    is_one = key in fields and _takes_a_list(fields[key].annotation)
    if is_one and not any(isinstance(each, list) for each in value):
        return [value]
    return [None if each == "none" else each for each in value]


def _takes_a_list(kind: Any) -> bool:
    return list in (kind, get_origin(kind)) or any(map(_takes_a_list, get_args(kind)))
