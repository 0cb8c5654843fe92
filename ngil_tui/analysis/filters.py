"""Find stored runs by a filter, such as `method=regnn,bare fap>70 words`, and sort them."""

import math
import operator
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from sqlmodel import Session, col, or_

from engine.errors import UsageError, unknown
from engine.evaluation.metrics import MAIN_COSTS, Metric, all_metrics, own_metric
from engine.evaluation.results import OWN_NAME, OWN_PREFIX
from ngil_tui.analysis.groups import has_several_seeds
from ngil_tui.analysis.report import Report, reports_of
from ngil_tui.common.text import short_name, value_text
from store import preferences, queries, selection
from store.database import Store
from store.queries import Summary
from store.references import find, label, storable
from store.selection import Check, Condition, Selection, has_option
from store.tables import Run, Status

_ORDERS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
_TERM = re.compile(
    r"""(?:(?P<key>[A-Za-z_][\w-]*) \s* (?P<sign>>=|<=|!=|==|[=<>]) \s*)?
        (?:"(?P<quoted>[^"]*)"? | (?P<bare>[^\s"]*))""",
    re.VERBOSE,
)
_STARTS_AS_A_TERM = re.compile(r"\s*[A-Za-z_][\w-]*\s*(!=|[=<>])")
_SPAN = re.compile(r"(?:run)?([0-9]{1,18})-(?:run)?([0-9]{1,18})")
_RUN_KEYS = ("id", "name", "tag", "note", "status", "fingerprint", "seconds")
_RUNS_FOR_SUGGESTIONS = 10_000


def matching_ids(
    session: Session, text: str, among: Collection[int] | None = None, *, check_keys: bool = True
) -> list[int]:
    """Return the ids of the runs that match every term of the filter `text`, oldest first.

    A comma separates alternatives, and quotes keep text literal. With `among`, only those runs are
    looked at. With `check_keys`, a key that no run of the store has is an error.
    """
    terms = [match for match in _TERM.finditer(expanded(session, text)) if match[0]]
    keys = dict.fromkeys([*_RUN_KEYS, *stored_metrics(session)])
    for key in (_key(term) for term in terms if term["key"] and check_keys):
        if key not in keys and _all_lack(session, key):
            known = {*keys, *selection.option_names(session, _RUNS_FOR_SUGGESTIONS)}
            choices = f"Use an option's name, or one of {', '.join(keys)}"
            raise UsageError(unknown("filter key", key, known, choices))
    runs = Selection(session, among)
    return runs.ids([_condition(runs, term) for term in terms])


def expanded(session: Session, text: str) -> str:
    """Return the filter `text` with each `@name` of a named filter replaced by its terms."""
    named = {f"@{name}": each for name, each in preferences.filters(session).items()}
    return _TERM.sub(lambda term: named.get(term[0], term[0]), text)


def save_filter(session: Session, name: str, text: str) -> None:
    """Check the filter `text` and keep it as `@name`. An empty text forgets the name."""
    matching_ids(session, text, among=())
    text = expanded(session, text).strip()
    # An open quote would take in the terms that follow the name.
    preferences.save_filter(session, name, text + '"' * (text.count('"') % 2))


def _all_lack(session: Session, key: str) -> bool:
    """Return whether there are runs, and none of them has the option `key`."""
    return selection.any_run(session) and not selection.any_run(session, has_option(key))


def chosen_ids(session: Session, words: Sequence[str]) -> list[int]:
    """Return the ids of the runs that `words` name, narrowed by the filters among `words`.

    If no run is named, the filters apply to all runs. A word that is a run's name is never read as
    a filter.
    """
    terms = [
        word
        for word in words
        if _STARTS_AS_A_TERM.match(word) or expanded(session, word) != word
        if not queries.ids(session, col(Run.name) == storable(word.strip()))
    ]
    named = [run.id for run in find(session, [word for word in words if word not in terms])]
    if not terms:
        return named
    passing = matching_ids(session, " ".join(terms), named or None)
    return list(filter(set(passing).__contains__, named)) if named else passing


def chosen_reports(
    store: Store, words: Sequence[str], view: str | None, *, may_pool: bool, is_filter: bool = False
) -> list[Report]:
    """Return the runs of `chosen_ids`, or of one text that `is_filter`. They must all have `view`.

    With `may_pool`, refuse seeds that were picked by their scores.
    """
    if not words:
        raise UsageError("Name runs, as in run1-run9, or give filters, as in tag=paper.")
    with store.reading() as session:
        ids = matching_ids(session, words[0]) if is_filter else chosen_ids(session, words)
        reports = reports_of(session, queries.runs(session, ids))
        term = next(filter(None, (score_term(session, word) for word in words)), None)
    if may_pool and term and has_several_seeds([report.run for report in reports]):
        raise UsageError(
            f"{term} picks among the seeds, which biases their means and tests. Filter by "
            "options or tags, or show the runs singly: --runs, or groups=False in Python."
        )
    if not reports:
        raise UsageError(f"No run matches {' '.join(words)}. `ngil list` shows them.")
    for report in reports:
        if report.results:
            report.check_view(view)
    return reports


