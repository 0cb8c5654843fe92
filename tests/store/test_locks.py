"""Whoever waits for the write lock learns which process holds it."""

import asyncio
import fcntl
import logging
import os
import signal
import threading

import pytest

from ngil_tui.dashboard.app import Dashboard
from store import lifecycle, locks, scratch
from store.database import Store
from store.errors import Busy
from tests.support.runs import add_run, begin, eventually, fetch

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture(autouse=True)
def short_wait(monkeypatch):
    monkeypatch.setattr(locks, "USUAL_WAIT", 0.05)


@pytest.fixture
def stop_a_writer(store):
    """Return a function that starts a process which stops while it holds the write lock."""
    pids = []

    def start():
        if not (pid := os.fork()):
            try:
                with store.locked():
                    os.kill(os.getpid(), signal.SIGSTOP)
            finally:
                os._exit(0)
        pids.append(pid)
        os.waitpid(pid, os.WUNTRACED)
        return pid

    yield start
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def test_a_writer_names_the_holder_and_goes_on_after_it(ngil, store, stop_a_writer, caplog):
    add_run(store)
    pid = stop_a_writer()

    def follow_the_advice():
        eventually(lambda: caplog.records)
        os.kill(pid, signal.SIGCONT)

    threading.Thread(target=follow_the_advice, daemon=True).start()
    ngil("tag", "run1", "late")
    [warning] = caplog.records
    assert warning.levelno == logging.WARNING
    assert f"process {pid} on" in warning.getMessage() and f"-CONT {pid}" in warning.getMessage()
    assert fetch(store, 1).tags == ["late"]


@pytest.mark.slow
def test_doctor_names_the_holder_and_ends(ngil, stop_a_writer):
    pid = stop_a_writer()
    found = {finding["check"]: finding for finding in ngil("doctor", "--json", code=3).json}
    assert not found["lock"]["ok"] and f"process {pid} on" in found["lock"]["text"]
    assert found["database"]["ok"] and found["checkpoints"]["ok"]


@pytest.mark.slow
async def test_the_dashboard_names_the_holder_and_keeps_working(store, stop_a_writer, monkeypatch):
    told = []
    monkeypatch.setattr(Dashboard, "tell", lambda _, message, **__: told.append(message))
    with lifecycle.ownership(store) as owner:
        begin(store, owner)
        pid = stop_a_writer()
        async with Dashboard(store, None).run_test() as pilot:
            while not told:
                await pilot.pause(0.05)
            await pilot.press("x")
            async with asyncio.timeout(60):
                while len(told) < 2:
                    await pilot.pause(0.05)
    assert len(told) == 2 and all(f"process {pid} on" in message for message in told)
    assert fetch(store, 1).cancel_asked_at is None


def test_an_earlier_holder_is_not_blamed_for_another_program(store):
    add_run(store)
    with store.lock_path("write").open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        with pytest.raises(Busy, match=r"another process \(`fuser"):
            add_run(Store(store.home, lock_timeout=0))


def test_a_temporary_folder_in_use_is_kept(store):
    with scratch.folder(store, "import") as folder:
        Store(store.home).close()
        assert folder.exists()
    assert not folder.exists()
