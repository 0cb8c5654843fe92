"""Show a command's progress in place, on a terminal or in the dashboard that started it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from rich.console import RenderableType
from rich.live import Live

from ngil_tui.cli.common import console
from ngil_tui.common import job_messages

if TYPE_CHECKING:
    from ngil_tui.jobs.control import Added


class LiveReport:
    """A report on standard error that each `update` replaces, and that is erased at the end."""

    def __init__(self) -> None:
        self.console = console(stderr=True)
        self.is_shown = self.console.is_terminal and not self.console.is_dumb_terminal
        self._live = Live(console=self.console, transient=True, auto_refresh=False)
        self._sent = ""

    def update(self, report: RenderableType) -> None:
        """Replace what is shown."""
        if job_messages.width():
            with self.console.capture() as captured:
                self.console.print(report)
            if self._sent != (text := captured.get()):
                self._sent = text
                job_messages.send(live=text)
        elif self.is_shown:
            self._live.start()
            self._live.update(report, refresh=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._live.stop()
        if not error:
            job_messages.send(live="")


def announce(added: Sequence["Added"]) -> None:
    """Tell the dashboard which runs this command uses, so that it can show and cancel them."""
    new = [each.run.id for each in added if each.is_new]
    job_messages.send(runs=[each.run.id for each in added], new=new)
