"""The time and memory of `ngil fit` on large tables, and of labelling ten new rows with its model.

    python -m benchmarks.fit_large

The tables are synthetic, with a million edges, of which half join rows of one class. A row has a
title of twelve words, a brand, a price and, in two rows of three, one of 20 classes. It exits
with 1 if a fit takes over 10 minutes or 8 GiB, or a loaded model over 100 ms.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir

import numpy as np
import pandas as pd

from benchmarks.processes import NGIL, measure, print_row

CLASSES, EDGES, NEW = 20, 1_000_000, 10


def write_tables(rows: int) -> None:
    rng, size = np.random.default_rng(0), rows + NEW
    words = pd.Series(["".join(rng.choice([*"abcdefghiklmnoprstu"], 7)) for _ in range(50_000)])
    kind = np.arange(size) % CLASSES
    own = (kind * (rng.random(size) < 0.15) for _ in range(12))
    first, *others = (words.to_numpy()[(rng.zipf(1.2, size) + 997 * k) % len(words)] for k in own)
    nodes = pd.DataFrame(
        {
            "id": [f"n{number:08}" for number in rng.permutation(size)],
            "title": pd.Series(first).str.cat(others, sep=" "),
            "brand": words.to_numpy()[rng.integers(100, size=size) + 5 * kind],
            "price": rng.lognormal(3 + kind / 20, 1).round(2),
            "label": words.to_numpy()[kind],
        }
    )
    source = rng.integers(size, size=EDGES)
    alike = rng.integers(rows // CLASSES, size=EDGES) * CLASSES + kind[source]
    target = np.where(rng.random(EDGES) < 0.5, alike, rng.integers(rows, size=EDGES))
    edges = pd.DataFrame({"source": nodes.id.array[source], "target": nodes.id.array[target]})
    nodes[["id", "label"]].to_csv("truth.csv", index=False)
    nodes.label = nodes.label.mask(rng.random(size) < 1 / 3)
    nodes[:rows].to_csv("nodes.csv", index=False)
    edges[source < rows].to_csv("edges.csv", index=False)
    nodes[rows:].drop(columns="label").to_csv("new-nodes.csv", index=False)
    edges[source >= rows].to_csv("new-edges.csv", index=False)


def used() -> tuple[float, float]:
    """Return the accuracy on the unlabelled rows, and the seconds for ten new ones."""
    from ngil_tui import api

    model, calls = api.load_model("last"), []
    nodes, edges = map(pd.read_csv, ("new-nodes.csv", "new-edges.csv"))
    for _ in range(9):
        start = time.perf_counter()
        model.predict(new_nodes=nodes, new_edges=edges)
        calls.append(time.perf_counter() - start)
    labels, truth = (
        model.predict(split="unlabelled").label,
        pd.read_csv("truth.csv", index_col="id"),
    )
    return 100 * (labels == truth.label[labels.index]).mean(), statistics.median(calls)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    missed = False
    header = ["rows", "seconds", "CPU seconds", "peak MiB", "hops", "announced", "accuracy"]
    print_row([*header, "ms for ten rows"], is_header=True)
    for rows in parser.parse_args().rows:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            os.environ |= {"NGIL_DATA_DIR": folder, "NGIL_HOME": f"{folder}/home"}
            # A child's peak memory starts at its parent's, so the parent must stay small.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(write_tables, rows).result()
                flags = "--nodes nodes.csv --edges edges.csv --label label --prepare"
                measure(NGIL, "data", "import", "table", *flags.split())
                fit = measure(NGIL, "fit", "table", "--threads", "2", "--json")
                accuracy, call = pool.submit(used).result()
        costs = (f"{x:,.0f}" for x in (rows, fit.seconds, fit.cpu_seconds, fit.peak_mib))
        found = fit.result["estimate"]
        interval = "{low:.1f} to {high:.1f}".format(**found)
        print_row([*costs, found["hops"], interval, f"{accuracy:.1f}", f"{1000 * call:.0f}"])
        missed |= fit.seconds > 600 or fit.peak_mib > 8192 or call > 0.1
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
