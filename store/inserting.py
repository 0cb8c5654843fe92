"""Insert new runs, many in each statement.

The ORM would use a statement for each, and SQLite journals every page that a statement's triggers
change. For a large grid that takes most of the time.
"""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import inspect
from sqlalchemy.orm import make_transient_to_detached
from sqlmodel import Session

from store.tables import NEXT_REVISION, Run

_MOST_PARAMETERS = 999
"""The limit for one statement before SQLite 3.32."""
_LAST_ID = "SELECT seq FROM sqlite_sequence WHERE name = 'run'"


def insert_runs(session: Session, runs: Sequence[Run]) -> None:
    """Store `runs` with the next ids. Later changes to them are saved with the session."""
    session.flush()
    connection = session.connection()
    last_id = connection.exec_driver_sql(_LAST_ID).scalar() or 0
    revision = connection.exec_driver_sql(f"SELECT {NEXT_REVISION}").scalar_one()
    for place, run in enumerate(runs):
        vars(run).update(id=last_id + 1 + place, revision=revision + place)

    columns = inspect(Run).columns
    by_column = []
    for column in columns:
        values = [vars(run)[column.name] for run in runs]
        if convert := column.type.bind_processor(connection.dialect):
            # The runs of a grid share most of their values, so each is converted once.
            distinct = {id(value): value for value in values}
            converted = {key: convert(value) for key, value in distinct.items()}
            values = [converted[id(value)] for value in values]
        by_column.append(values)

    parameters: list[Any] = [value for row in zip(*by_column, strict=True) for value in row]
    names, row = ", ".join(columns.keys()), f"({', '.join('?' * len(columns))})"
    step = _MOST_PARAMETERS - _MOST_PARAMETERS % len(columns)
    for start in range(0, len(parameters), step):
        part = tuple(parameters[start : start + step])
        rows = ", ".join([row] * (len(part) // len(columns)))
        connection.exec_driver_sql(f"INSERT INTO run ({names}) VALUES {rows}", part)
    for run in runs:
        make_transient_to_detached(run)
    session.add_all(runs)
