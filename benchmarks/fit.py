"""How well `ngil fit` labels a hidden third of a table, beside scikit-learn.

    python -m benchmarks.fit TABLES YARDSTICK

TABLES holds the folders of the four real tables. YARDSTICK is the script to beat, which takes
`NODES.csv LABEL [--edges EDGES.csv]` and prints a label for each row that has none. It exits with 1
if fit leads by under a point on the real tables, is significantly behind on any table, or if its
interval misses in over a tenth of the draws.
"""

import argparse
import io
import os
import runpy
import sys
import tempfile
import time
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import ttest_rel
from sklearn import datasets
from sklearn.compose import make_column_transformer
from sklearn.decomposition import TruncatedSVD
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

from benchmarks.processes import print_row
from ngil_tui import api

REAL = {
    "cora_text": ("nodes.csv.gz", "edges.csv", "topic"),
    "citeseer_m10": ("nodes.csv.gz", "edges.csv", "topic"),
    "vispub": ("nodes.csv.gz", "edges.csv.gz", "Conference"),
    "lastfm_asia": ("lastfm_asia_target.csv", "lastfm_asia_edges.csv", "target"),
}


def catalogue(rows: int = 2000, classes: int = 100, seed: int = 0) -> pd.DataFrame:
    """Return a synthetic shop's catalogue, in which most classes have under ten rows."""
    rng = np.random.default_rng(seed)
    words = np.array(["".join(rng.choice([*"abcdefghiklmnoprstu"], 7)) for _ in range(20_000)])
    shares = 1 / np.arange(2, classes + 2)
    kind = rng.choice(classes, rows, p=shares / shares.sum())

    def drawn(start: int, owner: np.ndarray, each: int, chance: float) -> np.ndarray:
        owner = np.where(rng.random(rows) < chance, owner, rng.permutation(owner))
        return words[start + each * owner + rng.integers(each, size=rows)]

    noun = np.char.add(drawn(0, kind, 3, 0.75), rng.choice(["", "s"], rows))
    filler = words[10_000 + rng.zipf(1.3, (3, rows)) % 10_000]
    return pd.DataFrame(
        {
            "title": map(" ".join, zip(noun, drawn(4000, kind % 10, 8, 0.6), *filler, strict=True)),
            "brand": drawn(5000, kind % 20, 3, 0.6),
            "colour": drawn(6000, kind * 0, 12, 1),
            "price": rng.lognormal(rng.normal(3, 1, classes)[kind], 0.4).round(2),
            "label": words[7000 + kind],
        }
    )


def of_sklearn(name: str) -> pd.DataFrame:
    rows, labels = getattr(datasets, f"load_{name}")(return_X_y=True, as_frame=True)
    return rows.assign(label=labels.astype(str))


def with_random_labels() -> pd.DataFrame:
    rows = catalogue(600)
    return rows.assign(label=np.random.default_rng(0).choice([*"abcd"], len(rows)))


SMALL = {
    **{name: partial(of_sklearn, name) for name in ("iris", "wine", "breast_cancer", "digits")},
    "catalogue": catalogue,
    "random_labels": with_random_labels,
}


def boosted(rows: pd.DataFrame, hidden: np.ndarray) -> np.ndarray:
    """Return the labels of gradient boosting, which gets a title as 50 components of its TF-IDF."""
    steps = [(OrdinalEncoder(), [name]) for name in ("brand", "colour") if name in rows]
    categories = list(range(len(steps))) or None
    if "title" in rows:
        steps.append((make_pipeline(TfidfVectorizer(), TruncatedSVD(50, random_state=0)), "title"))
    encode = make_column_transformer(("drop", ["label"]), *steps, remainder="passthrough")
    features = encode.fit_transform(rows)
    # Without a penalty, its steps diverge on rare classes.
    model = HistGradientBoostingClassifier(
        categorical_features=categories, l2_regularization=float(bool(steps)), random_state=0
    )
    return model.fit(features[~hidden], rows.label[~hidden]).predict(features[hidden])


