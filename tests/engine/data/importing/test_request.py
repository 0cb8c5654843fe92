"""Each option of an import has an effect, is refused, or is reported as having none."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from engine.errors import UsageError
from tests.support.importing import EDGES, IDS, NODES, X, dense, parquet, saved

MATRIX = saved(np.save, X)
PARQUET = {"nodes": parquet(NODES), "edges": parquet(EDGES)}


@pytest.mark.parametrize(
    "features",
    [
        MATRIX,
        saved(sp.save_npz, sp.csr_array(X)),
        json.dumps(dict(zip(IDS, X, strict=True))),
    ],
    ids=["npy", "npz", "json"],
)
@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"columns": ["last", "1"]}, [1, 0]),
        ({"ignore": ["1"]}, [1]),
        ({"columns": ["1", "2"], "ignore": ["2"]}, [0]),
    ],
)
def test_columns_and_ignore_choose_among_unnamed_features(read, features, options, kept):
    assert dense(read(features=features, **options)) == np.array(X)[:, kept].tolist()


def test_columns_and_ignore_together_in_a_table_and_among_words(read):
    assert read(columns=["x", "y"], ignore=["x"]).dataset.feature_names == ["y"]
    words = '{"7": ["b"], "NA": ["a", "b"], "007": [], "Zoë": ["a"]}'
    assert dense(read(features=words, ignore=["a"])) == [[0], [1], [1], [0]]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"features": MATRIX, "columns": ["x"]}, r"features.csv has no column 'x'.* 1 to 2"),
        ({"features": MATRIX, "ignore": ["3"]}, r"no column '3'"),
        ({"features": '{"7": [0], "NA": [4]}', "ignore": ["1"]}, "cannot choose"),
    ],
)
def test_columns_that_cannot_be_chosen_are_refused(read, given, message):
    with pytest.raises(UsageError, match=message):
        read(**given)


def idle_flags(imported):
    return [note.split()[0] for note in imported.notes if "had no effect" in note]


@pytest.mark.parametrize(
    ("given", "flag"),
    [
        ({"features": MATRIX, "ignore": ["x"]}, "--ignore"),
        ({"features": MATRIX, "fill": 0}, "--fill"),
        ({"features": MATRIX, "decimal": "comma"}, "--decimal"),
        ({"feature_rows": "id"}, "--feature-rows"),
        ({"date_format": "%Y"}, "--date-format"),
        ({"unknown": "add"}, "--unknown"),
        ({"unlabelled": ["Rust"]}, "--unlabelled"),
        ({"no_labels": True, "unlabelled": ["Go"]}, "--unlabelled"),
        ({"no_labels": True, "class_order": ["Go"]}, "--class-order"),
        ({**PARQUET, "header": False}, "--no-header"),
        ({**PARQUET, "separator": "tab"}, "--separator"),
        ({**PARQUET, "encoding": "cp1252"}, "--encoding"),
    ],
)
def test_an_option_that_does_not_apply_is_reported(read, given, flag):
    assert idle_flags(read(**given)) == [flag]


def test_options_that_apply_are_not_reported(read):
    imported = read(
        "id,x,day,label\n7,,2020,a\nNA,1.5,2021,?",
        "7,NA\n7,NA\n7,new",
        **{"time": "day", "date_format": "%Y", "unlabelled": ["?"], "class_order": ["a"]},
        **{"unknown": "add", "fill": 0, "header": True, "separator": "comma"},
        **{"decimal": "point", "encoding": "cp1252"},
    )
    assert idle_flags(imported) == []


def test_decimal_does_not_change_numbers_that_were_stored_as_numbers(read):
    features = pd.DataFrame({"id": IDS, "x": [1.125] * 4}).to_parquet()
    assert dense(read(features=features, decimal="comma")) == [[1.125]] * 4
