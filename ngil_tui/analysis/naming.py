"""The shortest labels that distinguish groups, and the headings of their tables."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from engine.options.added import upgraded
from ngil_tui.analysis.groups import Group, distinguishing
from ngil_tui.analysis.report import differing, plugin_text
from ngil_tui.common.text import short_name, value_text


def _method(group: Group) -> str:
    return short_name(group.first.run.config["method"])


def _options(group: Group) -> dict[str, Any]:
    return distinguishing(group.first.run.config) | plugin_text(group.first.run)


def _varying(configs: Iterable[dict[str, Any]]) -> set[str]:
    return set(differing(list(configs), absent_differs=False))


def _options_text(options: dict[str, Any]) -> str:
    return " ".join(f"{key}={value_text(value)}" for key, value in options.items())


def label_groups(protocols: Sequence[Sequence[Group]], *, named: bool) -> None:
    """Set each group's label: its method, and the options that distinguish it from the others.

    `protocols` has a list of groups for each table. A method shows the same options in every table,
    so that rows line up. With `named`, a label starts with the run's name.
    """
    shown: dict[str, set[str]] = defaultdict(set)
    for groups in protocols:
        configs = defaultdict(list)
        for group in groups:
            configs[_method(group)].append(_options(group))
        unshared = _varying(config for own in configs.values() for config in own)
        for method, own in configs.items():
            shown[method] |= _varying(own)
        for group in groups:
            shown[_method(group)] |= unshared & group.first.run.changes.keys()
    for groups in protocols:
        for group in groups:
            config, keys = _options(group), shown[_method(group)]
            options = _options_text({key: value for key, value in config.items() if key in keys})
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


def shared_changes(groups: Sequence[Group]) -> dict[str, Any]:
    """Return the non-default options that are equal in all groups which have them."""
    unshared = _varying(upgraded(group.first.run.config) for group in groups)
    return {
        k: v for group in groups for k, v in group.first.run.changes.items() if k not in unshared
    }


def describe(groups: Sequence[Group]) -> str:
    """Return the protocol, the view and the shared non-default options of `groups`, as a phrase."""
    config = groups[0].first.run.config
    words = [f"protocol {config['protocol']}", f"{groups[0].view} view"]
    return ", ".join(filter(None, [*words, _options_text(shared_changes(groups))]))


def headings(protocols: Sequence[Sequence[Group]]) -> list[str]:
    """Return a heading for each list of groups: its data set, and more if two share a data set."""
    runs, changes = [g[0].first.run for g in protocols], [shared_changes(g) for g in protocols]
    names = [short_name(run.config["dataset"]) for run in runs]
    keys = dict.fromkeys(key for each in changes for key in each)
    suffixes = [
        [run.config["protocol"] for run in runs],
        *([_options_text({k: each[k]} if k in each else {}) for each in changes] for k in keys),
        [str(run.fingerprint) for run in runs],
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
