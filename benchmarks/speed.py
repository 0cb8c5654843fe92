"""ngil beside plain PyG scripts and beside an earlier commit: whole processes, on one thread.

    python benchmarks/speed.py [--yardstick SCRIPT] [--earlier COMMIT] [--only METHOD/RIVAL ...]

The plain scripts do the same work as ngil. The earlier commit runs with its own defaults.
A yardstick replaces the plain script for `bare`, and is called as ours are:
`SCRIPT GRAPH.npz --epochs N`. It exits with 1 if a speed-up is below its floor.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from processes import PLAIN_REGNN, Measured, measure, print_row, processor

ROOT = Path(__file__).resolve().parents[1]
RELEASE = "f48cfff"
FILES = {"cora": "cora.npz", "citeseer": "citeseer.npz", "coauthor-cs": "ms_academic_cs.npz"}
COLUMNS = "method", "graph", "epochs", "program", "seconds", "peak MiB", "FAP", "speed-up", "floor"


class Case(NamedTuple):
    method: str
    rival: str
    protocol: str
    graph: str
    floor: float
    epochs: int | None = None
    options: tuple[str, ...] = ()


CASES = [
    Case("regnn", "earlier", "regnn", "citeseer", 2.5),
    Case("regnn", "earlier", "regnn", "coauthor-cs", 2),
    Case("ridge", "earlier", "default", "coauthor-cs", 2),
    Case("bare", "plain", "cat", "cora", 4, 200),
    Case("bare", "plain", "cat", "citeseer", 7, 200),
    Case("bare", "plain", "cat", "coauthor-cs", 10, 50),
    Case("regnn", "plain", "regnn", "coauthor-cs", 2, 10, (*PLAIN_REGNN, "sampled_outputs=0")),
    Case("sea-er", "plain", "sea-er", "coauthor-cs", 5, 30),
]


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


def source_of(commit: str, scratch: Path) -> Path:
    """Return a folder with the files of `commit`, which may also name such a folder."""
    if (Path(commit) / "ngil_tui").is_dir():
        return Path(commit).resolve()
    archive = scratch / "earlier.zip"
    if subprocess.run(["git", "archive", "--output", archive, commit], cwd=ROOT).returncode:
        raise SystemExit(f"{commit} is neither a commit nor a folder with ngil's source.")
    shutil.unpack_archive(archive, scratch / "earlier")
    return scratch / "earlier"


def ngil(source: Path, home: Path, *flags: object, threads: object = 1) -> Measured:
    """Measure `ngil run` as the code in `source` has it."""
    settings = f"PYTHONPATH={source}", f"NGIL_HOME={home}"
    command = sys.executable, "-P", "-m", "ngil_tui", "run", "--threads", threads, "--json"
    return measure("env", *settings, *command, *flags)


def run_case(
    case: Case, path: Path, sources: dict[str, Path], scratch: Path, arguments: argparse.Namespace
) -> bool:
    """Print ngil's row and its rival's, and return whether the speed-up reaches the floor."""
    epochs = ["--epochs", case.epochs] if case.epochs else []
    flags = ["--method", case.method, "--protocol", case.protocol, "--dataset", path, *epochs]
    flags += [f"--set={option}" for option in case.options]
    runs: dict[str, list[Measured]] = {name: [] for name in ("ngil", case.rival)}
    # The two take turns, so that a change in the machine's speed affects both.
    for seed in range(arguments.repeats):
        for name, measured in runs.items():
            if name in sources:
                measured.append(
                    ngil(sources[name], scratch / f"{name}-home", *flags, "--seed", seed)
                )
            else:
                script = ROOT / "benchmarks" / "plain" / f"{case.method.replace('-', '_')}.py"
                script = (case.method == "bare" and arguments.yardstick) or script
                measured.append(measure(sys.executable, script, path, *epochs))
    ours, theirs = (statistics.median(run.seconds for run in each) for each in runs.values())
    which = f"`{case.method}`", case.graph, case.epochs or "default"
    print_row([*which, "ngil", *cells(runs["ngil"]), "", ""])
    lead = f"{theirs / ours:.1f}×", f"{case.floor}×"
    print_row(["", "", "", case.rival, *cells(runs[case.rival]), *lead])
    return theirs >= case.floor * ours


def cells(runs: list[Measured]) -> list[str]:
    return [
        f"{statistics.median(run.seconds for run in runs):.1f}",
        f"{max(run.peak_mib for run in runs):,.0f}",
        f"{statistics.mean(run.result['fap'] for run in runs):.1f}",
    ]


def main() -> None:
    names = [f"{case.method}/{case.rival}" for case in CASES]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--yardstick", type=Path)
    parser.add_argument("--earlier", default=RELEASE, help="a commit, or a folder of its files")
    parser.add_argument("--graphs", type=Path, nargs="*", default=[], help="folders of npz files")
    parser.add_argument("--only", nargs="+", choices=sorted(set(names)), default=names)
    parser.add_argument("--repeats", type=int, choices=range(1, 10), default=3)
    arguments = parser.parse_args()
    cases = [case for case, name in zip(CASES, names, strict=True) if name in arguments.only]

    print(f"{processor()}, one thread\n")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NGIL_HOME"], scratch, sources = folder, Path(folder), {"ngil": ROOT}
        if any(case.rival == "earlier" for case in cases):
            sources["earlier"] = source_of(arguments.earlier, scratch)
        # These runs fill the caches of bytecode, and create the stores.
        measure(sys.executable, "-c", "import torch_geometric, torch._dynamo")
        for name, source in sources.items():
            flags = "--method", "sea-er", "--dataset", "csbm", "--epochs", 1
            ngil(source, scratch / f"{name}-home", *flags)
        print_row(COLUMNS, is_header=True)
        folders = [*arguments.graphs, scratch]
        reached = [
            run_case(c, file_of(c.graph, folders), sources, scratch, arguments) for c in cases
        ]
    sys.exit(not all(reached))


if __name__ == "__main__":
    main()
