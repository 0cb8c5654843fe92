"""How the time and memory of `ngil data import` grow from 1 to 10 million edges.

    python benchmarks/importing.py

The files are synthetic: uniformly random edges, a node for every ten of them, text ids and
eight feature columns. Each import is a process of its own, and the median run is reported.
A last import prepares a million rows with titles, brands and prices, and as many edges.
It exits with 1 if ten times the edges take more than twelve times the CPU time or memory, or if
the last import takes over 60 s or 2 GiB.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

EDGES_A_NODE = 10
MOST_GROWTH = 12
BARELY_ANY = 100
"""So few edges that the import is all start-up."""


def write_files(folder: Path, edges: int) -> None:
    import numpy as np
    import pyarrow as pa
    from pyarrow import csv

    rng, nodes = np.random.default_rng(0), edges // EDGES_A_NODE
    ids = pa.array([f"n{number:08}" for number in rng.permutation(nodes)])
    features = {f"x{column}": rng.normal(size=nodes).round(4) for column in range(8)}
    tables = {
        "nodes": {"id": ids, "label": rng.integers(10, size=nodes), **features},
        "edges": {end: ids.take(rng.integers(nodes, size=edges)) for end in ("source", "target")},
    }
    for name, columns in tables.items():
        options = csv.WriteOptions(quoting_style="none")
        csv.write_csv(pa.table(columns), folder / f"{name}.csv", options)


def write_catalogue(folder: Path, rows: int) -> None:
    """Write titles of twelve words, which follow Zipf's law in a vocabulary of 50,000."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc
    from pyarrow import csv

    rng, ids = np.random.default_rng(0), pa.array([f"n{number:08}" for number in range(rows)])
    words = pa.array(["".join(rng.choice([*"abcdefghiklmnoprstu"], 7)) for _ in range(50_000)])
    drawn = (words.take(rng.zipf(1.2, rows) % len(words)) for _ in range(12))
    nodes = {
        "id": ids,
        "label": rng.integers(10, size=rows),
        "title": pc.binary_join_element_wise(*drawn, " "),
        "brand": words.take(rng.integers(200, size=rows)),
        "price": [f"${price:.2f}" for price in rng.lognormal(3, 1, rows)],
    }
    edges = {end: ids.take(rng.integers(rows, size=rows)) for end in ("source", "target")}
    for name, columns in (("nodes", nodes), ("edges", edges)):
        csv.write_csv(pa.table(columns), folder / f"{name}.csv")


def import_once(folder: Path, nodes: int, *more: str) -> dict[str, float]:
    flags = "data import graph --edges edges.csv --nodes nodes.csv --label label --replace --json"
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-m", "ngil_tui", *flags.split(), *more],
        cwd=folder,
        env=os.environ | {"NGIL_DATA_DIR": str(folder)},
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        assert process.stdout
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status or json.loads(printed)["nodes"] != nodes:
        raise SystemExit(f"The import of {nodes:,} nodes failed.")
    return {
        "wall s": time.perf_counter() - start,
        "CPU s": usage.ru_utime + usage.ru_stime,
        "peak MiB": usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10),
    }


def measure(size: int, repeats: int, text: bool = False) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        # A child's peak memory starts at its parent's, so the parent must stay small.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_catalogue if text else write_files, Path(folder), size).result()
        nodes, flags = (size, ["--prepare"]) if text else (size // EDGES_A_NODE, [])
        runs = [import_once(Path(folder), nodes, *flags) for _ in range(repeats)]
    return {key: statistics.median(run[key] for run in runs) for key in runs[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--edges", type=int, default=1_000_000, help="the smaller size")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()

    sizes = BARELY_ANY, arguments.edges, 10 * arguments.edges
    rows = {f"{edges:,} edges": measure(edges, arguments.repeats) for edges in sizes}
    start, small, large = rows.values()
    rows["ratio"] = {key: large[key] / small[key] for key in small}
    rows["without start-up"] = {k: (large[k] - start[k]) / (small[k] - start[k]) for k in small}
    rows["rows with text"] = text = measure(arguments.edges, arguments.repeats, text=True)
    print(" " * 18, *(f"{key:>9}" for key in small))
    for name, row in rows.items():
        print(f"{name:>18}", *(f"{value:9.1f}" for value in row.values()))
    grows = max(rows["ratio"]["CPU s"], rows["ratio"]["peak MiB"]) > MOST_GROWTH
    sys.exit(grows or text["wall s"] > 60 or text["peak MiB"] > 2048)


if __name__ == "__main__":
    main()
