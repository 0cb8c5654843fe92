"""Which row of an experiment file's table each run belongs to."""

from collections.abc import Mapping, Sequence
from typing import Any, NotRequired

from sqlalchemy import String, type_coerce
from sqlmodel import Session, select
from typing_extensions import TypedDict

from store.queries import among
from store.tables import Run


class TableRow(TypedDict):
    """A run's place in the table of one experiment."""

    experiment: str
    """A hash of the file's path."""
    tag: str
    place: int
    label: str
    swept: dict[str, Any]
    """The run's values of the options that the row gives several values."""
    note: str
    """What a caption must say of how the table's rows were tuned, with a line for each note."""
    is_baseline: NotRequired[bool]
    over: NotRequired[str | None]
    """The option that the table averages over, as over the seeds."""


def assign(
    session: Session, experiment: str, tag: str, rows: Mapping[int, Sequence[TableRow]]
) -> None:
    """Give runs their `rows`, by id. The experiment's other runs lose their rows and its tag."""
    had = type_coerce(Run.table_rows, String).contains(experiment)
    for run in session.exec(select(Run).where(had | among(Run.id, rows))).all():
        others = [row for row in run.table_rows if row["experiment"] != experiment]
        run.table_rows = [*others, *map(dict, rows.get(run.id, ()))]
        if run.id not in rows and not any(row["tag"] == tag for row in others):
            run.tags = [each for each in run.tags if each != tag]
