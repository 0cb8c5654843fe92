"""Read a bundle, and add its runs to a store in one transaction and without duplicates.

Members are read by name and never extracted, so no path in a bundle is followed.
"""

import os
import shutil
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import ValidationError
from sqlmodel import Session, col, delete, insert, select

from engine.errors import DataError, UsageError
from engine.user_code.stored import files_of
from ngil_tui.analysis.upgrade import cached_columns, upgrade_run
from ngil_tui.common.text import counted, size
from ngil_tui.export.bundles import layout
from ngil_tui.export.bundles.layout import Key, Record
from store import checkpoints, editing, lifecycle, scratch, space, untrusted_code
from store.database import Store
from store.errors import RequestError
from store.layout import private_file, private_folder
from store.references import label
from store.tables import RESUMABLE, Run, TaskLosses, TaskPredictions, TaskResult

_KEPT_AT_AN_UPDATE = {"name", "tags", "note", "config", "changes", "plugin_source", "graphs"}
_ABSENT_PARENT = "a run of another store"

Outcome = Literal["added", "updated", "restored", "present"]
_MAKE_ONE = "`ngil export RUN... --output runs.ngil` makes one"
_UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError)
# Other kinds of compression unpack a whole block at once, so a size limit cannot be enforced.
_BOUNDED = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


class Bundle:
    """An open bundle, whose runs are numbered by `indices`. A damaged member raises `DataError`."""

    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        self.path, self._archive, self._names = path, archive, set(archive.namelist())
        if layout.MANIFEST not in self._names:
            raise DataError(f"{path} is a zip archive, but no bundle of runs. {_MAKE_ONE}.")
        with self._reading(layout.MANIFEST):
            manifest = layout.Manifest.model_validate_json(self._read(layout.MANIFEST, 2**20))
        if manifest.version > layout.VERSION:
            raise DataError(f"{path} is from a newer ngil. Upgrade ngil to import it.")
        self.indices = range(manifest.runs)
        self.unpacked_bytes = sum(member.file_size for member in archive.infolist())
        if self.unpacked_bytes > layout.MOST_UNPACKED_BYTES:
            raise DataError(
                f"{path} unpacks to {size(self.unpacked_bytes)}, over the limit of "
                f"{size(layout.MOST_UNPACKED_BYTES)}. Export its runs as several bundles."
            )

    def record(self, index: int) -> layout.Record:
        """Return the validated record of a run."""
        with self._reading(name := layout.record_path(index)):
            return layout.Record.model_validate_json(self._read(name, layout.MOST_TEXT_BYTES))

    def log(self, index: int) -> bytes | None:
        """Return a run's log, or None if the bundle has none."""
        with self._reading(name := layout.log_path(index)):
            return self._read(name, layout.MOST_TEXT_BYTES) if name in self._names else None

    def checkpoint(self, index: int, tasks_done: int) -> bytes | None:
        """Return a run's checkpoint after `tasks_done` tasks, in the store's format, or None."""
        if (name := layout.checkpoint_path(index, tasks_done)) not in self._names:
            return None
        from engine.training.portable import to_checkpoint

        with self._reading(name):
            return to_checkpoint(self._read(name, layout.MOST_CHECKPOINT_BYTES))

    def _read(self, name: str, most: int) -> bytes:
        if name not in self._names:
            raise ValueError("it is missing")
        member = self._archive.getinfo(name)
        if member.file_size > most:
            raise ValueError(f"it is over the limit of {size(most)}")
        if member.compress_type not in _BOUNDED or member.flag_bits & 1:
            raise ValueError("it is encrypted, or compressed otherwise than by deflate")
        with self._archive.open(member) as file:
            return file.read(member.file_size + 1)

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except ValidationError as error:
            first = error.errors()[0]
            where = " ".join(filter(None, [name, ".".join(map(str, first["loc"]))[:80]]))
            cause = first["msg"].removeprefix("Value error, ")
            raise _damaged(self.path, f"{where}: {cause}") from None
        except _UNREADABLE as error:
            raise _damaged(self.path, f"{name}: {error}") from None


def _damaged(path: Path, cause: str) -> DataError:
    return DataError(f"{path} is damaged ({cause}). Nothing was imported. Export it again.")


@contextmanager
def opened(path: Path) -> Iterator[Bundle]:
    """Yield the bundle at `path`, after checking its manifest and its size."""
    try:
        archive = zipfile.ZipFile(path)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except _UNREADABLE:
        raise DataError(
            f"{path} is no bundle of runs, or is cut short. {_MAKE_ONE}; for a graph, see "
            "`ngil data import`."
        ) from None
    with archive:
        yield Bundle(path, archive)


