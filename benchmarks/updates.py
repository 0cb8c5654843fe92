"""The disk that a graph's versions take, and the time to label ten nodes that it does not have.

    python -m benchmarks.updates

The graphs are the synthetic ones of `importing.py`, with a million and with 100,000 edges. It exits
with 1 if twelve updates of 1% double the disk, if the larger graph doubles the command's time, if a
loaded model takes over 100 ms, or if the labels differ from those after an update. Times are CPU
times. `ridge` has two hops, as four reach the whole of a random graph.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.importing import EDGES_A_NODE, write_files
from benchmarks.processes import NGIL, measure, print_row
from engine.data.imported import imported_folder
from ngil_tui import api

SIZES, METHODS, REPEATS = (100_000, 1_000_000), {"ridge": {"hops": 2}, "bare": {"epochs": 2}}, 9
COMMANDS, LONGEST_CALL = 3, 0.1
FILES = {"nodes": "new-nodes.csv", "edges": "new-edges.csv"}


def write_update(old: pd.DataFrame, count: int, seed: int) -> None:
    """Write `count` new nodes with their share of the edges, each to an old node."""
    rng, ids = np.random.default_rng(seed), [f"new{seed}-{n}" for n in range(count)]
    features = {name: rng.normal(size=count).round(4) for name in old.filter(like="x")}
    nodes = pd.DataFrame({"id": ids, "label": rng.integers(10, size=count), **features})
    ends = {"source": ids * EDGES_A_NODE, "target": rng.choice(old.id, count * EDGES_A_NODE)}
    nodes.to_csv(FILES["nodes"], index=False)
    pd.DataFrame(ends).to_csv(FILES["edges"], index=False)


def disk(name: str) -> int:
    return sum(path.stat().st_blocks * 512 for path in imported_folder(name).iterdir())


def labelling(run: str) -> tuple[float, float, list[str]]:
    """Return the seconds of the command and of a loaded model's call, and the labels."""
    flags = "--new-nodes", FILES["nodes"], "--new-edges", FILES["edges"], "--json"
    commands = [measure(NGIL, "predict", run, *flags) for _ in range(COMMANDS)]
    model, calls = api.load_model(run), []
    nodes, edges = map(pd.read_csv, FILES.values())
    for _ in range(REPEATS):
        start = time.process_time()
        model.predict(new_nodes=nodes, new_edges=edges)
        calls.append(time.process_time() - start)
    labels = [row["label"] for row in json.loads(commands[0].printed)]
    return (
        statistics.median(each.cpu_seconds for each in commands),
        statistics.median(calls),
        labels,
    )


def main() -> None:
    seconds, missed = {}, False
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ |= {"NGIL_DATA_DIR": folder, "NGIL_HOME": str(Path(folder) / "home")}
        for edges in SIZES:
            write_files(Path(), edges)
            name, old = f"edges{edges}", pd.read_csv("nodes.csv")
            api.import_graph(name, nodes="nodes.csv", edges="edges.csv", label="label")
            runs = {method: api.run(name, method, **own).id for method, own in METHODS.items()}
            first, start = disk(name), time.perf_counter()
            for month in range(12):
                write_update(old, len(old) // 100, month)
                api.update_graph(name, **FILES)
            growth, each = disk(name) / first, (time.perf_counter() - start) / 12
            print(f"{edges:,} edges: 12 updates take {growth:.2f} × the disk, {each:.1f} s each")
            missed |= growth > 2

            write_update(old, 10, 12)
            found = {method: labelling(run) for method, run in runs.items()}
            api.update_graph(name, **FILES)
            for method, (*seconds[method, edges], labels) in found.items():
                later = api.load_model(runs[method]).predict(nodes=pd.read_csv(FILES["nodes"]).id)
                missed |= later.label.tolist() != labels

    print_row(["seconds", *(f"{edges:,} edges" for edges in SIZES), "ratio"], is_header=True)
    for method in METHODS:
        for place, way in enumerate(("command", "Python")):
            small, large = (seconds[method, edges][place] for edges in SIZES)
            print_row([f"{method}, {way}", *(f"{x:.3f}" for x in (small, large, large / small))])
            missed |= large > (2 * small if way == "command" else LONGEST_CALL)
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
