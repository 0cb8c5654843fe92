"""The options and the output file that `reproduce`, `study` and `tune` share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import typer

from engine.errors import UsageError
from ngil_tui.cli.common import INTERRUPTED, AsJson, Home, say
from ngil_tui.cli.grid_options import GridOptions
from ngil_tui.cli.queue import Workers
from ngil_tui.common import job_messages

if TYPE_CHECKING:
    from ngil_tui.jobs.planning import Labels


@dataclass
class SharedRunOptions(GridOptions):
    """The flags of `run` without `--name`, and those of any command that waits for the queue."""

    # There is no --name, because these commands reuse runs that already exist.
    name: ClassVar[None] = None  # type: ignore[misc]
    workers: Workers = None
    as_json: AsJson = False
    home: Home = None

    def labels(self, tag: str) -> "Labels":
        """Return the labels for the command's runs: `tag`, and the user's tags and note."""
        from ngil_tui.jobs.planning import Labels

        return Labels(None, [tag, *(self.tags or ())], self.note)


@contextmanager
def explain_interrupt() -> Iterator[None]:
    """On Ctrl-C, say that the queued runs keep training, and exit."""
    try:
        yield
    except KeyboardInterrupt:
        if not job_messages.width():
            say(
                "The queued runs keep training. Repeat the command to wait for them, or stop them "
                "with `ngil queue cancel --all`."
            )
        raise typer.Exit(INTERRUPTED) from None


def check_output(path: Path, suffixes: tuple[str, ...]) -> None:
    """Refuse an `--output` with a wrong suffix or no folder. Call this before training."""
    if path.suffix.lower() not in suffixes:
        raise UsageError(f"--output must end in {' or '.join(suffixes)}, but is {path}.")
    with _write_errors(path):
        if path.is_dir():
            raise UsageError(f"{path} is a folder. Give --output the name of a file.")
        if not path.parent.is_dir():
            raise UsageError(f"There is no folder {path.parent}. Make it, or change --output.")


def write_output(path: Path, content: bytes) -> None:
    """Write `content` to `path`, making its folder if needed."""
    with _write_errors(path):
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)


@contextmanager
def _write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"Cannot write {path}: {error.strerror}. Repeat the command with another --output; "
            "finished runs are reused."
        ) from None
