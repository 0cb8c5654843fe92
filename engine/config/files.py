"""Config files: TOML with the keys of `ngil run`, and a `[grid]` table for those that vary."""

import json
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

from engine.config.grid import Grid
from engine.config.recipes import recipe_keys
from engine.config.resolution import overlay
from engine.data.options import split_version
from engine.data.paths import typed_path
from engine.errors import UsageError
from engine.options.added import is_complete, upgraded
from engine.scenario.protocol import Protocol
from engine.user_code.stored import FILE_KEYS

_MOST_CONFIG_BYTES = 2**20


def read_toml(path: Path) -> dict[str, Any]:
    """Return the content of a user's TOML file, or raise a `UsageError` that names the fault."""
    try:
        with path.open("rb") as file:
            content = file.read(_MOST_CONFIG_BYTES + 1)
        if len(content) > _MOST_CONFIG_BYTES:
            raise UsageError(f"{path} is over 1 MiB, the limit for a config file.")
        return tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f'{path} is not valid TOML: {error}. Lines look like: dataset = "cora"'
        ) from None


@dataclass(frozen=True)
class ConfigFile:
    """The values of each key in a config file. Paths in it are relative to the file."""

    path: Path
    grid: Grid
    tuned: list[Grid]
    """In a file from `ngil tune`, the seeds of each search with the options that it alone chose."""

    def for_seed(self, seed: int, datasets: list[Any]) -> Grid:
        """Return the values for a run with `seed`, unless its test nodes helped to choose them."""
        for search in self.tuned:
            if seed in search["seed"]:
                return self.grid | search
        is_other_data = not _graphs(datasets) & _graphs(self.grid.get("dataset", []))
        if not self.tuned or (len(self.tuned) == 1 and is_other_data):
            return self.grid
        raise UsageError(
            f"The options in {self.path} were chosen on other seeds than {seed}, whose validation "
            "nodes are among its test nodes. Repeat `ngil tune` with all the --seeds that you will "
            "report, or remove ngil.tuned from the file if you will report no test score."
        )


def _graphs(datasets: list[Any]) -> set[str]:
    return {Path(split_version(str(name))[0]).name for name in datasets}


def read_config_file(path: Path) -> ConfigFile:
    """Read a config file, or raise a `UsageError` that names the fault."""
    fixed = read_toml(path)
    varying, about = fixed.pop("grid", {}), fixed.pop("ngil", None)
    if not isinstance(varying, dict):
        raise UsageError(f"In {path}, grid must be a table: a line [grid], then KEY = [A, B].")
    for key, values in varying.items():
        if not isinstance(values, list) or not values:
            raise UsageError(f"In {path}, {key} under [grid] must be a list, as in {key} = [A, B].")
        if key in fixed:
            raise UsageError(f"In {path}, {key} is both fixed and under [grid]. Keep one.")
    grid = _with_paths(path, {key: [value] for key, value in fixed.items()} | varying)
    match about:
        case {"tuned": [_, *_] as searches, **others} if not others:
            tuned = [_search_in(path, search) for search in searches]
            seeds = [seed for search in tuned for seed in search["seed"]]
            return ConfigFile(path, {"seed": seeds} | grid | _as_stored(path, None, grid), tuned)
    return ConfigFile(path, grid | _as_stored(path, about, grid), [])


def _search_in(path: Path, search: Any) -> Grid:
    match search:
        case {"seeds": [_, *_] as seeds, **chosen}:
            return _with_paths(path, {str(k): [v] for k, v in chosen.items()}) | {"seed": seeds}
    raise UsageError(f"In {path}, each entry of ngil.tuned needs its seeds, as in seeds = [0].")


def _with_paths(path: Path, grid: Grid) -> Grid:
    names = grid.keys() & FILE_KEYS
    return grid | {key: [beside(path, value) for value in grid[key]] for key in names}


def merged_grids(paths: Sequence[Path], typed: Grid, warn: Callable[[str], None]) -> list[Grid]:
    """Return the config files merged in order, and then the `typed` values.

    That is one grid, unless a file from `ngil tune` has other options for each seed.
    """
    files, merged = list(map(read_config_file, paths)), Grid()
    layers = [*(file.grid for file in files), typed]
    for layer in layers:
        _check_presets(merged, layer, warn)
        merged = overlay(merged, layer)
    if not any(file.tuned for file in files):
        return [merged]
    grids: dict[str, Grid] = {}
    for seed in merged["seed"]:
        own = [file.for_seed(seed, merged.get("dataset", [])) for file in files]
        grid: Grid = reduce(overlay, [*own, typed]) | {"seed": []}
        grids.setdefault(repr(grid), grid)["seed"].append(seed)
    return list(grids.values())


def _check_presets(lower: Grid, layer: Grid, warn: Callable[[str], None]) -> None:
    """Say what a new protocol or recipe in `layer` cannot set, because `lower` has set it."""
    sets = {"recipe": sorted(recipe_keys())}
    if "protocol" in lower:
        sets["protocol"] = list(Protocol.model_fields)
    for kind, keys in sets.items():
        if kind not in layer or layer[kind] == lower.get(kind):
            continue
        if is_complete(lower) and not is_complete(layer):
            raise UsageError(
                f"The config file lists every option, so another {kind} would change only its "
                "name. Give the options that you want to keep as flags, or in a shorter file."
            )
        kept = overlay(lower, layer).keys() - layer.keys()
        if fixed := ", ".join(key for key in keys if key in kept):
            warn(f"The {kind} does not change what a config file sets: {fixed}.")


def beside(config_file: Path, value: Any) -> Any:
    """Return a data set's or a method's name, with a file's path taken from `config_file`."""
    if isinstance(value, str) and value.lower().endswith((".npz", ".py")):
        return str(config_file.parent / typed_path(value))
    return value


def _as_stored(path: Path, about: Any, grid: Grid) -> Grid:
    """Return the options that a file from `format_config` implies but does not list."""
    if about is None and not is_complete(grid):
        return {}
    match about:
        case None:
            unset: list[Any] = []
        case {"version": str(), "unset": list(unset), **others} if not others:
            pass
        case _:
            raise UsageError(
                f"In {path}, ngil.version and ngil.unset must stay as `ngil show --config` wrote "
                "them. Restore both lines, or remove both."
            )
    implied = upgraded(dict.fromkeys([*grid, *map(str, unset)]))
    return {key: [value] for key, value in implied.items() if key not in grid}


def format_config(config: Mapping[str, Any], version: str) -> str:
    """Return the text of a config file that repeats a stored run in this and any later version."""
    import tomli_w

    # TOML has no None, and an option that is merely left out would follow its default.
    unset = [key for key, value in config.items() if value is None]
    try:
        body = tomli_w.dumps({key: value for key, value in config.items() if value is not None})
    except TypeError:
        raise UsageError("An option has none in a list, which TOML lacks. Add --json.") from None
    return f'ngil.version = "{version}"\nngil.unset = {json.dumps(unset)}\n\n{body}'
