"""One small graph as files, and the data set that importing them gives."""

import io

import pandas as pd
import scipy.sparse as sp

from engine.data.importing.request import Request
from tests.support.graphs import edges_of

NODES = "id,x,y,label\n007,0.5,1,C#\n7,-2.25,0,Go\nNA,1000.5,3,C#\nZoë,4,1,Go\n"
EDGES = "source,target\n007,7\n7,NA\nNA,Zoë\n"
IDS, X = ["007", "7", "NA", "Zoë"], [[0.5, 1], [-2.25, 0], [1000.5, 3], [4, 1]]
CLEAN = IDS, ["C#", "Go", "C#", "Go"], X, [(0, 1), (1, 2), (2, 3)]


def request(**options):
    return Request.of(options)


def dense(imported):
    return sp.csr_array(imported.dataset.graph.features).toarray().tolist()


def left_out(imported):
    """Return the reason for each column that is left out."""
    return {each["column"]: each["why"] for each in imported.columns if each["why"]}


def labels_of(imported):
    return [[*imported.dataset.class_names, None][label] for label in imported.dataset.labels]


def content_of(imported):
    dataset = imported.dataset
    return dataset.node_ids, labels_of(imported), dense(imported), edges_of(dataset.graph)


def parquet(text):
    types = {"id": str, "source": str, "target": str}
    return pd.read_csv(io.StringIO(text), dtype=types, keep_default_na=False).to_parquet()


def saved(save, *arrays, **named):
    content = io.BytesIO()
    save(content, *arrays, **named)
    return content.getvalue()
