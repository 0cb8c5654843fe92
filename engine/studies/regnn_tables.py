"""The tables of Qi et al., Revealing an Overlooked Challenge in Class-Incremental Graph Learning.

Every number here is from the paper. The paper's GraphSAGE and Finetuning are `bare`, and its
Default is the `detached` view.
"""

from engine.studies.table import Table

_VIEWS = ("detached", "3-hop", "5-hop", "full")
_SHARED_WITH_TABLE_2 = {"citeseer": {"views": ["3-hop", "5-hop"]}}
_ON_CITESEER = {"protocol": ["regnn"], "dataset": ["citeseer"]}
_ON_LARGE_GRAPHS = {"protocol": ["regnn"], "dataset": ["corafull", "arxiv", "reddit", "products"]}
_READ_AS_FAP = (
    "The paper states no protocol or metric for this table. ngil assumes FAP and --protocol regnn."
)
_NO_BUDGET = "The paper states no memory size for this table. The default budget is 0.05."
_FINE_TUNING = "1.9 | 4.3 | 4.2 | 3.6"
_REGNN = "18.7 | 32.7 | 45.8 | 56.4"

TABLE_1 = Table(
    defaults={"protocol": ["regnn"], "dataset": ["citeseer", "cora", "amazon-photo"]},
    metrics=["accuracy"],
    options_on=_SHARED_WITH_TABLE_2,
    published={
        "er-gnn budget=0.01": "34.13 ± 0.14 | 41.78 ± 0.62 | 50.53 ± 2.94",
        "er-gnn budget=0.03": "41.46 ± 2.32 | 51.96 ± 1.65 | 60.53 ± 2.85",
        "er-gnn budget=0.05": "45.48 ± 2.35 | 57.96 ± 2.58 | 67.82 ± 2.23",
        "continual-gnn budget=0.01": "35.94 ± 0.28 | 38.48 ± 0.17 | 49.53 ± 1.74",
        "continual-gnn budget=0.03": "46.08 ± 0.45 | 46.49 ± 0.51 | 56.78 ± 2.04",
        "continual-gnn budget=0.05": "50.60 ± 0.49 | 60.41 ± 1.91 | 60.79 ± 2.23",
        "bare": "31.02 ± 0.12 | 25.00 ± 0.14 | 37.01 ± 0.43",
        "lwf": "36.74 ± 1.15 | 42.27 ± 1.54 | 50.01 ± 1.83",
        "regnn": "55.02 ± 2.01 | 64.33 ± 1.82 | 69.32 ± 1.48",
    },
)

TABLE_2 = Table(
    defaults=_ON_CITESEER,
    metrics=["accuracy"],
    views=_VIEWS,
    published={
        "er-gnn budget=0.01": "34.13 ± 0.14 | 36.44 ± 0.42 | 36.64 ± 0.25 | 38.65 ± 0.93",
        "er-gnn budget=0.03": "41.46 ± 2.32 | 49.29 ± 2.76 | 50.20 ± 2.23 | 58.82 ± 3.32",
        "er-gnn budget=0.05": "45.48 ± 2.35 | 55.82 ± 0.56 | 57.53 ± 1.27 | 61.44 ± 2.18",
        "continual-gnn budget=0.01": "35.94 ± 0.28 | 40.06 ± 0.85 | 41.67 ± 0.99 | 41.46 ± 1.50",
        "continual-gnn budget=0.03": "46.08 ± 0.45 | 52.71 ± 1.22 | 53.81 ± 1.44 | 55.02 ± 1.26",
        "continual-gnn budget=0.05": "50.60 ± 0.49 | 57.22 ± 1.22 | 58.63 ± 1.35 | 60.14 ± 1.35",
        "bare": "31.02 ± 0.12 | 31.02 ± 0.19 | 30.72 ± 0.39 | 31.92 ± 0.46",
        "lwf": "36.74 ± 1.15 | 40.65 ± 1.06 | 42.85 ± 1.34 | 48.97 ± 1.03",
        "regnn": "55.02 ± 2.01 | 62.57 ± 2.12 | 64.57 ± 2.34 | 67.74 ± 2.12",
    },
)

TABLE_3 = Table(
    defaults=_ON_CITESEER,
    metrics=["accuracy"],
    views=_VIEWS,
    notes=[_NO_BUDGET],
    published={
        "bare": "31.02 | 31.02 | 30.72 | 31.92",
        "continual-gnn neighbours=false": "41.86 | 45.28 | 47.89 | 47.59",
        "er-gnn neighbours=false": "43.37 | 41.56 | 40.69 | 42.21",
        "er-mlp": "39.23 | 37.17 | 36.32 | 36.74",
        "regnn": "55.02 | 62.57 | 64.57 | 67.74",
    },
)

TABLE_5 = Table(
    defaults=_ON_LARGE_GRAPHS,
    metrics=["fap"],
    notes=[_READ_AS_FAP],
    published={
        "bare": _FINE_TUNING,
        "glnn": "1.9 | 3.9 | - | 3.2",
        "nosmog": "1.9 | 4.3 | - | 3.6",
        "ewc": "2.3 | 4.0 | 4.2 | 6.1",
        "mas": "1.8 | 3.9 | 8.7 | 8.2",
        "twp": "16.3 | 3.1 | 7.4 | 5.2",
        "lwf": "1.9 | 4.3 | 4.2 | 3.6",
        "regnn": _REGNN,
    },
)

TABLE_6 = Table(
    defaults=_ON_LARGE_GRAPHS,
    metrics=["fap"],
    notes=[_READ_AS_FAP, _NO_BUDGET],
    published={
        "gem": "2.1 | 4.1 | 4.0 | 3.3",
        "gem budget=0": _FINE_TUNING,
        "er-gnn": "3.1 | 23.8 | 22.9 | 31.0",
        "er-gnn budget=0": _FINE_TUNING,
        "ssm": "12.1 | 26.9 | 39.7 | 49.2",
        "ssm budget=0": _FINE_TUNING,
        "cat": "50.4 | 53.8 | 78.9 | 54.9",
        "cat budget=0": _FINE_TUNING,
        "regnn": _REGNN,
    },
)

TABLE_7 = Table(
    defaults=_ON_CITESEER,
    metrics=["accuracy"],
    options_on=_SHARED_WITH_TABLE_2,
    published={
        "regnn": "55.02 ± 2.01",
        "regnn node_ae=false": "52.40 ± 2.14",
        "regnn separate_cvae=true": "51.21 ± 1.79",
        "regnn replay=false": "31.02 ± 0.12",
    },
)
