"""The kinds of figure. This module does not import matplotlib."""

from typing import NamedTuple

from engine.errors import UsageError, unknown


class Kind(NamedTuple):
    """One value of `--figure`."""

    function: str
    """Where under `ngil_tui.export` it is drawn."""
    has_metric: bool = False


KINDS = {
    "heatmaps": Kind("figures:heatmaps"),
    "forgetting": Kind("figures:forgetting_heatmaps"),
    "curves": Kind("figures:curves", has_metric=True),
    "costs": Kind("figures:costs", has_metric=True),
    "sweep": Kind("sweep:sweep", has_metric=True),
    "losses": Kind("model_figures:losses"),
    "confusion": Kind("model_figures:confusion"),
    "embeddings": Kind("model_figures:embeddings"),
}


def check_figure(kind: str, *, has_metric: bool) -> None:
    """Raise a `UsageError` for an unknown kind, or for a metric that it cannot plot."""
    if kind not in KINDS:
        raise UsageError(unknown("figure", kind, KINDS))
    if has_metric and not KINDS[kind].has_metric:
        others = ", ".join(name for name, each in KINDS.items() if each.has_metric)
        raise UsageError(f"The figure {kind} plots no metric. These do: {others}.")
