"""A nearest-neighbour graph over the UCI handwritten digits that scikit-learn ships."""

import numpy as np

from engine.data.graph import Dataset, Graph

NEIGHBOURS = 5


def build_digits() -> Dataset:
    """Return the digits as a graph in which each image is linked to its five nearest images."""
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    # Pixels are integers, so distances are exact and ties break alike on every machine.
    norms = (images**2).sum(1)
    distances = norms[:, None] + norms - 2 * images @ images.T
    np.fill_diagonal(distances, np.inf)
    nearest = np.argsort(distances, axis=1, kind="stable")[:, :NEIGHBOURS]
    sources = np.repeat(np.arange(len(images)), NEIGHBOURS)
    graph = Graph.from_edges(sources, nearest.ravel(), images / 16)
    return Dataset(graph, labels.astype(np.int64), [str(digit) for digit in range(10)])
