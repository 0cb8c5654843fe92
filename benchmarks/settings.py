"""The tables of the further settings in docs/results.md, as mean ± deviation over seeds 0-2.

    python -m benchmarks.settings GRAPHS_FOLDER [METHOD ...]

GRAPHS_FOLDER holds citation_domains.npz. A method that a setting refuses is shown as refused.
"""

import sys
from pathlib import Path

from benchmarks.methods import cells

METHODS = ("regnn", "sea-er", "er-random", "prototypes", "ridge", "joint")


def main() -> None:
    graphs, *methods = sys.argv[1:]
    columns = {
        "public split": ("cora/default", "accuracy", {"split": ["public"]}),
        "few-shot": ("cora/few-shot", "accuracy", {}),
        "online": ("cora/online", "accuracy", {}),
        "64 KiB": ("cora/regnn", "accuracy", {"memory_budget": ["64KiB"]}),
        "1 MiB": ("cora/regnn", "accuracy", {"memory_budget": ["1MiB"]}),
        "domain": (f"{Path(graphs) / 'citation_domains.npz'}/domain", "fap", {}),
    }
    print("| method |", " | ".join(columns), "|")
    print("|---" * (1 + len(columns)) + "|")
    for method in methods or METHODS:
        row = (
            cells(method, column, {"seed": [0, 1, 2], "threads": [1], **own}, "test")[metric]
            for column, metric, own in columns.values()
        )
        print(f"| `{method}` |", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
