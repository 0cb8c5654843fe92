import pytest

from tests.support.runs import add_run
from tests.support.seeds import add_seeds

HOSTILE = [
    "=1+1",
    "<script>document.title='ran'</script>",
    "a_b & 5%",
    r"\input{x} $y^2$ #1 ~",
    "[z](w) | *x* `c`",
    "_under -- é",
]


@pytest.fixture
def hostile(store):
    """A run with each of these as its name, tag and note."""
    for place, name in enumerate(HOSTILE, 1):
        add_run(store, name=name, tags=[name], note=name, lr=place / 10)
    return HOSTILE


@pytest.fixture
def paper(store):
    """Three methods and the upper bound on two data sets. The best on cora is ewc."""
    for method in ("joint", "bare", "lwf", "ewc"):
        add_seeds(store, method, tags=["paper"])
    add_seeds(store, "bare", dataset="cora", tags=["paper"])
    add_seeds(store, "ewc", [50, 52, 51, 57], dataset="cora", tags=["paper"])
