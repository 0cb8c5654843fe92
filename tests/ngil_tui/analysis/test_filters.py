"""What holds for any filter and any reference. The examples are drawn from a fixed seed."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.errors import UsageError
from ngil_tui.analysis.filters import chosen_ids, matching_ids
from store import editing
from store.database import Store
from store.errors import RequestError
from store.references import find, free_name
from store.tables import Run
from tests.support.graphs import seeded
from tests.support.runs import add_run

METHODS = ["bare", "regnn", "ridge"]
REMOVED = {4, 12}
KEPT = [number for number in range(1, 13) if number not in REMOVED]
NOISE = st.text("=!<>\"',-[]. \\\n\0\ud800é٣09efinprsu", max_size=12)


@pytest.fixture(scope="module")
def twelve(tmp_path_factory):
    """Run n has the seed n // 3 and a FAP of 5n."""
    store = Store(tmp_path_factory.mktemp("twelve"))
    for n in range(1, 13):
        add_run(store, [[5.0 * n]], method=METHODS[n % 3], seed=n // 3, tags=["odd"] * (n % 2))
    with store.writing() as session:
        editing.remove(session, find(session, map(str, REMOVED)))
    yield store
    store.close()


def passing(store, text):
    with store.reading() as session:
        return matching_ids(session, text)


@st.composite
def terms(draw):
    """A term as someone might type it, and what it means for run n."""
    low, high = sorted(draw(st.tuples(st.integers(0, 4), st.integers(0, 4))))
    bound, methods = draw(st.integers(0, 65)), draw(st.sets(st.sampled_from(METHODS), min_size=1))
    listed = ",".join(sorted(methods))
    key, sign, value, holds = draw(
        st.sampled_from(
            [
                ("method", "=", listed, lambda n: METHODS[n % 3] in methods),
                ("method", "!=", listed, lambda n: METHODS[n % 3] not in methods),
                ("seed", "=", f"{low}-{high}", lambda n: low <= n // 3 <= high),
                ("fap", ">", bound, lambda n: 5 * n > bound),
                ("fap", "<=", f"{bound}.0", lambda n: 5 * n <= bound),
                ("id", ">=", f"run{high}", lambda n: n >= high),
                ("tag", "==", '"odd"', lambda n: n % 2 == 1),
                ("tag", "!=", "odd", lambda n: n % 2 == 0),
            ]
        )
    )
    text = draw(st.sampled_from(["", " "])).join([key, sign, str(value)])
    return draw(st.sampled_from([text, text.upper()])), holds


@seeded
@given(st.lists(terms(), max_size=3))
def test_a_filter_keeps_the_runs_that_meet_every_term(twelve, drawn):
    expected = [n for n in KEPT if all(holds(n) for _, holds in drawn)]
    assert passing(twelve, " ".join(text for text, _ in drawn)) == expected


@seeded
@given(st.sampled_from(["", "fap", "seed", "status", "name", "id", "split"]), NOISE)
def test_any_text_chooses_runs_or_is_refused(twelve, key, text):
    with suppress(UsageError):
        assert set(passing(twelve, key + text)) <= set(KEPT)
    with twelve.reading() as session, suppress(UsageError, RequestError):
        assert set(chosen_ids(session, [key + text])) <= set(KEPT)


@seeded
@given(st.integers(0, 15), st.integers(0, 15), st.sampled_from(["", "run", "RUN"]))
def test_a_range_is_the_kept_runs_between_its_ends(twelve, one, other, prefix):
    expected = [n for n in KEPT if min(one, other) <= n <= max(one, other)]
    found = []
    with twelve.reading() as session, suppress(RequestError):
        found = [run.id for run in find(session, [f"{prefix}{one}-{prefix}{other}"] * 2)]
    assert found == expected


@seeded
@given(NOISE | st.text(max_size=6) | st.sampled_from(["seed=1", "last", "run2", "7 "]))
def test_a_name_is_refused_or_finds_its_run_alone(twelve, name):
    with twelve.writing() as session:
        try:
            session.get_one(Run, 3).name = free_name(session, name, 3)
        except RequestError:
            return
        assert chosen_ids(session, [name]) == [3]