@dataclass
class ImportedRun:
    """What importing did with one run of a bundle."""

    run_id: int
    outcome: Outcome
    renamed: str | None
    """The name that the run was given, if its own name was taken."""
    is_sealed: bool
    takes_files: bool
    """Whether the stored run is at the same point as the bundle's log and checkpoints."""
    has_node_data: bool
    """Whether the bundle's copy has it."""
    is_behind: bool
    """Whether the bundle's copy has more progress, which was not taken."""
    parent: Key | None


def import_runs(store: Store, bundle: Bundle, *, trust_code: bool) -> list[ImportedRun]:
    """Import all runs of `bundle`, and return the outcome for each.

    The source of a plugin is stored so that it cannot run, unless `trust_code`.
    """
    with store.explaining_failures(), scratch.folder(store, "import") as folder:
        if bundle.unpacked_bytes > (free := shutil.disk_usage(store.home).free):
            raise DataError(
                f"{bundle.path} unpacks to {size(bundle.unpacked_bytes)}, and {store.home} has "
                f"{size(free)} free. Make room, or choose another folder with --home."
            )
        # Everything is checked and unpacked first, because the write lock blocks running runs.
        staged = [_stage(bundle, index, folder / str(index)) for index in bundle.indices]
        with store.writing() as session:
            space.finish_erasing(session)
            imported = [
                _add_or_update(session, bundle.record(p), trust_code) for p in bundle.indices
            ]
            for each in imported:
                _link_parent(session, each)
            for each in imported:
                upgrade_run(session, session.get_one(Run, each.run_id))
            # New files arrive before the commit, so that a kill cannot leave a run without them.
            for each, files in zip(imported, staged, strict=True):
                _record_checkpoints(store, session, each, files)
                _place_files(store, each, files, replace=False)
        # An updated run needs its old files until the commit.
        for each, files in zip(imported, staged, strict=True):
            if each.outcome == "updated":
                _place_files(store, each, files, replace=True)
    return imported


def summary(imported: Sequence[ImportedRun]) -> list[str]:
    """Say what an import did, and what the user may still have to do."""
    counts: Counter[str] = Counter(each.outcome for each in imported)
    others = {
        "present": "already here",
        "updated": "updated with later tasks or node data",
        "restored": "restored after a removal",
    }
    rest = (f"{counts[outcome]:,} {said}" for outcome, said in others.items() if counts[outcome])
    sentences = ["; ".join([f"Added {counted(counts['added'], 'run')}", *rest]) + "."]
    for each in imported:
        run = label(each.run_id)
        if each.renamed:
            sentences.append(f"{run} is named {each.renamed!r}, because its own name was taken.")
        if each.is_behind and not each.has_node_data:
            sentences.append(
                f"{run} is not updated, as it would lose its nodes' records. Its later tasks need "
                "a bundle that was exported with --node-data."
            )
    if sealed := sum(each.is_sealed for each in imported):
        sentences.append(
            f"The method of {counted(sealed, 'run')} is Python code, which was not run. The scores "
            "can be read; to train or predict with it, import again with --trust-code."
        )
    return sentences


def _stage(bundle: Bundle, index: int, folder: Path) -> dict[int | None, Path]:
    """Unpack a run's files. Return its checkpoints by number of tasks, and its log under None."""
    folder.mkdir()
    files = {}
    for key in (None, *range(1, len(bundle.record(index).results) + 1)):
        if content := bundle.log(index) if key is None else bundle.checkpoint(index, key):
            files[key] = private_file(folder / str(key))
            with files[key].open("wb") as file:
                file.write(content)
                if key:
                    file.flush()
                    os.fsync(file.fileno())
    return files


def _record_checkpoints(
    store: Store, session: Session, each: ImportedRun, files: dict[int | None, Path]
) -> None:
    """Record the digest of each checkpoint that is about to be placed. A bundle re-encodes them."""
    for done in filter(None, files) if each.takes_files else ():
        result = session.get_one(TaskResult, (each.run_id, done - 1))
        target = checkpoints.path(store, each.run_id, done)
        if result.checkpoint_digest not in (None, checkpoints.digest(target)):
            # The file is damaged or another run's, so the bundle's takes its place.
            target.unlink(missing_ok=True)
        if each.has_node_data and target.exists() and _knows_no_node(target):
            target.unlink()
        if each.outcome == "updated" or not target.exists():
            result.checkpoint_digest = checkpoints.digest(files[done])


def _knows_no_node(checkpoint: Path) -> bool:
    """Return whether a checkpoint came in a bundle without its node records."""
    from engine.training.metadata import ModelMetadata

    with suppress(DataError):
        return not len(ModelMetadata.in_checkpoint(checkpoint.read_bytes()).node_index)
    return False


