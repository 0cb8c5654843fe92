"""Insert new runs quickly, even the 100,000 of a large grid."""

import json
import re
from collections.abc import Callable, Sequence
from itertools import groupby, repeat
from operator import is_
from typing import Any

from sqlalchemy import Connection, inspect
from sqlalchemy.orm import make_transient_to_detached
from sqlmodel import Session

from store.tables import NEXT_REVISION, Run

_LAST_ID = "SELECT seq FROM sqlite_sequence WHERE name = 'run'"
_TRIGGER = "SELECT sql FROM sqlite_master WHERE name = 'config_added'"
_MANY_RUNS = 100
_FILTERABLE = re.compile(r'[A-Za-z_][^".[\\]*')


def insert_runs(session: Session, runs: Sequence[Run]) -> None:
    """Store `runs` with the next ids. Later changes to them are saved with the session."""
    if len(runs) < _MANY_RUNS:
        session.add_all(runs)
        session.flush()
        return

    session.flush()
    connection = session.connection()
    last_id = connection.exec_driver_sql(_LAST_ID).scalar() or 0
    revision = connection.exec_driver_sql(f"SELECT {NEXT_REVISION}").scalar_one()
    for place, run in enumerate(runs):
        vars(run).update(id=last_id + 1 + place, revision=revision + place)
    # The trigger writes to a page for each option of each run, which takes most of the time. It is
    # gone only inside this transaction, so no other connection can miss it.
    trigger = connection.exec_driver_sql(_TRIGGER).scalar_one()
    connection.exec_driver_sql("DROP TRIGGER config_added")
    _insert_rows(connection, runs)
    _insert_options(connection, runs)
    connection.exec_driver_sql(trigger)
    for run in runs:
        make_transient_to_detached(run)
    session.add_all(runs)


def _insert_rows(connection: Connection, runs: Sequence[Run]) -> None:
    columns, rows, by_column = inspect(Run).columns, list(map(vars, runs)), []
    for name, column in columns.items():
        values, convert = (
            [row[name] for row in rows],
            column.type.bind_processor(connection.dialect),
        )
        by_column.append(_converted(values, convert) if convert else values)
    names, marks = ", ".join(columns.keys()), ", ".join("?" * len(columns))
    statement = f"INSERT INTO run ({names}) VALUES ({marks})"
    connection.exec_driver_sql(statement, list(zip(*by_column, strict=True)))


def _insert_options(connection: Connection, runs: Sequence[Run]) -> None:
    """Insert into `run_value` what the trigger would, an option at a time. The ids have no gap."""
    encode = json.JSONEncoder(separators=(",", ":")).encode
    statement = "INSERT INTO run_value SELECT 0, ?, ? + key, value FROM json_each(?)"
    for keys, group in groupby(runs, lambda run: tuple(run.config)):
        alike = list(group)
        by_key = zip(*(run.config.values() for run in alike), strict=True)
        for key, values in zip(keys, by_key, strict=True):
            if _FILTERABLE.fullmatch(key):
                texts = encode(_converted(values, encode))
                connection.exec_driver_sql(statement, (key, alike[0].id, texts))


def _converted(values: Sequence[Any], convert: Callable[[Any], Any]) -> list[Any]:
    """Convert each of `values`. The runs of a grid share most of them, and those are done once."""
    if all(map(is_, values, repeat(values[0]))):
        return [convert(values[0])] * len(values)
    return list(map(convert, values))
