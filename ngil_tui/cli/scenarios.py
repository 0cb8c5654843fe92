"""The `protocols` and `datasets` commands."""

from ngil_tui.cli.common import AsJson, console, print_json
from ngil_tui.common.text import LOCAL_NOTE, MISSING
from ngil_tui.render.catalog import options_table
from ngil_tui.render.tables import config_line, table
from ngil_tui.render.text import plain


def protocols(as_json: AsJson = False) -> None:
    """List the protocol presets, and the axes that --set can change."""
    from engine.options import describe_options
    from engine.scenario.presets import PRESETS
    from engine.scenario.protocol import Protocol

    described = [
        {
            "name": name,
            "summary": preset.summary,
            "axes": Protocol.pick(preset.axes_for("")).model_dump(),
            "published_sizes": preset.published_sizes,
            "training": preset.training,
            "method_options": preset.method_options,
        }
        for name, preset in PRESETS.items()
    ]
    if as_json:
        print_json(described)
        return
    out = console()
    for entry, preset in zip(described, PRESETS.values(), strict=True):
        out.print(plain(str(entry["name"]), "bold"), plain(preset.summary), sep="  ")
        sizes = {f"sizes on {name}": each for name, each in preset.published_sizes.items()}
        axes = Protocol.pick(preset.axes_for("")).model_dump(exclude={"views", "order", "split"})
        of_methods = {
            f"{key} in {method}": value
            for method, options in preset.method_options.items()
            for key, value in options.items()
        }
        out.print(config_line({**axes, **sizes, **preset.training, **of_methods}), "")
    out.print(options_table(describe_options(Protocol)), "", plain(LOCAL_NOTE, "dim"), sep="\n")


def datasets(as_json: AsJson = False) -> None:
    """List the named and imported data sets. --dataset also takes the path of an npz file."""
    from engine.data.info import list_datasets

    described = list_datasets()
    if as_json:
        print_json(described)
        return
    counted = ("nodes", "features", "classes")
    listing = table("name", "about", right=counted)
    for entry in described:
        counts = (MISSING if entry[key] is None else f"{entry[key]:,}" for key in counted)
        about = plain(entry["summary"])
        if entry["credit"]:
            about += plain(f" {entry['credit']}.", "dim")
        if entry["options"]:
            defaults = {key: option["default"] for key, option in entry["options"].items()}
            about += plain("\n", lines=True) + config_line(defaults)
        listing.add_row(plain(entry["name"], "bold"), about, *counts)
    console().print(listing)
