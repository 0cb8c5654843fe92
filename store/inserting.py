"""Insert new runs quickly, even the 100,000 of a large grid."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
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
    """Insert into `run`. The runs of a grid share most values, so each is converted once."""
    columns, rows, by_column = inspect(Run).columns, list(map(vars, runs)), []
    for name, column in columns.items():
        values = [row[name] for row in rows]
        if convert := column.type.bind_processor(connection.dialect):
            distinct = {id(value): value for value in values}
            converted = {key: convert(value) for key, value in distinct.items()}
            values = [converted[id(value)] for value in values]
        by_column.append(values)
    names, marks = ", ".join(columns.keys()), ", ".join("?" * len(columns))
    statement = f"INSERT INTO run ({names}) VALUES ({marks})"
    connection.exec_driver_sql(statement, list(zip(*by_column, strict=True)))


def _insert_options(connection: Connection, runs: Sequence[Run]) -> None:
    """Insert into `run_value` what the trigger would, one value of one option at a time."""
    having: dict[tuple[str, int], list[Any]] = defaultdict(list)
    for row in map(vars, runs):
        for key, value in row["config"].items():
            having[key, id(value)].append(row)
    encode = json.JSONEncoder(separators=(",", ":")).encode
    parameters = [
        (key, encode(rows[0]["config"][key]), str([row["id"] for row in rows]))
        for (key, _), rows in having.items()
        if _FILTERABLE.fullmatch(key)
    ]
    statement = "INSERT INTO run_value SELECT 0, ?, value, ? FROM json_each(?)"
    if parameters:
        connection.exec_driver_sql(statement, parameters)
