"""Open the store, and read and write it from any number of processes."""

import json
import os
import sqlite3
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

from sqlalchemy import Engine, NullPool, Pool, QueuePool
from sqlalchemy.exc import DatabaseError, IntegrityError
from sqlmodel import Session, create_engine

from store import backups, locks, scratch
from store.errors import Damaged, StoreError, Unwritable, explained
from store.layout import Layout, network_type, private_file, private_folder

SCHEMA = "0006"
"""The newest migration. It is repeated here so that commands need not import Alembic."""
_JOURNALS = ("wal", "delete")
_BUSY_SECONDS = 60
_FAILURES = (DatabaseError, sqlite3.DatabaseError, OSError, json.JSONDecodeError)


@contextmanager
def explaining_failures(layout: Layout) -> Iterator[None]:
    """Raise failures of SQLite and the file system as a `StoreError` that says what to do."""
    try:
        yield
    except IntegrityError:
        raise
    except _FAILURES as error:
        raise explained(getattr(error, "orig", None) or error, layout.home) from error


class Store(Layout):
    """An open store, created or migrated if necessary.

    On a full or read-only disk it opens for reading, and tries to open for writing at each write.
    `lock_timeout` is the number of seconds that a write waits for the write lock before it raises
    `Busy`. With None it keeps waiting, and logs a warning that names the process that holds it.
    """

    def __init__(self, home: Path | None = None, *, lock_timeout: float | None = None) -> None:
        super().__init__(home)
        _check_sqlite()
        self.lock_timeout = lock_timeout
        self._thread = threading.local()
        self._copy: IO[bytes] | None = None
        self._is_journal_checked = False
        try:
            self._open()
        except Unwritable:
            if not self._open_for_reading():
                raise

    @contextmanager
    def reading(self) -> Iterator[Session]:
        """Yield a session that reads one consistent snapshot.

        The snapshot ends early if this thread begins another transaction inside the block.
        """
        self._end_snapshot()
        with self.explaining_failures(), self._session() as session:
            session.connection().exec_driver_sql("BEGIN")
            self._thread.snapshot = session.connection().connection
            try:
                yield session
            finally:
                self._thread.snapshot = None

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """Yield a session under the write lock, and commit it unless the block raises."""
        with self.locked(), self._transaction() as session:
            yield session

    @contextmanager
    def writing_to_copy(self) -> Iterator[Session]:
        """Open a transaction on a temporary copy of the database, and read that copy from now on.

        It is for cached values, when the store itself cannot be written.
        """
        with self.explaining_failures():
            if not self._copy:
                self._read_from_copy()
            with self._transaction() as session:
                yield session

    @contextmanager
    def locked(self, *, writes: bool = True) -> Iterator[None]:
        """Hold the write lock. With `writes` false, this works on a full disk too.

        Writers wait for a file lock, because SQLite's own waiting polls and can starve a writer.
        Also, before SQLite 3.51.3 a WAL checkpoint can race with a second writer.
        """
        self._end_snapshot()
        if writes and self._is_read_only:
            self._open()
        if writes and not self._is_journal_checked:
            self.check_journal()
        with self.explaining_failures(), self._write_lock():
            if self._copy:
                # The caller decides which files to delete from what it reads, so refresh the copy.
                self._read_from_copy()
            yield

    def explaining_failures(self) -> AbstractContextManager[None]:
        """Return the context manager `explaining_failures` for this store."""
        return explaining_failures(self)

    def close(self) -> None:
        """Close the connections, and delete the temporary copy if there is one."""
        self.engine.dispose()
        if self._copy:
            self._copy.close()

    def check_write_lock(self) -> None:
        """Wait for the write lock as a write does, if it is held, and change nothing."""
        with self.explaining_failures():
            if locks.is_held(self.lock_path("write")):
                with self._write_lock():
                    pass

    def check_journal(self) -> str:
        """Return the journal's mode, or raise `StoreError` if writing could corrupt the store."""
        with self.explaining_failures(), self.engine.connect() as connection:
            journal = str(connection.exec_driver_sql("PRAGMA journal_mode").scalar())
        if journal == "wal" and (kind := network_type(self.home)):
            raise StoreError(
                f"The store is on {kind}, where SQLite's write-ahead log can corrupt it. While "
                "nothing else uses the store, run `NGIL_JOURNAL=delete ngil doctor` once."
            )
        self._is_journal_checked = True
        return journal

    def _write_lock(self) -> AbstractContextManager[None]:
        return locks.for_writing(self.lock_path("write"), self.lock_timeout)

    def _session(self) -> Session:
        return Session(self.engine, expire_on_commit=False, info={"layout": self})

    @contextmanager
    def _transaction(self) -> Iterator[Session]:
        with self._session() as session:
            session.connection().exec_driver_sql("BEGIN IMMEDIATE")
            yield session
            session.commit()

    def _end_snapshot(self) -> None:
        """End this thread's read transaction, if it has one.

        With the rollback journal a writer waits for all readers, so a thread that wrote inside its
        own read would wait for itself.
        """
        if snapshot := getattr(self._thread, "snapshot", None):
            snapshot.commit()

    def _open(self) -> None:
        journal = os.environ.get("NGIL_JOURNAL", "").lower()
        if journal and journal not in _JOURNALS:
            raise StoreError(f"NGIL_JOURNAL is {journal!r}. Set it to wal or delete.")
        with self.explaining_failures():
            private_folder(self.home)
            # SQLite gives its journals the mode of this file.
            private_file(self.path)
            with closing(self._connect()) as connection:
                schema = self._schema(connection)
                self.make_folders()
                # The file stores its journal mode, so set it only when new or when asked.
                wanted = journal or (None if schema else self._safe_journal())
                if wanted and connection.execute("PRAGMA journal_mode").fetchone()[0] != wanted:
                    with self._write_lock():
                        connection.execute(f"PRAGMA journal_mode = {wanted}")
                if schema != SCHEMA:
                    with self._write_lock():
                        # Read the format again: another process may have migrated meanwhile.
                        self._migrate(self._schema(connection))
            scratch.delete_abandoned(self)
        self.engine, self._is_read_only, self._copy = _engine(self._connect, QueuePool), False, None

    def _safe_journal(self) -> str:
        return "delete" if network_type(self.home) else "wal"

    def _open_for_reading(self) -> bool:
        """Open a store that cannot be written, and return whether that worked."""
        self.engine, self._is_read_only = _engine(self._connect_for_reading, NullPool), True
        try:
            with closing(self._connect_for_reading()) as connection:
                schema = self._schema(connection)
            if schema and schema != SCHEMA:
                self._read_from_copy()
        except _FAILURES:
            return False
        return schema is not None

    def _read_from_copy(self) -> None:
        """Copy the database to a temporary file, migrate the copy, and send all reads to it."""
        copy = tempfile.NamedTemporaryFile(prefix="ngil-", suffix=".db")  # noqa: SIM115
        # Unlike the file's own finaliser, this one is sure to run when the process exits.
        weakref.finalize(self, copy.close)
        connect = partial(sqlite3.connect, copy.name, isolation_level=None)
        with closing(self._connect_for_reading()) as source, closing(connect()) as target:
            source.backup(target)
            target.execute("PRAGMA journal_mode = delete")
        self.engine, self._is_read_only, self._copy = _migrated(connect), True, copy

    def _connect(self, mode: str = "mode=rwc") -> sqlite3.Connection:
        # The driver cannot begin a transaction as IMMEDIATE, so this module issues BEGIN itself.
        connection = sqlite3.connect(
            f"{self.path.as_uri()}?{mode}",
            uri=True,
            timeout=_BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        connection.execute("PRAGMA foreign_keys = ON")
        return connection

    def _connect_for_reading(self) -> sqlite3.Connection:
        """Connect without writing to the disk.

        A reader writes the WAL index unless it opens the file as immutable. That is safe only while
        the journals are empty, so it is decided again for each connection.
        """
        in_use = any(path.exists() and path.stat().st_size for path in self.journals)
        return self._connect("mode=ro" if in_use else "mode=ro&immutable=1")

    def _schema(self, connection: sqlite3.Connection) -> str | None:
        """Return the format of the database, or None if it is empty. Refuse a newer format."""
        names = {name for [name] in connection.execute("SELECT name FROM sqlite_master")}
        if not names:
            return None
        query = "SELECT max(version_num) FROM alembic_version"
        schema = connection.execute(query).fetchone()[0] if "alembic_version" in names else None
        if not (isinstance(schema, str) and schema.isdecimal() and int(schema)):
            raise Damaged("it has no format number")
        if schema > SCHEMA:
            raise StoreError(
                f"{self.path} is from a newer ngil: it has format {schema}, and this version "
                f"reads up to {SCHEMA}. Upgrade ngil to open it."
            )
        return schema

    def _migrate(self, schema: str | None) -> None:
        if schema is None and self.highest_id_on_disk():
            # New runs would take the ids, and so the logs and checkpoints, of the old ones.
            raise Damaged("it is missing or empty, but runs have logs or checkpoints")
        if schema not in (None, SCHEMA):
            backups.back_up(self)
        _migrated(self._connect)


def _check_sqlite() -> None:
    """Refuse a SQLite that lacks `VACUUM INTO`, which came in 3.27, or the JSON functions."""
    with closing(sqlite3.connect(":memory:")) as connection, suppress(sqlite3.OperationalError):
        if sqlite3.sqlite_version_info >= (3, 27) and connection.execute("SELECT json('1')"):
            return
    raise StoreError(
        f"ngil needs SQLite 3.27 or later with its JSON functions, and this Python has SQLite "
        f"{sqlite3.sqlite_version}. Use a Python that brings its own, such as conda's or uv's."
    )


def layout_of(session: Session) -> Layout:
    """Return the paths of the store that `session` belongs to."""
    return session.info["layout"]


def _migrated(connect: Callable[[], sqlite3.Connection]) -> Engine:
    from store.migrations import upgrade

    with (engine := _engine(connect, NullPool)).connect() as connection:
        upgrade(connection)
    return engine


def _engine(connect: Callable[[], sqlite3.Connection], pool: type[Pool]) -> Engine:
    serializer = json.JSONEncoder(allow_nan=False).encode
    return create_engine("sqlite://", creator=connect, poolclass=pool, json_serializer=serializer)
