"""Errors whose message is written for the user."""

import errno
import json
import sqlite3
from pathlib import Path


class StoreError(Exception):
    """The store cannot be opened, read or written."""


class Unwritable(StoreError):
    """The disk is full or read-only. Nothing that was stored is lost."""


class Busy(StoreError):
    """Another process has held the write lock for longer than this one would wait."""


class Damaged(StoreError):
    """The database is damaged. The message gives `cause` and names `ngil store repair`."""

    def __init__(self, cause: object = "a value cannot be read") -> None:
        super().__init__(
            f"The store's database is damaged ({cause}). `ngil store repair` saves the runs "
            "that can be read, and keeps the damaged file."
        )

    def __reduce__(self) -> tuple[type[StoreError], tuple[str]]:
        """Pickle as a plain `StoreError`, so that unpickling does not wrap the message again."""
        return StoreError, (str(self),)


class RequestError(Exception):
    """A request names a run that does not exist, or that the run's status does not allow."""


class Superseded(StoreError):
    """This process no longer owns the run that it is writing."""


_BROKEN = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
# SQLite reads no checksums, so damage within a value shows only when the value is parsed.
_BROKEN_VALUES = ("malformed JSON", "Could not decode to UTF-8", "malformed database schema")
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_READ_ONLY = (errno.EACCES, errno.EPERM, errno.EROFS)
# SQLite reports only ENOSPC as SQLITE_FULL. A quota, or ENOSPC while the WAL index grows, comes as
# an I/O error.
_SQLITE_FULL = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE, sqlite3.SQLITE_IOERR_WRITE)
_SQLITE_READ_ONLY = (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN)


def explained(error: BaseException, home: Path) -> StoreError:
    """Turn a failure of SQLite or the file system into an error that says what to do."""
    number, code = getattr(error, "errno", None), getattr(error, "sqlite_errorcode", 0)
    cause, kind = str(getattr(error, "strerror", None) or error), code & 0xFF
    if isinstance(error, json.JSONDecodeError | UnicodeError) or cause.startswith(_BROKEN_VALUES):
        return Damaged()
    if kind in _BROKEN:
        return Damaged(cause)
    if kind == sqlite3.SQLITE_BUSY:
        return Busy(
            f"Another program keeps the database locked. `fuser -v {home / 'ngil.db'}` lists the "
            "processes that have it open."
        )
    cannot_write = f"Cannot write to the store in {home}: {cause}."
    if number in _FULL or code in _SQLITE_FULL:
        return Unwritable(f"{cannot_write} Free some space, as with `ngil store prune`.")
    if number in _READ_ONLY or kind in _SQLITE_READ_ONLY:
        return Unwritable(f"{cannot_write} Allow writing, or choose another folder with --home.")
    return StoreError(
        f"Cannot use the store in {home}: {cause}. Check it with `ngil doctor`, or choose "
        "another folder with --home."
    )