def _place_files(
    store: Store, each: ImportedRun, files: dict[int | None, Path], *, replace: bool
) -> None:
    """Move those of a run's unpacked `files` that are not yet moved into the store."""
    run_id = each.run_id
    for key, source in files.items():
        target = store.log_path(run_id) if key is None else checkpoints.path(store, run_id, key)
        if each.takes_files and source.exists() and (replace or not target.exists()):
            private_folder(target.parent)
            shutil.move(source, target)


def _add_or_update(session: Session, record: Record, trust_code: bool) -> ImportedRun:
    given = record.run
    run, name = _find(session, given), None
    outcome: Outcome = "present"
    if run is None:
        run, outcome, name = Run(**given.columns(exclude={"name"})), "added", given.name
        run.from_bundle = True
        if "parent" in run.config:
            # The parent's id is from the other store, and could name a different run in this one.
            _set_parent(run, _ABSENT_PARENT)
        # An installed package's source is only ever compared with what is installed.
        if given.plugin_source is not None and files_of(given.config):
            run.plugin_source = untrusted_code.disabled(given.plugin_source)
        lifecycle.insert(session, run)
        _store_results(session, run, record)
    else:
        if run.removal is not None:
            outcome, name, run.name, run.removal = "restored", run.name, None, None
        if _adds_to(record, run):
            outcome = "updated"
            run.sqlmodel_update(given.columns(exclude=_KEPT_AT_AN_UPDATE))
            run.config = run.config | {key: given.config[key] for key in ("threads", "device")}
            _store_results(session, run, record)
    if trust_code and untrusted_code.as_written(run.plugin_source) == given.plugin_source:
        run.plugin_source = given.plugin_source
    renamed = _give_name(session, run, name) if name else None
    return ImportedRun(
        run.id,
        outcome,
        renamed,
        is_sealed=untrusted_code.is_disabled(run.plugin_source),
        takes_files=_is_same_state(record, run),
        has_node_data=not given.lacks_node_data,
        is_behind=_has_gone_further(record, run),
        parent=record.parent,
    )


def _find(session: Session, key: Key) -> Run | None:
    same = select(Run).where(Run.identity == key.identity, Run.created_at == key.created_at)
    return session.exec(same).first()


def _link_parent(session: Session, each: ImportedRun) -> None:
    if each.parent and (parent := _find(session, each.parent)):
        run = session.get_one(Run, each.run_id)
        if run.config.get("parent") == _ABSENT_PARENT:
            _set_parent(run, label(parent.id))


def _set_parent(run: Run, parent: str) -> None:
    run.config = run.config | {"parent": parent}
    if "parent" in run.changes:
        run.changes = run.changes | {"parent": parent}


def _adds_to(record: Record, run: Run) -> bool:
    """Return whether the bundle's copy has more than the stored run, and lacks nothing of it."""
    if record.run.lacks_node_data:
        return _has_gone_further(record, run) and (run.lacks_node_data or not run.tasks_done)
    return _has_gone_further(record, run) or (run.lacks_node_data and _is_same_state(record, run))


def _is_same_state(record: Record, run: Run) -> bool:
    return (run.tasks_done, run.finished_at) == (len(record.results), record.run.finished_at)


def _has_gone_further(record: Record, run: Run) -> bool:
    """Return whether the stored run is stopped, and the bundle's copy has more progress."""
    further = record.run.status == "done" or len(record.results) > run.tasks_done
    is_same_view = record.run.config["view"] == run.config["view"]
    return further and is_same_view and run.status in RESUMABLE


def _store_results(session: Session, run: Run, record: Record) -> None:
    """Replace the run's results. Plain rows are much faster to insert than ORM objects."""
    run.sqlmodel_update(cached_columns(run.config, record.results))
    run.tasks_done, run.task_progress, run.task_seconds = len(record.results), 0.0, 0.0
    session.flush()
    results = [result.columns() for result in record.results]
    losses = [{"curves": curves} for curves in record.losses]
    predictions = [{"packed": each} if each else {} for each in record.predictions[: len(results)]]
    tables = (TaskResult, results), (TaskLosses, losses), (TaskPredictions, predictions)
    for table, rows in tables:
        session.connection().execute(delete(table).where(col(table.run_id) == run.id))
        if keyed := [row | {"run_id": run.id, "task": i} for i, row in enumerate(rows) if row]:
            session.connection().execute(insert(table), keyed)


def _give_name(session: Session, run: Run, name: str) -> str | None:
    """Name the run. If `name` is taken, append the run's id and return the name that it got."""
    with suppress(RequestError):
        editing.give_free_name(session, run, name)
    return None if run.name == name else run.name
