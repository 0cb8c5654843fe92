"""How the time of an online run grows with the stream, on a synthetic graph at two scales.

    python benchmarks/stream.py [METHOD ...]

The graphs have the shape of Arxiv, with 2% and 20% of its nodes and edges. The seconds are CPU
time on one thread, and cover planning, every step, scoring and checkpoints.
"""

import sys
import time

from engine.config.resolution import resolve
from engine.training.inputs import Datasets
from engine.training.runner import Runner

SCALES = 0.02, 0.2


def seconds(method: str, scale: float) -> tuple[int, float]:
    """Return the number of nodes, and the time of one run on them."""
    values = {"dataset": "synthetic-arxiv", "graph_scale": scale, "protocol": "online"}
    config = resolve({"method": method, "threads": 1, **values})
    dataset = Datasets().load(config)
    start = time.process_time()
    Runner(config, dataset).run(lambda _: None)
    return dataset.graph.size, time.process_time() - start


def main() -> None:
    for method in sys.argv[1:] or ("er-random", "ridge", "prototypes"):
        seconds(method, SCALES[0] / 10)  # The first run also pays for imports.
        (few, short), (many, long) = (seconds(method, scale) for scale in SCALES)
        both = f"{few:,} nodes {short:.1f} s, {many:,} nodes {long:.1f} s"
        print(f"{method}: {both}, {long / short:.1f}×")


if __name__ == "__main__":
    main()
