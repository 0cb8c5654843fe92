"""The shortest labels that distinguish groups, and the headings of their tables."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from engine.config.recipes import recipe_keys
from engine.options.added import upgraded
from engine.scenario.protocol import view_axes
from ngil_tui.analysis import coverage
from ngil_tui.analysis.comparison import differing, plugin_text
from ngil_tui.analysis.groups import Group, distinguishing
from ngil_tui.common.text import short_name, value_text

# `describe` states the view that is shown, and a group's seeds each have their own parent.
_NOT_SHARED = ("view", "views", "view_walks", "parent")


def _method(group: Group) -> str:
    return short_name(group.first.run.config["method"])


def _options(group: Group) -> dict[str, Any]:
    return distinguishing(group.first.run.config) | plugin_text(group.first.run)


def _varying(configs: Iterable[dict[str, Any]]) -> set[str]:
    return set(differing(list(configs), absent_differs=False))


def options_text(options: dict[str, Any]) -> str:
    """Return `options` as they are typed after `--set`."""
    return " ".join(f"{key}={value_text(value)}" for key, value in options.items())


def label_groups(
    protocols: Sequence[Sequence[Group]], *, named: bool, without: str | None = None
) -> None:
    """Set each group's label: its method, and the options that distinguish it from the others.

    `protocols` has a list of groups for each table. A method shows the same options in every table,
    so that rows line up. With `named`, a label starts with the run's name. No label
    shows the option `without`.
    """
    shown: dict[str, set[str]] = defaultdict(set)
    for groups in protocols:
        configs = defaultdict(list)
        for group in groups:
            configs[_method(group)].append(_options(group))
        unshared = _varying(config for own in configs.values() for config in own)
        changed = {key for group in groups for key in group.first.run.changes}
        for method, own in configs.items():
            # The recipe stands for the options that it sets, unless a run changed them.
            by_recipe = recipe_keys() - changed if "recipe" in _varying(own) else set()
            shown[method] |= _varying(own) - by_recipe
        for group in groups:
            shown[_method(group)] |= unshared & {*group.first.run.changes, "protocol", "dataset"}
    for groups in protocols:
        for group in groups:
            config, keys = _options(group), shown[_method(group)] - {without}
            # Under --view, a plain `view=` would read as the view of the scores beside it.
            renamed = {"view": "headline_view"} if config["view"] != group.view else {}
            options = options_text({renamed.get(k, k): v for k, v in config.items() if k in keys})
            group.label = f"{_method(group)} {options}".rstrip()
            if named and group.first.run.name:
                group.label = f"{group.first.run.name} ({group.label})"
        if named:
            _extend_repeated(groups, lambda group: f"seed={min(group.by_seed)}")
        _extend_repeated(groups, lambda group: f"({group.first.label})")


def _extend_repeated(groups: Sequence[Group], suffix: Callable[[Group], str]) -> None:
    counts = Counter(group.label for group in groups)
    for group in groups:
        if counts[group.label] > 1:
            group.label += f" {suffix(group)}"


def _shared_changes(groups: Sequence[Group]) -> dict[tuple[str, ...], dict[str, Any]]:
    """Return the non-default options that are equal in all groups which have them.

    They are listed under the methods that have them, or under () if all groups do.
    """
    configs = [upgraded(group.first.run.config) for group in groups]
    # Each seed of a row may have been tuned apart.
    tuned = [report.run.config for group in groups if group.note for report in group.runs]
    left_out = _varying(configs + tuned).union(_NOT_SHARED)
    shared: dict[tuple[str, ...], dict[str, Any]] = {(): {}}
    for key, value in (pair for group in groups for pair in group.first.run.changes.items()):
        if key not in left_out:
            having = [short_name(config["method"]) for config in configs if key in config]
            methods = () if len(having) == len(configs) else tuple(dict.fromkeys(having))
            shared.setdefault(methods, {})[key] = value
    return shared


def _each(groups: Sequence[Group], key: str) -> str:
    """Return the groups' values of `key`. Different names can stand for one graph or protocol."""
    return " or ".join(dict.fromkeys(short_name(g.first.run.config[key]) for g in groups))


def _view(groups: Sequence[Group]) -> str:
    group = groups[0]
    axes = view_axes(group.view, group.first.run.config.get("view_walks", 0))
    return f"{axes.pop('view')} view" + (f" with {options_text(axes)}" if axes else "")


def _coverage(groups: Sequence[Group]) -> str:
    return coverage.describe([report.run for group in groups for report in group.runs])


def describe(groups: Sequence[Group], without: str | None = None) -> str:
    """Return the protocol, view, shared options and missing test nodes of `groups`, as a phrase."""
    options = (
        text + (f" for {' and '.join(methods)}" if methods else "")
        for methods, each in _shared_changes(groups).items()
        if (text := options_text({key: value for key, value in each.items() if key != without}))
    )
    inherited = groups[0].first.run.config.get("parent_tasks")
    continued = f"continued after task {inherited}" if inherited else ""
    protocol = f"protocol {_each(groups, 'protocol')}"
    words = [protocol, _view(groups), continued, *options, _coverage(groups)]
    return ", ".join(filter(None, words))


def headings(protocols: Sequence[Sequence[Group]], values: Sequence[str] = ()) -> list[str]:
    """Return a heading for each list of groups: its data set, and more if two share a data set.

    `values` are texts to add to each, for an option that is across the table.
    """
    names = [_each(groups, "dataset") for groups in protocols]
    names = list(map(", ".join, zip(names, values, strict=True))) if values else names
    changes = [_shared_changes(groups)[()] for groups in protocols]
    keys = dict.fromkeys(key for each in changes for key in each)
    suffixes = [
        [_each(groups, "protocol") for groups in protocols],
        list(map(_view, protocols)),
        list(map(_coverage, protocols)),
        *([options_text({k: each[k]} if k in each else {}) for each in changes] for k in keys),
        [str(groups[0].first.run.fingerprint) for groups in protocols],
        [groups[0].first.label for groups in protocols],
    ]
    for suffix in suffixes:
        seen = defaultdict(set)
        for name, part in zip(names, suffix, strict=True):
            seen[name].add(part)
        names = [
            f"{name}, {part}" if part and len(seen[name]) > 1 else name
            for name, part in zip(names, suffix, strict=True)
        ]
    return names
