"""Filters in SQL give the answers of the same filters on runs that were loaded into Python."""

import json
import operator
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import event, text

from engine.errors import UsageError
from engine.evaluation.metrics import all_metrics
from engine.options.added import ADDED
from ngil_tui.analysis.filters import is_hidden_by_option, matching_ids
from ngil_tui.common.text import short_name, value_text
from store import lifecycle, queries
from store.database import Store
from store.errors import Damaged
from store.repair import repair
from store.selection import Check, Selection
from store.tables import Run, Status
from tests.support.graphs import seeded
from tests.support.runs import add_run

ORDERS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
ODD_BOUNDS = ["inf", "-inf", "nan"]
COLUMNS = ["name", "note", "status", "fingerprint", "seconds"]
# Each is a value that SQLite, left to itself, would compare otherwise than Python does.
TEXTS = st.sampled_from(["Straße", "STRASSE", "É", "é", "a\0b", "a", "1", "true", "%", "_", "x/'y"])
FLOATS = st.sampled_from([0.1 + 0.2, 0.3, 1.0, -0.0, 1e-320, 1e22, 8.41e21]) | st.floats(0, 100)
INTEGERS = st.sampled_from([0, 1, 2, 2**53 + 1, 2**70])
VALUES = st.one_of(TEXTS, FLOATS, INTEGERS, st.booleans(), st.none(), st.lists(INTEGERS | TEXTS))
OPTIONS = st.sampled_from(["lr", "größe", *ADDED, *all_metrics()])
RUNS = st.builds(
    dict,
    config=st.builds(
        operator.or_,
        st.fixed_dictionaries({"method": TEXTS, "dataset": TEXTS, "protocol": TEXTS}),
        st.builds(
            operator.or_,
            st.fixed_dictionaries({"seed": INTEGERS}),
            st.dictionaries(OPTIONS, VALUES, max_size=4),
        ),
    ),
    metrics=st.dictionaries(st.sampled_from(list(all_metrics())), FLOATS, max_size=3),
    tags=st.lists(TEXTS, max_size=2),
    name=st.none() | TEXTS,
    note=TEXTS,
    status=st.sampled_from(Status),
    fingerprint=st.none() | TEXTS,
    seconds=FLOATS,
    removal=st.sampled_from([None, None, None, 1]),
)


def values_of(run, key):
    if key == "tag":
        return run.tags
    if key == "id":
        return [run.id, f"run{run.id}"]
    if key in ("dataset", "method"):
        return [run.config[key], short_name(run.config[key])]
    if key in COLUMNS:
        return [getattr(run, key)]
    if key in all_metrics() and not is_hidden_by_option(all_metrics()[key], run):
        return [run.metrics.get(key)]
    return [value for name, value in run.config.items() if name == key]


def typed(value):
    return value if isinstance(value, str) else value_text(value)


def holds(run, key, sign, word):
    """Say in plain Python whether `run` meets the term."""
    word = word.casefold()
    if not sign:
        chosen = [run.config[key] for key in ("method", "dataset", "protocol")]
        parts = [f"run{run.id}", run.name or "", run.note, run.status, *run.tags, *chosen]
        return any(word in part.casefold() for part in parts)
    values = values_of(run, key)
    if sign in ORDERS:
        return any(isinstance(v, int | float) and ORDERS[sign](v, float(word)) for v in values)
    try:
        number = float(word)
    except ValueError:
        number = None
    equal = (
        v == number if type(v) in (int, float) else typed(v).casefold() == word for v in values
    )
    return any(equal) == (sign == "=")


@st.composite
def terms(draw, runs):
    """A term on a key that the runs have or could have, most often with one of their values."""
    stored = sorted({key for run in runs for key in (*run.config, *run.metrics)})
    key = draw(st.sampled_from(stored) | st.sampled_from(["id", "tag", *COLUMNS]) | OPTIONS)
    values = [value for run in runs for value in values_of(run, key)]
    sign = draw(st.sampled_from(["=", "=", "!=", "", *ORDERS]))
    if sign in ORDERS:
        numbers = [value for value in values if type(value) in (int, float)]
        return key, sign, repr(draw(st.sampled_from([*numbers * 3, 0.5, *map(float, ODD_BOUNDS)])))
    words = [typed(value) for value in values] + ([] if key == "status" else [draw(TEXTS)])
    word = draw(st.sampled_from(words)).partition('"')[0]
    return key if sign else "", sign, draw(st.sampled_from([word, word.upper()]))


@pytest.fixture(scope="module")
def empty(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("empty"))
    yield store
    store.close()


