"""The filter language of `ngil list` and the dashboard: `method=regnn,bare fap>70 words`."""

import operator
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

from sqlmodel import Session, col

from engine.errors import UsageError, unknown
from engine.evaluation.metrics import Metric, all_metrics
from engine.options.added import upgraded
from ngil_tui.common.text import short_name, value_text
from store import queries
from store.queries import Summary
from store.references import find, label, storable
from store.tables import Run, Status

Filter = Callable[[Summary], bool]

_ORDERS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
_TERM = re.compile(
    r"""(?:(?P<key>[A-Za-z_][\w-]*) \s* (?P<sign>>=|<=|!=|==|[=<>]) \s*)?
        (?:"(?P<quoted>[^"]*)"? | (?P<bare>[^\s"]*))""",
    re.VERBOSE,
)
_STARTS_AS_A_TERM = re.compile(r"\s*[A-Za-z_][\w-]*\s*(!=|[=<>])")
_SPAN = re.compile(r"(?:run)?([0-9]{1,18})-(?:run)?([0-9]{1,18})")
_RUN_KEYS = ("id", "name", "tag", "note", "status", "fingerprint", "seconds")


def filtered(runs: Collection[Summary], text: str, *, check_keys: bool = True) -> list[Summary]:
    """Return the runs that match every term of the filter `text`.

    A comma separates alternatives, and quotes keep text literal. With `check_keys`, a key that no
    run has is an error.
    """
    terms = [match for match in _TERM.finditer(text) if match[0]]
    keys = dict.fromkeys([*_RUN_KEYS, *all_metrics()])
    for key in (_key(term) for term in terms if term["key"] and check_keys):
        if runs and key not in keys and not any(key in upgraded(run.config) for run in runs):
            known = {*keys, *(option for run in runs for option in run.config)}
            choices = f"Use an option's name, or one of {', '.join(keys)}"
            raise UsageError(unknown("filter key", key, known, choices))
    kept = list(runs)
    for test in map(_term, terms):
        kept = list(filter(test, kept))
    return kept


def chosen_ids(session: Session, words: Sequence[str]) -> list[int]:
    """Return the ids of the runs that `words` name, narrowed by the filters among `words`.

    If no run is named, the filters apply to all runs. A word that is a run's name is never read as
    a filter.
    """
    terms = [
        word
        for word in words
        if _STARTS_AS_A_TERM.match(word)
        and not queries.ids(session, col(Run.name) == storable(word.strip()))
    ]
    named = [run.id for run in find(session, [word for word in words if word not in terms])]
    if not terms:
        return named
    passing = [run.id for run in filtered(queries.summaries(session), " ".join(terms))]
    return list(filter(set(passing).__contains__, named)) if named else passing


def selects_by_score(text: str) -> bool:
    """Return whether a filter keeps runs by how high or low one of their scores is."""
    scores = {name for name, metric in all_metrics().items() if not metric.is_cost}
    return any(term["sign"] in _ORDERS and _key(term) in scores for term in _TERM.finditer(text))


def is_hidden_by_option(metric: Metric, run: Summary | Run) -> bool:
    """Return whether the metric's name means an option of this run's method instead.

    This keeps a plugin's option usable when a later metric has the same name. It does not apply to
    headline metrics and costs.
    """
    return not (metric.list_heading or metric.is_cost) and metric.name in run.config


def _key(match: re.Match[str]) -> str:
    key = match["key"].lower().replace("-", "_")
    return "tag" if key == "tags" else key


def _term(match: re.Match[str]) -> Filter:
    sign, text = match["sign"], (match["quoted"] or match["bare"] or "").casefold()
    if not sign:
        return lambda run: text in _searchable(run)
    key = _key(match)
    metric = all_metrics().get(key)
    if sign in _ORDERS:
        bound, holds = _number(text.removeprefix("run")), _ORDERS[sign]
        if bound is None:
            raise UsageError(f"{key}{sign} needs a number, as in fap>70.")
        return lambda run: any(
            isinstance(value, int | float) and holds(value, bound)
            for value in _values(run, key, metric)
        )

    whole = match["quoted"] is not None or text.startswith("[")
    words = {text} if whole else set(text.split(","))
    if key == "status" and (misspelt := words - {*Status}):
        raise UsageError(unknown("status", min(misspelt), map(str, Status)))
    numbers = {_number(word) for word in words} - {None}
    spans = [(int(m[1]), int(m[2])) for word in words if (m := _SPAN.fullmatch(word))]

    def equal(value: Any) -> bool:
        if type(value) not in (int, float):
            return _folded(value) in words
        return value in numbers or any(low <= value <= high for low, high in spans)

    return lambda run: any(map(equal, _values(run, key, metric))) != (sign == "!=")


def _folded(value: Any) -> str:
    return (value if isinstance(value, str) else value_text(value)).casefold()


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _values(run: Summary, key: str, metric: Metric | None) -> list[Any]:
    if key == "tag":
        return run.tags
    if key == "id":
        return [run.id, label(run.id)]
    if key in ("dataset", "method"):
        return [run.config[key], short_name(run.config[key])]
    if key in _RUN_KEYS:
        return [getattr(run, key)]
    if metric and not is_hidden_by_option(metric, run):
        return [run.metrics.get(key)]
    config = run.config if key in run.config else upgraded(run.config)
    return [config[key]] if key in config else []


def _searchable(run: Summary) -> str:
    chosen = (run.config[key] for key in ("method", "dataset", "protocol"))
    parts = [label(run.id), run.name or "", run.note, run.status, *run.tags, *chosen]
    return "\n".join(parts).casefold()
