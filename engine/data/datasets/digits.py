"""A nearest-neighbour graph over the UCI handwritten digits that scikit-learn ships."""

import numpy as np

from engine.data.graph import Dataset, Graph

NEIGHBOURS = 5


def build_digits() -> Dataset:
    """The images and labels are real. The edges are derived: each image to its five nearest."""
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    # Pixels are whole numbers, so the distances are exact and ties break alike everywhere.
    norms = (images**2).sum(1)
    distances = norms[:, None] + norms - 2 * images @ images.T
    np.fill_diagonal(distances, np.inf)
    nearest = np.argsort(distances, axis=1, kind="stable")[:, :NEIGHBOURS]
    sources = np.repeat(np.arange(len(images)), NEIGHBOURS)
    graph = Graph.from_edges(sources, nearest.ravel(), images / 16)
    return Dataset(graph, labels.astype(np.int64), [str(digit) for digit in range(10)])
