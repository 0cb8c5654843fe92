"""The class-incremental tables of the CGLB and CaT benchmarks, with no edges between tasks.

Every number here is from the table that the authors show with their code: AP, which is FAP, and
then AF, on each data set.
"""

from engine.studies.table import Table

_GRAPHS = ["corafull", "arxiv", "reddit", "products"]
_DIFFERENCES = (
    "The published figures are of CoraFull, Arxiv, Reddit and Products only. docs/recipes.md has "
    "what the authors' code scores on Cora, and what the recipe leaves out."
)
_IN_BATCHES = {"batch_size": 2000, "fanout": 25}


def _rows(rows: dict[str, str]) -> dict[str, str]:
    """Write rows such as `2.9±0.0 -94.7±0.1` as `Table.published` has them."""
    return {row: " | ".join(text.split()).replace("±", " ± ") for row, text in rows.items()}


CGLB = Table(
    defaults={"protocol": ["cglb"], "recipe": ["cglb"], "dataset": _GRAPHS},
    metrics=["fap", "af"],
    options_on={"reddit": _IN_BATCHES, "products": _IN_BATCHES},
    notes=[_DIFFERENCES],
    published=_rows(
        {
            "bare": "2.9±0.0 -94.7±0.1 4.9±0.0 -87.0±1.5 5.1±0.3 -94.5±2.5 3.4±0.8 -82.5±0.8",
            "ewc": "15.2±0.7 -81.1±1.0 4.9±0.0 -88.9±0.3 10.6±1.5 -92.9±1.6 3.3±1.2 -89.6±2.0",
            "mas": "12.3±3.8 -83.7±4.1 4.9±0.0 -86.8±0.6 13.1±2.6 -35.2±3.5 15.0±2.1 -66.3±1.5",
            "gem": "7.9±2.7 -84.8±2.7 4.8±0.5 -87.8±0.2 28.4±3.5 -71.9±4.2 5.5±0.7 -84.3±0.9",
            "twp": "20.9±3.8 -73.3±4.1 4.9±0.0 -89.0±0.4 13.5±2.6 -89.7±2.7 3.0±0.7 -89.7±1.0",
            "lwf": "2.0±0.2 -95.0±0.2 4.9±0.0 -87.9±1.0 4.5±0.5 -82.1±1.0 3.1±0.8 -85.9±1.4",
            "er-gnn": "3.0±0.1 -93.8±0.5 30.3±1.5 -54.0±1.3 88.5±2.3 -10.8±2.4 24.5±1.9 -67.4±1.9",
            "joint": "80.6±0.3 - 46.4±1.4 - 99.3±0.2 - 71.5±0.7 -",
        }
    ),
)

CAT = Table(
    defaults={"protocol": ["cat"], "recipe": ["cat"], "dataset": _GRAPHS},
    metrics=["fap", "af"],
    memory_on={
        (method, graph): nodes
        for method in ("er-gnn", "ssm", "cat", "puma")
        for graph, nodes in zip(_GRAPHS, (4, 29, 40, 318), strict=True)
    },
    notes=[_DIFFERENCES],
    published=_rows(
        {
            "bare": "2.2±0.0 -96.6±0.1 5.0±0.0 -96.7±0.1 5.0±0.0 -99.6±0.0 4.3±0.0 -97.2±0.1",
            "ewc": "2.9±0.2 -96.1±0.3 5.0±0.0 -96.8±0.1 5.3±0.6 -99.2±0.7 7.6±1.1 -91.7±1.4",
            "mas": "2.2±0.0 -94.1±0.6 4.9±0.0 -95.0±0.7 10.7±1.4 -92.7±1.5 10.1±0.6 -89.0±0.5",
            "gem": "2.5±0.1 -96.6±0.1 5.0±0.0 -96.8±0.1 5.3±0.5 -99.3±0.5 4.3±0.1 -96.8±0.1",
            "twp": "21.2±3.2 -67.4±1.6 4.3±1.1 -93.0±8.3 9.5±2.0 -35.5±5.5 6.8±3.5 -64.3±12.8",
            "lwf": "2.2±0.0 -96.6±0.1 5.0±0.0 -96.8±0.1 5.0±0.0 -99.5±0.0 4.3±0.0 -96.8±0.2",
            "er-gnn": "4.0±0.7 -94.3±0.9 30.8±0.6 -68.3±0.7 31.8±4.0 -71.2±4.2 39.5±1.3 -48.2±1.4",
            "ssm": "16.2±2.8 -82.1±2.9 35.1±1.8 -63.7±1.9 51.6±6.4 -50.3±6.7 62.7±0.5 -22.1±0.5",
            "joint": "85.3±0.1 -2.7±0.0 63.5±0.3 -15.7±0.4 98.2±0.0 -0.5±0.0 72.2±0.4 -5.3±0.5",
            "cat": "64.5±1.4 -3.3±2.6 66.0±1.1 -13.1±1.0 97.6±0.1 -0.2±0.2 71.0±0.2 -4.8±0.4",
        }
    ),
)
