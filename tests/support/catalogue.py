"""A synthetic shop catalogue, as it would be exported: titles, brands, prices and gaps."""

import numpy as np
import pandas as pd

CATEGORIES = ["audio", "books", "garden", "kitchen", "shoes", "toys"]


def catalogue(size=900, seed=0):
    """Return the node table and the edge table. No single column tells the classes apart."""
    rng = np.random.default_rng(seed)
    kind = rng.integers(len(CATEGORIES), size=size)

    def draw(own, each, share):
        owner = np.where(rng.random(size) < share, own, rng.integers(len(CATEGORIES), size=size))
        return owner * each + rng.integers(each, size=size)

    words = np.array([draw(kind, 25, 0.3) for _ in range(5)]).T
    prices = np.exp(2 + 0.7 * kind + rng.normal(size=size) * 0.7)
    nodes = pd.DataFrame(
        {
            "id": [f"p{number}" for number in range(size)],
            "title": [
                " ".join(f"w{chr(97 + w % 25)}{chr(97 + w // 25)}" for w in row) for row in words
            ],
            "brand": [f"Brand {number}" for number in draw(kind, 4, 0.4)],
            "price": [f"${price:,.2f}" for price in prices],
            "discount": [f"{share}%" for share in rng.integers(40, size=size)],
            "weight": (500 + 100 * (kind % 3) + rng.normal(size=size) * 150).round(),
            "category": np.array(CATEGORIES)[kind],
        }
    )
    for column in ("brand", "price", "weight"):
        nodes.loc[rng.random(size) < 0.1, column] = None
    ends = rng.integers(size, size=(2, 6 * size))
    ends = ends[:, (kind[ends[0]] == kind[ends[1]]) | (rng.random(6 * size) < 0.1)]
    return nodes, pd.DataFrame(
        {"source": nodes.id.values[ends[0]], "target": nodes.id.values[ends[1]]}
    )


def as_files(folder, stem, **tables):
    """Write each table as CSV, and return the paths under the same keys."""
    paths = {role: folder / f"{stem}-{role}.csv" for role in tables}
    for role, table in tables.items():
        table.to_csv(paths[role], index=False)
    return paths
