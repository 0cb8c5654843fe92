"""The checks of `ngil doctor`. Each returns what it found, or raises if something is wrong."""

import os
import platform
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from engine.data.folders import cannot_write, data_dir, private_folder
from engine.data.paths import typed_path
from engine.errors import DataError, EngineError
from ngil_tui import __version__
from ngil_tui.common.text import counted, size
from ngil_tui.jobs import control
from ngil_tui.jobs.workers import usable_cores
from ngil_tui.render.listing import queue_state
from store import checkpoints, lifecycle, locks, queries, queue, repair
from store.database import SCHEMA, Store
from store.errors import StoreError
from store.layout import network_type
from store.references import label
from store.tables import ACTIVE

_LIBRARIES = ("torch", "torch_geometric", "numpy", "scipy", "cvxpy", "textual")
_MIN_FREE_BYTES = 100 * 2**20


@dataclass(frozen=True)
class Finding:
    """The result of one check: its name, whether it passed, and the text to show."""

    check: str
    ok: bool
    text: str


def findings(home: Path | None) -> Iterator[Finding]:
    """Run the checks for the store in `home`, and yield each result.

    Checks that need the libraries, the database or the write lock are skipped if that one failed.
    """
    yield _run_check("ngil", _ngil)
    yield (libraries := _run_check("libraries", _libraries))
    if libraries.ok:
        yield _run_check("machine", _machine)
        yield _run_check("GPUs", _gpus)
        yield _run_check("data", _data)
    yield _run_check("cluster", _cluster)
    open_store = partial(Store, home, lock_timeout=locks.USUAL_WAIT)
    yield (database := _run_check("database", lambda: _database(open_store())))
    if not database.ok:
        return
    store = open_store()
    yield _run_check("journal", partial(_journal, store))
    yield _run_check("checkpoints", partial(_checkpoints, store))
    yield (lock := _run_check("lock", partial(_lock, store)))
    if lock.ok:
        yield _run_check("disk", partial(_disk, store))
        yield _run_check("queue", partial(_queue, store))


def _run_check(name: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(name, True, check())
    except (EngineError, StoreError) as error:
        return Finding(name, False, str(error))


def _ngil() -> str:
    python = f"Python {platform.python_version()}"
    return f"{__version__} on {python}, {platform.system()} {platform.machine()}"


def _libraries() -> str:
    for name in _LIBRARIES:
        try:
            import_module(name)
        except Exception as error:
            raise EngineError(f"{name} does not load ({error}). Install it again.") from None
    versions = [f"{name} {version(name)}" for name in _LIBRARIES]
    return ", ".join([*versions, f"SQLite {sqlite3.sqlite_version}"])


def _machine() -> str:
    from engine.training.memory_estimate import memory_limit

    return f"{counted(usable_cores(), 'core')}, {size(memory_limit())} of memory"


def _gpus() -> str:
    import torch

    from engine.training.devices import gpu_fault

    found = []
    for gpu in (torch.device("cuda", index) for index in range(torch.cuda.device_count())):
        if fault := gpu_fault(gpu):
            raise EngineError(f"torch cannot use {gpu}: {fault} Runs on the CPU are not affected.")
        free, total = torch.cuda.mem_get_info(gpu)
        found.append(f"{torch.cuda.get_device_name(gpu)} with {size(free)} of {size(total)} free")
    return ", ".join(found) or "none"


def _data() -> str:
    from engine.data.imported import imported_names, load_imported

    folder, names = data_dir().absolute(), imported_names()
    for name in names:
        load_imported(name)
    try:
        tempfile.TemporaryFile(dir=private_folder(folder)).close()
    except OSError as error:
        raise cannot_write(folder, error) from None
    mirror = os.environ.get("NGIL_DATA_MIRROR", "")
    if mirror and "://" not in mirror and not typed_path(mirror).is_dir():
        raise DataError(
            f"NGIL_DATA_MIRROR is {mirror}, which is not a folder. Correct or unset it."
        )
    return f"{folder}, {counted(len(names), 'imported graph')}"


def _cluster() -> str:
    if find_spec("distributed"):
        return f"Dask {version('distributed')}"
    return "Dask is not installed; only a cluster needs it"


def _database(store: Store) -> str:
    repair.check(store)
    with store.reading() as session:
        return f"{store.path}, format {SCHEMA}, {counted(len(queries.ids(session)), 'run')}"


def _journal(store: Store) -> str:
    return f"{store.check_journal()}, on {network_type(store.home) or 'a local disk'}"


def _disk(store: Store) -> str:
    with store.writing():
        tempfile.TemporaryFile(dir=store.checkpoints).close()
        free = shutil.disk_usage(store.home).free
    if free < _MIN_FREE_BYTES:
        raise StoreError(f"Only {size(free)} is free. `ngil store usage` shows what takes space.")
    return f"{size(free)} free"


def _lock(store: Store) -> str:
    store.check_write_lock()
    return "no process blocks writing"


def _checkpoints(store: Store) -> str:
    """Read each checkpoint that `predict`, `resume` or `continue` would read."""
    with store.reading() as session:
        idle = [run for run in queries.summaries(session) if run.status not in ACTIVE]
    problems, damaged, read = [], [], 0
    for run in idle:
        if problem := checkpoints.mismatch(store, run.id, run.tasks_done):
            problems.append(problem)
        elif checkpoints.path(store, run.id, run.tasks_done).exists():
            read += 1
            try:
                checkpoints.read(store, run.id, run.tasks_done)
            except StoreError:
                damaged.append(label(run.id))
    if damaged:
        problems.append(f"Damaged: {', '.join(damaged)}. `ngil rerun RUN` trains one again.")
    if problems:
        advice = "The scores are kept, and `ngil store prune RUN` deletes a run's checkpoints."
        raise StoreError(" ".join([*problems, advice]))
    return f"{read:,} read, with correct checksums"


def _queue(store: Store) -> str:
    lifecycle.mark_lost(store)
    with store.reading() as session:
        settings, has_work = queue.settings(session), queue.has_work(session)
        active = queries.summaries_of(session, queue.active_ids(session))
        state = queue_state(settings, active).plain
    if settings.notices:
        raise StoreError(" ".join(settings.notices))
    if has_work and not control.is_supervised(store):
        raise StoreError(
            f"{state}, and no supervisor. `ngil queue start` starts one; if it stops again, "
            f"see {store.logs / 'supervisor.log'}."
        )
    return state
