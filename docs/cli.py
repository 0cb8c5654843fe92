"""Write cli.md from the commands themselves: `python docs/cli.py`."""

from collections import Counter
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


def section(name: str, command: Any, shared: Container[str]) -> Iterator[str]:
    own = [each for each in parameters(command) if row(each) not in shared]
    common = [
        f"`{spelling(each).split(',')[0].split()[0]}`"
        for each in parameters(command)
        if each not in own
    ]
    text = " ".join(command.help.split()) + f" It takes {', '.join(common)}." * bool(common)
    yield f"\n## `{name}`\n\n{text}\n"
    if own:
        yield from [HEADER, *map(row, own)]


def parameters(command: Any) -> list[Any]:
    return [each for each in command.params if each.name != "home"]


def row(parameter: Any) -> str:
    cells = f"`{spelling(parameter)}`", parameter.help or ""
    return "| {} | {} |\n".format(*(cell.replace("|", "\\|") for cell in cells))


def page() -> str:
    found = list(commands(get_command(app)))
    counts = Counter(row(each) for _, command in found for each in parameters(command))
    shared = sorted(line for line, count in counts.items() if count > 1)
    sections = (line for name, command in found for line in section(name, command, shared))
    return "".join([INTRO, *sections, "\n## Shared flags\n", HEADER, *shared])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
