"""Terminal descriptions of methods and protocols, and of options with their defaults."""

from typing import Any

from rich.console import Group
from rich.table import Table
from rich.text import Text

from ngil_tui.common.text import value_text
from ngil_tui.render.text import config_line, key_values, plain, status_text, table


def options_table(options: dict[str, dict[str, Any]]) -> Table:
    """Return a table of the default and the meaning of each option from `describe_options`."""
    result = table("option", "default", "meaning")
    for key, option in options.items():
        listed = option["choices"] and not isinstance(option["default"], bool)
        choices = f" One of {', '.join(map(value_text, option['choices']))}." if listed else ""
        default = "" if option["default"] is None else value_text(option["default"])
        result.add_row(plain(key, "bold"), plain(default), plain(option["help"] + choices))
    return result


def _title(method: dict[str, Any]) -> Text:
    return Text("  ").join([plain(method["name"], "bold"), plain(method["summary"])])


def _facts(method: dict[str, Any]) -> dict[str, str]:
    checked = method["checked"] or "against no published figure"
    return {"  paper": method["paper"], "  stores": method["stores"], "  checked": checked}


def methods_list(families: dict[str, dict[str, str]]) -> Group:
    """Return a line for each family, and below it one for each of its methods."""
    width, lines = max(len(name) for own in families.values() for name in own), []
    for family, own in families.items():
        lines.append(plain(family, "dim"))
        lines += [plain(f"  {n:{width}}  ", "bold") + plain(own[n], "not bold") for n in own]
    return Group(*lines)


def method_details(method: dict[str, Any]) -> Group:
    """Return a method's full description, given the result of `describe_method`."""
    readings = {f"  reading {n}": text for n, text in enumerate(method["readings"], 1)}
    facts = key_values(_facts(method) | readings)
    options = [Group("", options_table(method["options"]))] if method["options"] else []
    return Group(_title(method), facts, *options)


def preset_overview(preset: dict[str, Any]) -> Group:
    """Return a protocol's paper and the defaults that it sets, given `describe_preset`'s result."""
    axes = {k: v for k, v in preset["axes"].items() if k not in ("views", "order", "split")}
    sizes = {f"sizes on {name}": each for name, each in preset["published_sizes"].items()}
    of_methods = {
        f"{key} in {method}": value
        for method, options in preset["method_options"].items()
        for key, value in options.items()
    }
    paper = [plain(preset["paper"], "italic")] if preset["paper"] else []
    defaults = config_line(axes | sizes | preset["training"] | of_methods)
    recipe = [_recipe(preset["recipe"], preset["training"])] if preset.get("recipe") else []
    return Group(_title(preset), *paper, defaults, *recipe)


def _recipe(recipe: dict[str, Any], training: dict[str, Any]) -> Group:
    """Return the values that a recipe sets beyond its preset's `training`, by method."""
    shared = {key: value for key, value in recipe["shared"].items() if training.get(key) != value}
    rows = {"every method": shared} | {name: own for name, own in recipe["methods"].items() if own}
    title = plain(f"--recipe {recipe['name']}", "bold") + plain(f"  {recipe['summary']}")
    return Group(
        title, key_values({f"  {name}": config_line(own).plain for name, own in rows.items()})
    )


def preset_details(preset: dict[str, Any], options: dict[str, dict[str, Any]]) -> Group:
    """Return `preset_overview`, and the protocol's `options` with the preset's defaults."""
    own = {key: option | {"default": preset["axes"][key]} for key, option in options.items()}
    return Group(preset_overview(preset), "", options_table(own))


def finding_line(finding: dict[str, str]) -> Text:
    """Return a failure of `ngil methods --check` as a line."""
    return status_text("failed") + plain(f"  {finding['check']:<8}{finding['case']}")