@pytest.mark.slow
@settings(seeded, max_examples=25)
@given(st.lists(RUNS, min_size=1, max_size=4), st.data())
def test_sql_chooses_the_runs_that_python_would(empty, rows, data):
    with empty.writing() as session:
        session.add_all([Run(**rows[0] | {"removal": None}), *(Run(**row) for row in rows[1:])])
        session.flush()
        runs = queries.summaries(session)
        drawn = data.draw(st.lists(terms(runs), min_size=8, max_size=8))
        for some in [*([term] for term in drawn), drawn[:2], drawn[2:5]]:
            asked = " ".join(f'{key}{sign}"{word}"' for key, sign, word in some)
            expected = [run.id for run in runs if all(holds(run, *term) for term in some)]
            assert matching_ids(session, asked, check_keys=False) == expected, asked
            among = matching_ids(session, asked, [runs[0].id, 99], check_keys=False)
            assert among == [run_id for run_id in expected if run_id == runs[0].id], asked
        session.rollback()


def test_a_key_is_known_if_a_kept_run_has_it(store):
    with store.reading() as session:
        assert matching_ids(session, "anything=1") == []
    config = {"method": "m", "dataset": "d", "protocol": "p", "seed": 0}
    older = config | {"backbone": "gcn", "backbone_args": None, "text": '"quoted": 1'}
    with store.writing() as session:
        removed = Run(config=config | {"gone": 1}, removal=1)
        lifecycle.insert_all(session, [Run(config=config), Run(config=older), removed])
        assert matching_ids(session, "backbone=gcn backbone_args=none") == [2]
        for key in ("gone", "quoted", "match_nodes"):
            with pytest.raises(UsageError, match=key):
                matching_ids(session, f"{key}=1")
        with pytest.raises(UsageError, match="Did you mean 'backbone'"):
            matching_ids(session, "backbon=gcn")


def copies(session):
    query = "SELECT run_id, is_metric, key, value FROM run_value"
    return {tuple(row[:3]): json.loads(row.value) for row in session.exec(text(query))}


@settings(seeded, max_examples=40)
@given(RUNS, RUNS, st.dictionaries(st.text('a_."[]\\$ é-'), VALUES))
def test_the_copied_values_follow_every_change_to_a_run(empty, before, after, odd):
    def check(run):
        found = {place: v for place, v in copies(session).items() if place[2] not in odd}
        columns = enumerate([run.config, run.metrics])
        expected = {
            (run.id, n, k): v for n, each in columns for k, v in each.items() if k not in odd
        }
        assert repr(sorted(found.items())) == repr(sorted(expected.items()))

    with empty.writing() as session:
        session.add(run := Run(**before))
        session.flush()
        check(run)
        # SQLAlchemy writes no change from 1 to 1.0 or True, so the new config has another key.
        run.config, run.metrics = after["config"] | odd | {"changed": 1}, after["metrics"]
        session.flush()
        session.refresh(run)
        check(run)
        session.delete(run)
        session.flush()
        assert copies(session) == {}


@pytest.mark.parametrize("term", ["fap>70", "lr=0.01", "status=done", "tag!=x", "word"])
def test_a_filter_reads_no_row_of_the_run_table(store, term):
    asked = []
    event.listen(store.engine, "before_cursor_execute", lambda *call: asked.append(call[2:4]))
    with store.reading() as session:
        matching_ids(session, term)
        query, parameters = asked[-1]
        plan = session.connection().exec_driver_sql(f"EXPLAIN QUERY PLAN {query}", parameters)
        steps = [step.detail for step in plan if re.search(r"\brun\b", step.detail)]
    assert ["COVERING INDEX" in step for step in steps] == [True]


@pytest.mark.parametrize(
    ("change", "term"),
    [
        ("run SET tags = '['", "x"),
        ("run SET note = CAST(x'ff' AS TEXT)", "note=x"),
        ("run_value SET value = '['", "fap>0"),
    ],
)
def test_a_value_that_cannot_be_read_is_reported_as_damage(store, change, term):
    add_run(store)
    with store.writing() as session:
        session.exec(text(f"UPDATE {change}"))
    with pytest.raises(Damaged), store.reading() as session:
        matching_ids(session, term)


def test_a_repair_copies_the_values_again(store):
    add_run(store, seed=3)
    with store.writing() as session:
        session.exec(text("UPDATE run_value SET value = '['"))
    store.close()
    assert repair(store).whole == 1
    with store.reading() as session:
        assert matching_ids(session, "seed=3") == [1]


def test_an_error_in_a_check_reaches_the_caller(store):
    add_run(store)
    with pytest.raises(ZeroDivisionError), store.reading() as session:
        runs = Selection(session)
        runs.ids([runs.number(Run.id, Check(lambda value: value / 0, 0, 9))])