def trial(rows: pd.DataFrame, edges: Path | None, yardstick: Path, seed: int) -> dict[str, float]:
    hidden = np.random.default_rng(seed).random(len(rows)) < 1 / 3
    rows.assign(label=rows.label.mask(hidden)).to_csv("nodes.csv", index_label="id")
    api.import_graph(
        "table", nodes="nodes.csv", edges=edges, label="label", prepare=True, replace=True
    )
    start = time.perf_counter()
    result = api.fit("table")
    seconds, own = time.perf_counter() - start, api.load_model(result).predict(split="unlabelled")
    sys.argv = ["", "nodes.csv", "label", *(["--edges", str(edges)] if edges else [])]
    with redirect_stdout(io.StringIO()) as printed:
        runpy.run_path(str(yardstick))
    labels = {
        "fit": own.label[rows.index[hidden].astype(str)],
        "yardstick": pd.read_csv(io.StringIO(printed.getvalue()), dtype=str).label,
        **({} if edges else {"boosting": boosted(rows, hidden)}),
    }
    found = {
        key: 100 * np.mean(np.array(each) == rows.label[hidden]) for key, each in labels.items()
    }
    share, estimate = found["fit"] / 100, result.estimate
    # The width of a normal interval for the difference between two samples of these sizes.
    needed = 392 * np.sqrt(share * (1 - share) * (1 / hidden.sum() + 1 / (~hidden).sum()))
    return found | {
        "announced": estimate["accuracy"],
        "covered": estimate["low"] - 1e-9 <= found["fit"] <= estimate["high"] + 1e-9,
        "width": estimate["high"] - estimate["low"],
        "needed": needed,
        "seconds": seconds,
    }


def main(arguments: argparse.Namespace) -> bool:
    header = ["table", "fit", "yardstick", "boosting", "lead", "p", "announced", "covered"]
    print_row([*header, "width", "width needed", "seconds"], is_header=True)
    leads, covered, is_behind = [], [], False
    for name in arguments.only:
        if name in REAL:
            nodes, edges, label = REAL[name]
            rows = pd.read_csv(arguments.tables / name / nodes, index_col=0, dtype=str)
            rows = rows.rename(columns={label: "label"}).drop(columns="Year", errors="ignore")
            edges = arguments.tables / name / edges
        else:
            rows, edges = SMALL[name](), None
        draws = pd.DataFrame(trial(rows, edges, arguments.yardstick, s) for s in arguments.seeds)
        means = draws.astype(float).mean()
        rival = means.filter(["yardstick", "boosting"]).idxmax()
        lead, p = means.fit - means[rival], ttest_rel(draws.fit, draws[rival]).pvalue
        leads += [lead] if name in REAL else []
        covered += draws.covered.tolist()
        is_behind |= lead < 0 and p < 0.05
        cells = {key: f"{value:.1f}" for key, value in means.items()} | {"table": name}
        cells |= {"lead": f"{lead:+.1f}", "p": f"{p:.2g}", "covered": draws.covered.sum()}
        print_row([cells.get(key, "") for key in [*header, "width", "needed", "seconds"]])
    mean_lead = np.mean(leads) if leads else np.nan
    print(f"Lead on the real tables: {mean_lead:+.2f}. Covered: {sum(covered)} of {len(covered)}.")
    return mean_lead < 1 or is_behind or np.mean(covered) < 0.9


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for path in ("tables", "yardstick"):
        parser.add_argument(path, type=lambda text: Path(text).resolve())
    parser.add_argument("--seeds", type=int, nargs="+", default=range(10))
    parser.add_argument("--only", nargs="+", default=[*REAL, *SMALL], choices=[*REAL, *SMALL])
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"NGIL_HOME": folder, "NGIL_DATA_DIR": str(Path(folder, "data"))}
        os.chdir(folder)
        sys.exit(int(main(given)))
