"""Kill a command at each of the steps at which it changes a store."""

import itertools
import os
import shutil
import sys
import traceback
from pathlib import Path

from sqlmodel import Session
from typer.testing import CliRunner

from ngil_tui.cli.app import app

_KILLED = 9
_FILE_CHANGES = {"os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.truncate"}


def after_each_kill(home, monkeypatch, *arguments, variable="NGIL_HOME"):
    """Yield a copy of `home` for each step, in which the command was killed just before it.

    The last copy is that of the command that ended by itself. `variable` names the current copy.
    """
    for step in itertools.count():
        copy = shutil.copytree(home, home.with_name(f"killed{step}"))
        monkeypatch.setenv(variable, str(copy))
        if not (pid := os.fork()):
            _run_until(step, list(map(str, arguments)))
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert code == _KILLED or (code == 0 and step > 2), (code, step)
        yield copy
        if code == 0:
            return


def _run_until(step, arguments):
    steps, commit = itertools.count(), Session.commit

    def count_step():
        if next(steps) == step:
            os._exit(_KILLED)

    def on_event(name, details):
        if name in _FILE_CHANGES and not (name == "os.mkdir" and Path(details[0]).exists()):
            count_step()

    def counted_commit(session):
        count_step()
        commit(session)
        count_step()

    try:
        Session.commit = counted_commit
        sys.addaudithook(on_event)
        os._exit(CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code)
    finally:
        traceback.print_exc()
        os._exit(1)
