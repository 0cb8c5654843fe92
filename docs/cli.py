"""Write cli.md from the commands themselves: `python docs/cli.py`."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any

from typer.main import get_command

from ngil_tui.cli.app import app

PAGE = Path(__file__).with_suffix(".md")
INTRO = """\
# Commands

`docs/cli.py` writes this page from the commands' own help. Each also takes `--help`, and each that
uses the store takes `--home FOLDER`. [Running experiments](running.md) has the ways to name a run,
the JSON keys and the exit codes. `ngil --install-completion` sets up your shell's completion.
A flag that several commands take is explained once, under [Shared flags](#shared-flags).
"""
HEADER = "\n| | |\n|---|---|\n"


def commands(group: Any, name: str = "ngil") -> Iterator[tuple[str, Any]]:
    for word, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{name} {word}")
        else:
            yield f"{name} {word}", command


def spelling(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        name = (parameter.metavar or parameter.name.upper()) + "…" * (parameter.nargs < 0)
        return name if parameter.required else f"[{name}]"
    flags = ", ".join(parameter.opts + parameter.secondary_opts)
    return flags if parameter.is_flag else f"{flags} {parameter.metavar}"


def rows(name: str, command: Any, shared: Container[str]) -> Iterator[str]:
    """Yield a row for the command, which names its shared flags, and one for each other flag."""
    own = [each for each in parameters(command) if row(each) not in shared]
    common = [f"`{short(each)}`" for each in parameters(command) if each not in own]
    text = " ".join(command.help.split()) + f" It takes {', '.join(common)}." * bool(common)
    yield from [f"| **`{name}`** | {text} |\n", *map(row, own)]


def short(parameter: Any) -> str:
    return spelling(parameter).split()[0].rstrip(",")


def parameters(command: Any) -> list[Any]:
    return [each for each in command.params if each.name != "home"]


def row(parameter: Any) -> str:
    cells = f"`{spelling(parameter)}`", parameter.help or ""
    return "| {} | {} |\n".format(*(cell.replace("|", "\\|") for cell in cells))


def page() -> str:
    root = get_command(app)
    found = list(commands(root))
    counts = Counter((short(each), row(each)) for _, own in found for each in parameters(own))
    # Where one flag has several meanings, the commonest is the shared one.
    shared = {flag: line for (flag, line), count in counts.most_common()[::-1] if count > 1}
    groups = defaultdict(list)
    for name, command in found:
        group = root.commands[name.split()[1]].rich_help_panel
        groups[group] += rows(name, command, shared.values())
    groups["Shared flags"] = sorted(shared.values())
    return INTRO + "".join(f"\n## {name}\n{HEADER}{''.join(own)}" for name, own in groups.items())


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
