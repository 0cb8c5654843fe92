"""Select runs in SQL by their columns, options and metrics, without loading the runs.

Options and metrics are read from the table `run_value`, and columns from the index `ix_run_filter`,
so that a filter reads none of the runs' long rows.

SQLite calls a Python function to test a value. Its own comparisons would give other answers: it
folds the case of ASCII letters only, reads `true` as 1, and can misread the last digit of a number.
It decides by itself only for numbers that are clearly inside or outside a range.
"""

import json
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from sqlalchemy import (
    Boolean,
    ColumnElement,
    Float,
    LargeBinary,
    case,
    cast,
    exists,
    func,
    select,
    true,
)
from sqlalchemy.exc import OperationalError
from sqlmodel import Session, col

from store import queries
from store.errors import Damaged
from store.references import KEPT, storable
from store.tables import Run, RunValue

Condition = ColumnElement[bool]
_REMEMBERED_VALUES = 4096
_RELATIVE_DOUBT, _ABSOLUTE_DOUBT = 1e-9, 1e-300
# In ASCII, only the JSON of a number sorts between these.
_IS_NUMBER = col(RunValue.value).between("-", ":")


@dataclass(frozen=True)
class Check:
    """A test of one value. No number outside `low` to `high` passes it; by default, none does."""

    passes: Callable[[Any], bool]
    low: float = math.inf
    high: float = -math.inf
    is_range: bool = False
    """Whether every number strictly between `low` and `high` passes."""


class Selection:
    """Builds conditions on runs, and finds the runs that meet them.

    With `among`, only those runs are looked at. A session serves one selection at a time.
    """

    def __init__(self, session: Session, among: Collection[int] | None = None) -> None:
        self._connection, self._among = session.connection(), among
        self._functions = 0
        self._failure: Exception | None = None

    def number(self, column: Any, check: Check) -> Condition:
        """Return the condition that a numeric column passes."""
        return _in_range(column, check, self._call(check.passes, column))

    def text(self, column: Any, check: Check) -> Condition:
        """Return the condition that a text column passes. An empty column is tested as None."""
        # As bytes, because the driver would cut a text at its first NUL.
        call = self._call(lambda raw: check.passes(raw.decode()), cast(column, LargeBinary))
        return case((column.is_(None), check.passes(None)), else_=call)

    def tag(self, check: Check) -> Condition:
        """Return the condition that one of a run's tags passes."""
        return self._call(lambda raw: any(map(check.passes, queries.parse(raw))), Run.tags)

    def label_contains(self, text: str) -> Condition:
        """Return the condition that `text` is in a run's label, such as `run7`."""
        return func.instr(func.printf("run%d", Run.id), storable(text)) > 0

    def option(self, key: str, check: Check) -> Condition:
        """Return the condition that a run has this option, and its value passes."""
        return self._value(False, key, check)

    def metric(self, key: str, check: Check) -> Condition:
        """Return the condition that a cached metric passes. An undefined one is tested as None."""
        defined = self._value(True, key, check)
        return defined | ~has_metric(key) if check.passes(None) else defined

    def ids(self, conditions: Sequence[Condition]) -> list[int]:
        """Return the ids of the runs that meet all `conditions` and are not removed, in order."""
        query = select(func.json_group_array(Run.id)).where(KEPT, *self._only(Run.id), *conditions)
        try:
            return sorted(json.loads(self._connection.execute(query).scalar_one()))
        except OperationalError as error:
            if "user-defined function raised" not in str(error.orig):
                raise
            # The driver discards a function's exception. Only an interrupt goes unrecorded.
            raise self._failure or KeyboardInterrupt from None

    def _value(self, is_metric: bool, key: str, check: Check) -> Condition:
        call = self._call(lambda raw: check.passes(queries.parse(raw)), RunValue.value)
        passes = case((_IS_NUMBER, _in_range(cast(RunValue.value, Float), check, call)), else_=call)
        found = select(col(RunValue.run_id)).where(*_named(is_metric, key), passes)
        # With a bare id, SQLite would look up each run in the table instead of scanning the index.
        return (col(Run.id) + 0).in_(found.where(*self._only(RunValue.run_id)))

    def _only(self, column: Any) -> list[Condition]:
        return [] if self._among is None else [queries.among(column, self._among)]

    def _call(self, function: Callable[[Any], bool], argument: Any) -> Condition:
        @lru_cache(_REMEMBERED_VALUES)
        def call(value: Any) -> bool:
            try:
                return function(value)
            except Exception as error:
                self._failure = Damaged() if isinstance(error, UnicodeDecodeError) else error
                raise

        self._functions += 1
        driver: Any = self._connection.connection.driver_connection
        driver.create_function(name := f"passes{self._functions}", 1, call)
        return getattr(func, name)(argument, type_=Boolean)


def _in_range(number: Any, check: Check, otherwise: Condition) -> Condition:
    """Decide in SQL for a number that is far from the ends of the check's range."""
    (below, from_low), (to_high, above) = _doubtful(check.low), _doubtful(check.high)
    inside = [((number > from_low) & (number < to_high), True)] if check.is_range else []
    return case(((number < below) | (number > above), False), *inside, else_=otherwise)


def _doubtful(end: float) -> tuple[float, float]:
    doubt = abs(end) * _RELATIVE_DOUBT + _ABSOLUTE_DOUBT if math.isfinite(end) else 0.0
    return end - doubt, end + doubt


def _named(is_metric: bool, key: str) -> list[Any]:
    return [RunValue.is_metric == is_metric, RunValue.key == key]


def has_option(key: str) -> Condition:
    """Return the condition that a run's stored config has this option."""
    return exists().where(*_named(False, key), col(RunValue.run_id) == Run.id)


def has_metric(key: str) -> Condition:
    """Return the condition that a run has a cached value of this metric."""
    return exists().where(*_named(True, key), col(RunValue.run_id) == Run.id)


def any_run(session: Session, *conditions: Condition) -> bool:
    """Return whether a run that is not removed meets `conditions`."""
    query = select(col(Run.id)).where(KEPT, *conditions).limit(1)
    return session.connection().execute(query).first() is not None


def option_names(session: Session, newest: int) -> set[str]:
    """Return the names of the options that the `newest` runs have."""
    configs = "SELECT config FROM run WHERE removal IS NULL ORDER BY id DESC LIMIT ?"
    query = f"SELECT DISTINCT key FROM ({configs}), json_each(config)"
    return set(session.connection().exec_driver_sql(query, (newest,)).scalars())


def metric_names(session: Session, prefix: str) -> list[str]:
    """Return the names that start with `prefix` among the runs' cached metrics, in order."""
    key, kept = col(RunValue.key), exists().where(KEPT, col(Run.id) == RunValue.run_id)
    query = select(key).where(col(RunValue.is_metric) == true(), kept).order_by(key).limit(1)
    # One search of the index for each name, whereas DISTINCT would read a row for each run.
    names, connection = [prefix], session.connection()
    while name := connection.scalar(query.where(key > names[-1], key < f"{prefix}\x7f")):
        names.append(name)
    return names[1:]


def metric_values(session: Session, key: str) -> dict[int, float]:
    """Return the cached value of a metric by run id, for the runs that have one."""
    # Parsing two long arrays is several times faster than parsing a value in each row.
    query = select(func.group_concat(RunValue.run_id), func.group_concat(RunValue.value))
    joined = session.connection().execute(query.where(*_named(True, key))).one()
    run_ids, values = (queries.parse(f"[{items or ''}]") for items in joined)
    if len(run_ids) != len(values):
        raise Damaged
    return dict(zip(run_ids, values, strict=True))
