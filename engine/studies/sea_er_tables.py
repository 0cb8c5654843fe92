"""Table 1 of On Learnability and Experience Replay Methods for Graph Incremental Learning on
Evolving Graphs. Every number here is from the paper: FAP, then FAF, on each data set.
"""

from engine.studies.table import Table

TABLE_1 = Table(
    defaults={"protocol": ["sea-er"], "dataset": ["corafull", "arxiv", "reddit"]},
    metrics=["fap", "faf"],
    published={
        "bare": (
            "61.41 ± 1.2 | -30.36 ± 1.3 | 59.24 ± 3.6 | -33.72 ± 3.3 | 68.60 ± 1.8 | -23.87 ± 1.7"
        ),
        "joint": "92.34 ± 0.6 | - | 94.36 ± 0.4 | - | 95.27 ± 1.2 | -",
        "er-random": (
            "77.24 ± 5.8 | -16.73 ± 5.6 | 79.72 ± 4.6 | -14.89 ± 4.5 | 80.08 ± 3.3 | -10.89 ± 2.5"
        ),
        "er-deg": (
            "86.24 ± 0.7 | -8.73 ± 0.7 | 85.28 ± 0.8 | -10.89 ± 1.9 | 85.08 ± 0.9 | -8.89 ± 0.9"
        ),
        "er-infl": (
            "87.99 ± 0.6 | -8.31 ± 0.5 | 86.42 ± 1.2 | -7.65 ± 1.3 | 86.98 ± 1.4 | -6.82 ± 1.6"
        ),
        "er-rep": (
            "88.95 ± 0.9 | -7.55 ± 0.8 | 88.12 ± 0.9 | -8.23 ± 0.9 | 86.02 ± 1.2 | -7.21 ± 1.3"
        ),
        "sea-er reweight=false": (
            "89.13 ± 0.8 | -7.21 ± 0.9 | 89.19 ± 0.7 | -7.13 ± 0.5 | 88.48 ± 1.7 | -6.10 ± 1.6"
        ),
        "er-random reweight=true": (
            "80.24 ± 6.9 | -14.73 ± 4.8 | 81.72 ± 5.2 | -13.23 ± 5.2 | 83.43 ± 2.8 | -10.32 ± 3.8"
        ),
        "er-deg reweight=true": (
            "87.32 ± 0.5 | -7.89 ± 0.5 | 86.88 ± 0.6 | -9.32 ± 2.0 | 87.11 ± 1.0 | -6.89 ± 1.0"
        ),
        "er-infl reweight=true": (
            "88.88 ± 0.5 | -8.01 ± 0.5 | 89.42 ± 1.3 | -5.65 ± 1.7 | 90.64 ± 1.6 | -3.63 ± 1.3"
        ),
        "er-rep reweight=true": (
            "89.06 ± 0.7 | -7.00 ± 0.9 | 88.92 ± 0.8 | -8.00 ± 1.1 | 88.99 ± 1.4 | -4.21 ± 1.1"
        ),
        "sea-er": (
            "91.67 ± 1.3 | -4.01 ± 1.4 | 92.88 ± 1.1 | -3.08 ± 0.7 | 92.89 ± 1.5 | -2.72 ± 1.4"
        ),
    },
)