def score_term(session: Session, text: str) -> str | None:
    """Return a term of the filter `text` that keeps runs by how high or low a score is."""
    scores = {name for name, metric in all_metrics().items() if not metric.is_cost}
    for term in _TERM.finditer(expanded(session, text)):
        if term["sign"] in _ORDERS and (_key(term) in scores or OWN_NAME.fullmatch(_key(term))):
            return term[0]
    return None


def is_hidden_by_option(metric: Metric, run: Summary | Run) -> bool:
    """Return whether the metric's name means an option of this run's method instead.

    This keeps a plugin's option usable when a later metric has the same name. It does not apply to
    headline metrics and the main costs.
    """
    return _yields_to_option(metric) and metric.name in run.config


def _yields_to_option(metric: Metric) -> bool:
    return not (metric.list_heading or metric in MAIN_COSTS)


def _key(match: re.Match[str]) -> str:
    key = match["key"].lower().replace("-", "_")
    return "tag" if key == "tags" else key


def _condition(runs: Selection, match: re.Match[str]) -> Condition:
    sign, text = match["sign"], (match["quoted"] or match["bare"] or "").casefold()
    if not sign:
        return _contains(runs, text)
    key = _key(match)
    if sign in _ORDERS:
        return _any_value(runs, key, _ordering(key, sign, text))
    words = {text} if match["quoted"] is not None or text.startswith("[") else set(text.split(","))
    if key == "status" and (misspelt := words - {*Status}):
        raise UsageError(unknown("status", min(misspelt), map(str, Status)))
    equal = _any_value(runs, key, _equality(words))
    return ~equal if sign == "!=" else equal


def _ordering(key: str, sign: str, text: str) -> Check:
    bound, holds = _number(text.removeprefix("run")), _ORDERS[sign]
    if bound is None:
        raise UsageError(f"{key}{sign} needs a number, as in fap>70.")
    low, high = (bound, math.inf) if ">" in sign else (-math.inf, bound)
    return Check(lambda v: isinstance(v, int | float) and holds(v, bound), low, high, is_range=True)


def _equality(words: set[str]) -> Check:
    numbers = {_number(word) for word in words} - {None}
    spans = [(int(m[1]), int(m[2])) for word in words if (m := _SPAN.fullmatch(word))]

    def equal(value: Any) -> bool:
        if type(value) not in (int, float):
            return _folded(value) in words
        return value in numbers or any(low <= value <= high for low, high in spans)

    # The word `run7` counts too, because the id 7 has that label.
    ends = [*(_number(word.removeprefix("run")) for word in words), *chain(*spans)]
    known = [float(end) for end in ends if end is not None and not math.isnan(end)]
    return Check(equal, min(known), max(known)) if known else Check(equal)


def _folded(value: Any) -> str:
    return (value if isinstance(value, str) else value_text(value)).casefold()


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _any_value(runs: Selection, key: str, check: Check) -> Condition:
    """Return the condition that a run has a value for `key` that passes `check`."""

    def also_as(other_name: Callable[[Any], str]) -> Check:
        return replace(check, passes=lambda v: check.passes(v) or check.passes(other_name(v)))

    if key == "tag":
        return runs.tag(check)
    if key == "id":
        return runs.number(Run.id, also_as(label))
    if key == "seconds":
        return runs.number(Run.seconds, check)
    if key in _RUN_KEYS:
        return runs.text(getattr(Run, key), check)
    if key in ("dataset", "method"):
        return runs.option(key, also_as(short_name))
    if metric := own_metric(key, True) if OWN_NAME.fullmatch(key) else all_metrics().get(key):
        cached = runs.metric(key, check)
        if not _yields_to_option(metric):
            return cached
        return runs.option(key, check) | (cached & ~has_option(key))
    return runs.option(key, check)


def _contains(runs: Selection, text: str) -> Condition:
    """Return the condition that `text` is in a run's id, labels, status, or main choices."""
    check = Check(lambda value: text in (value or "").casefold())
    return or_(
        *(runs.option(key, check) for key in ("method", "dataset", "protocol")),
        *(runs.text(column, check) for column in (Run.status, Run.note, Run.name)),
        runs.tag(check),
        runs.label_contains(text),
    )


def stored_metrics(session: Session) -> dict[str, Metric]:
    """Return every metric by name, including the numbers that the runs' methods recorded.

    A run caches only the values of those, so they all count as better when higher.
    """
    own = selection.metric_names(session, OWN_PREFIX)
    return all_metrics() | {name: own_metric(name, True) for name in own}


def ranked(
    session: Session, run_ids: Sequence[int], metric: Metric, *, descending: bool
) -> list[int]:
    """Return `run_ids` in the order of their cached `metric`. Runs without a value come last."""
    values = selection.metric_values(session, metric.name)
    having = sorted(
        filter(values.__contains__, run_ids), key=values.__getitem__, reverse=descending
    )
    return having + [run_id for run_id in run_ids if run_id not in values]
