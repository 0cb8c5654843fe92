"""ngil beside plain PyG scripts that do the same work: whole processes, on one thread.

    python benchmarks/speed.py [--yardstick SCRIPT] [--graphs FOLDER ...] [--only METHOD]

`--yardstick` adds a script to compare with `bare`. It is called as `SCRIPT GRAPH.npz --epochs N`.
It exits with 1 if a speed-up is below its required minimum.
"""

import argparse
import os
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from processes import NGIL, Measured, measure, print_row

FILES = {"cora": "cora.npz", "citeseer": "citeseer.npz", "coauthor-cs": "ms_academic_cs.npz"}
CASES = [
    # method, protocol, graph, epochs, floor
    ("bare", "cat", "cora", 200, 4),
    ("bare", "cat", "citeseer", 200, 7),
    ("bare", "cat", "coauthor-cs", 50, 10),
    ("regnn", "regnn", "coauthor-cs", 10, 2),
    ("sea-er", "sea-er", "coauthor-cs", 30, 5),
]
SEEDS = 3


def write_npz(name: str, path: Path) -> None:
    import numpy as np
    import scipy.sparse as sp

    from engine.data.sources import load_dataset

    dataset, arrays = load_dataset(name), {}
    for prefix, matrix in (("adj", dataset.graph.adjacency), ("attr", dataset.graph.features)):
        for part in ("data", "indices", "indptr", "shape"):
            arrays[f"{prefix}_{part}"] = getattr(sp.csr_array(matrix), part)
    np.savez(path, labels=dataset.labels, **arrays)


def file_of(name: str, folders: list[Path]) -> Path:
    """Return the graph's file in `folders`. If none has it, write the data set to the last one."""
    paths = [folder / FILES[name] for folder in folders]
    if not any(path.exists() for path in paths):
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_npz, name, paths[-1]).result()
    return next(path for path in paths if path.exists())


def figures(runs: list[Measured]) -> tuple[float, float, float]:
    return (
        statistics.median(run.seconds for run in runs),
        max(run.peak_mib for run in runs),
        statistics.mean(run.result["fap"] for run in runs),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--yardstick", type=Path)
    parser.add_argument("--graphs", type=Path, nargs="*", default=[], help="folders of npz files")
    parser.add_argument("--only", choices=["bare", "regnn", "sea-er"])
    arguments, too_slow = parser.parse_args(), False
    columns = "method", "graph", "epochs", "program", "seconds", "peak MiB", "FAP", "ngil's lead"
    print_row(columns, is_header=True)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NGIL_HOME"] = folder
        measure(sys.executable, "-c", "import torch_geometric, torch._dynamo")
        measure(NGIL, "run", "--method", "sea-er", "--dataset", "csbm", "--epochs", 1)
        for method, protocol, graph, epochs, floor in CASES:
            if arguments.only not in (None, method):
                continue
            path = file_of(graph, [*arguments.graphs, Path(folder)])
            flags = "--method", method, "--protocol", protocol, "--epochs", epochs, "--threads", 1
            command = NGIL, "run", *flags, "--dataset", path, "--json"
            ours = figures([measure(*command, "--seeds", seed) for seed in range(SEEDS)])
            print_row([f"`{method}`", graph, epochs, "ngil", *cells(ours), ""])
            scripts = {"plain": Path(__file__).parent / "plain" / f"{method.replace('-', '_')}.py"}
            if method == "bare" and arguments.yardstick:
                scripts["yardstick"] = arguments.yardstick
            for name, script in scripts.items():
                theirs = figures([measure(sys.executable, script, path, "--epochs", epochs)])
                print_row(["", "", "", name, *cells(theirs), f"{theirs[0] / ours[0]:.1f}×"])
                too_slow |= theirs[0] < floor * ours[0]
    sys.exit(too_slow)


def cells(values: tuple[float, float, float]) -> list[str]:
    return [f"{values[0]:.1f}", f"{values[1]:,.0f}", f"{values[2]:.1f}"]


if __name__ == "__main__":
    main()
