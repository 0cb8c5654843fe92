import pytest

from store import editing
from store.errors import RequestError
from store.references import find, free_name
from tests.support.runs import add_run


@pytest.fixture
def session(store):
    for name in (None, "baseline", None, None, None):
        add_run(store, matrix=[[50.0]], name=name)
    with store.writing() as session:
        editing.remove(session, find(session, ["run3", "run5"]))
        yield session


@pytest.mark.parametrize(
    ("references", "ids"),
    [
        (["run2", "1", "RUN4"], [2, 1, 4]),
        (["baseline", "2"], [2]),
        (["last"], [4]),
        (["run2-run9"], [2, 4]),
        (["2-1"], [1, 2]),
    ],
)
def test_references(session, references, ids):
    assert [run.id for run in find(session, references)] == ids


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("run9", "The newest is run4"),
        ("rn2", "Did you mean 'run2'"),
        ("basline", "Did you mean 'baseline'"),
        ("run3", "was removed"),
        ("9" * 30, "no run"),
        ("' OR 1=1 --", "no run"),
    ],
)
def test_missing_runs(session, reference, message):
    with pytest.raises(RequestError, match=message):
        find(session, [reference])


@pytest.mark.parametrize(
    "name", ["7", "run7", " Last ", "run1-run2", "1-2", "", "baseline", "x" * 201]
)
def test_names_that_are_refused(session, name):
    with pytest.raises(RequestError):
        free_name(session, name)
