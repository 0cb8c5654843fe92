"""Draw what lies behind the scores: losses, confusion counts and embeddings."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from engine.errors import UsageError
from ngil_tui.analysis.diagnosis import confusion_matrix, first_tasks
from ngil_tui.analysis.groups import Group
from ngil_tui.export.figures import Drawing, caption, colour_bar, plain_log_ticks
from ngil_tui.export.page import (
    SMALLEST_POINTS,
    Block,
    Legend,
    Panels,
    PaperFigure,
    Shape,
    arranged,
    colours,
    wrapped,
)
from store import queries

_MOST_NAMED_CLASSES, _MOST_POINTS, _MOST_CURVE_POINTS = 20, 2000, 4000
_LONGEST_CLASS_NAME = 12
_FIRST_SEED = "Each panel is of its group's first seed."


def _by_group(
    request: Drawing, shape: Shape, legends: Sequence[Legend] = ()
) -> tuple[PaperFigure, list[Block], dict[Axes, Group]]:
    """Return a figure with a block for each section, and in it a titled panel for each group."""
    sections = request.sections
    wanted = [
        Panels(section.heading, len(section.groups), legend)
        for section, legend in zip(sections, legends or [{}] * len(sections), strict=True)
    ]
    (figure, blocks), placed = arranged(wanted, request.layout, shape), {}
    for section, block in zip(sections, blocks, strict=True):
        for group, axes in zip(section.groups, block.axes, strict=True):
            axes.set_title(wrapped(group.title, block.inches - 0.3))
            placed[axes] = group
    return figure, blocks, placed


def losses(request: Drawing) -> PaperFigure:
    """Draw each named loss over all tasks, which get equal widths."""
    assert request.store
    with request.store.reading() as session:
        groups = (group for section in request.sections for group in section.groups)
        recorded = {group: queries.losses(session, group.first.run.id) for group in groups}
    names = [
        [name for group in section.groups for curves in recorded[group] for name in curves]
        for section in request.sections
    ]
    colour = dict(zip(dict.fromkeys(itertools.chain(*names)), itertools.cycle(colours())))
    legends = [{request.names.of(name): {"color": colour[name]} for name in own} for own in names]
    figure, _, placed = _by_group(request, Shape(narrowest=1.6, title=0.2), legends)
    for axes, group in placed.items():
        tasks = recorded[group]
        for task, curves in enumerate(tasks):
            for name, values in curves.items():
                every = math.ceil(len(values) * len(tasks) / _MOST_CURVE_POINTS) or 1
                steps = task + (np.arange(len(values)) + 0.5) / len(values)
                axes.plot(steps[::every], values[::every], color=colour[name], linewidth=0.9)
        drawn = np.array([v for curves in tasks for each in curves.values() for v in each])
        if not len(drawn):
            axes.text(0.5, 0.5, "No loss", ha="center", transform=axes.transAxes)
        elif drawn.min() >= 0 and drawn.max() > 20 * (
            least := drawn[drawn > 0].min(initial=np.inf)
        ):
            axes.set_yscale("log", nonpositive="mask")
            plain_log_ticks(axes.yaxis)
            axes.set_ylim(bottom=max(least / 2, drawn.max() * 1e-6))
        axes.set(xlabel="Tasks learnt", ylabel="Loss", xlim=(0, len(group.first.results)))
        axes.locator_params("x", integer=True, nbins=5)
    figure.caption = caption(request.sections, "The losses in training.", _FIRST_SEED)
    return figure


def confusion(request: Drawing) -> PaperFigure:
    """Draw where each class's test nodes went after the last task, summed over the seeds."""
    shape = Shape(narrowest=1.35, aspect=1, bar=1.45, title=1)
    figure, blocks, placed = _by_group(request, shape)
    for block in blocks:
        for index, axes in enumerate(block.axes):
            names, counts = _summed_confusion(placed[axes])
            shares = 100 * counts / counts.sum(1, keepdims=True).clip(min=1)
            cells = axes.imshow(shares, cmap="Blues", vmin=0, vmax=100, interpolation="nearest")
            if len(names) * SMALLEST_POINTS * 1.2 <= 72 * min(block.inches, 2):
                labels = [wrapped(_shortened(name)) for name in names]
                axes.set_xticks(range(len(names)), labels, rotation=90, size=SMALLEST_POINTS)
                axes.set_yticks(range(len(names)), labels, size=SMALLEST_POINTS)
            is_first = index % block.across == 0
            axes.set(xlabel="Predicted class", ylabel="True class" if is_first else "")
            axes.tick_params(length=0, labelleft=is_first)
            axes.grid(False)
        colour_bar(block, cells, "Share of the class (%)")
    about = "The predicted classes of the test nodes, after the last task."
    figure.caption = caption(request.sections, about, "Summed over {seeds}.")
    return figure


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_CLASS_NAME else name[: _LONGEST_CLASS_NAME - 1] + "…"


