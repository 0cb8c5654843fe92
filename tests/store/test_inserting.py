"""Many runs are stored at once as they would be one at a time."""

from contextlib import closing

import pytest

from store import lifecycle
from store.database import Store
from store.tables import Run

ODD = {"lr": 1e-5, "budget": 1.0, "sizes": [2, 3], "name": 'é"\\', "on": True, "off": None}
ODD |= {"a.b": 1, "9": 2, "big": 2**70, "args": {"heads": 4}}


def runs(count):
    first = Run(config={}, tags=["grid"], metrics={"fap": 50.0})
    configs = (ODD | {"seed": seed, f"key{seed // 50}": seed % 3} for seed in range(count))
    return [first.cloned(config=config) for config in configs]


def content(store):
    with store.reading() as session:
        tables = "run", "run_value", "sqlite_sequence"
        rows = [session.connection().exec_driver_sql(f"SELECT * FROM {t}") for t in tables]
        return [[dict(row) | {"created_at": 0} for row in each.mappings()] for each in rows]


def test_a_batch_gives_the_rows_of_single_runs(store, tmp_path):
    with pytest.raises(ZeroDivisionError), store.writing() as session:
        lifecycle.insert_all(session, runs(120))
        raise ZeroDivisionError
    with store.writing() as session:
        first, *batch, last = runs(122)
        for part in ([first], batch, [last]):
            lifecycle.insert_all(session, part)
        batch[0].note = "changed"
    with closing(Store(tmp_path / "other")) as other:
        with other.writing() as session:
            singles = [lifecycle.insert(session, run) for run in runs(122)]
            singles[1].note = "changed"
        assert content(store) == content(other)