def _summed_confusion(group: Group) -> tuple[list[str], np.ndarray]:
    """Return the classes in the first seed's order, and the counts. Seeds may order them apart."""
    names = list(dict.fromkeys(n for report in group.runs for n in first_tasks(report.run.tasks)))
    total = np.zeros((len(names), len(names)))
    for report in group.runs:
        if (counts := confusion_matrix(report.rows(group.view))) is None:
            raise UsageError(report.why_no_evidence)
        places = [names.index(name) for name in first_tasks(report.run.tasks)][: len(counts)]
        total[np.ix_(places, places)] += np.array(counts)[: len(places), : len(places)]
    return names, total


def embeddings(request: Drawing) -> PaperFigure:
    """Draw a t-SNE map of the test nodes' last hidden layer, coloured by their true class."""
    palettes = [_class_colours(section.groups) for section in request.sections]
    legends = [
        {name: {"color": colour, "marker": "o", "ls": "none"} for name, colour in own.items()}
        if len(own) <= _MOST_NAMED_CLASSES
        else {}
        for own in palettes
    ]
    figure, blocks, placed = _by_group(request, Shape(1.3, aspect=0.9, title=0.2), legends)
    for block, palette in zip(blocks, palettes, strict=True):
        maps = _maps(request, [placed[axes] for axes in block.axes])
        for axes, (points, labels) in zip(block.axes, maps, strict=True):
            own = [palette[label] for label in labels]
            axes.scatter(points[:, 0], points[:, 1], s=4, c=own, linewidths=0)
            axes.set(xticks=[], yticks=[])
            axes.spines[:].set_visible(False)
    about = f"t-SNE of up to {_MOST_POINTS:,} test nodes."
    figure.caption = caption(request.sections, about, _FIRST_SEED)
    return figure


def _class_colours(groups: Sequence[Group]) -> dict[str, Any]:
    names = list(dict.fromkeys(n for group in groups for n in first_tasks(group.first.run.tasks)))
    is_named = len(names) <= _MOST_NAMED_CLASSES
    palette = colormaps["tab10" if len(names) <= 10 else "tab20" if is_named else "turbo"]
    return {name: palette(n if is_named else n / len(names)) for n, name in enumerate(names)}


def _maps(request: Drawing, groups: list[Group]) -> Iterator[tuple[np.ndarray, list[str]]]:
    from sklearn.manifold import TSNE

    from ngil_tui.jobs.predicting import Choice, Predictor

    assert request.store
    for group in groups:
        predictor = Predictor(request.store, group.first.run)
        found = predictor.predict(None, lambda _: None, Choice(split="test", view=group.view))
        chosen = np.random.default_rng(0).permutation(len(found.ids))[:_MOST_POINTS]
        points = predictor.model.embeddings(found)[chosen]
        if len(points) < 3 or not np.ptp(points, axis=0).any():
            points = np.zeros((len(points), 2), np.float32)
        else:
            start = "pca" if points.shape[1] > 1 else "random"
            nearest = min(30, (len(points) - 1) / 3)
            points = TSNE(perplexity=nearest, init=start, random_state=0).fit_transform(points)
        yield points, [found.true_labels[node] or "" for node in chosen]
