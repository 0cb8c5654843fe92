import pandas as pd
import pytest

from engine.data.importing.assemble import read_graph
from engine.errors import DataError, UsageError
from tests.support.graphs import edges_of
from tests.support.importing import CLEAN, content_of, dense, labels_of, request

AB, LABELS = "source,target\na,b\n", "id,label\na,x\nb,y\n"


def with_cells(*cells):
    return 'id,label,f\na,x,"{}"\nb,y,"{}"\n'.format(*cells)


@pytest.mark.parametrize(
    "cells",
    [
        ("0.5,1,2", "3,0,1"),
        ("[0.5, 1, 2]", "[3, 0, 1]"),
        ("[0.5 1.  2. ]", "[3. 0.\n 1.]"),
        ("0.5;1;2", "3;0;1"),
        ("{0.5,1,2}", "{3,0,1e0}"),
        ("tensor([0.5, 1., 2.])", "tensor([3., 0., 1.])"),
    ],
)
def test_a_vector_in_a_cell(read, cells):
    assert dense(read(with_cells(*cells), AB)) == [[0.5, 1, 2], [3, 0, 1]]


def test_feature_numbers_in_a_cell_and_in_parquet(read):
    table = pd.DataFrame({"id": [*"ab"], "label": [*"xy"], "f": [[0, 2, 3], [1]]})
    for nodes in (with_cells("0,2,3", "1"), with_cells("[3, 0, 2]", "[1]"), table.to_parquet()):
        assert dense(read(nodes, AB)) == [[1, 0, 1, 1], [0, 1, 0, 0]]


@pytest.mark.parametrize(
    ("cell", "cause"),
    [("[1. 2. ... 9.]", "cut short"), ("[1.5, 2]", "not a vector of"), ("", "gaps")],
)
def test_a_damaged_vector_is_refused(read, cell, cause):
    with pytest.raises(DataError, match=cause):
        read(with_cells("[0.5, 1, 2]", cell), AB)


def test_telephone_numbers_are_not_vectors(read):
    assert not read(with_cells("555 123 4567", "555 765 4321"), AB).dataset.graph.feature_count


def test_features_in_long_form(read):
    named = read(LABELS, AB, "node,feature,value\nb,red,2\na,big,0.5\nb,big,1\n")
    assert (named.dataset.feature_names, dense(named)) == (["big", "red"], [[0.5, 0], [1, 2]])
    assert dense(read(LABELS, AB, "a 0\na 2\nb 1\nb 2\n")) == [[1, 0, 1], [0, 1, 1]]
    assert dense(read(LABELS, AB, "a,1,5\nb,0,7\n", feature_rows="long")) == [[0, 5], [7, 0]]
    with pytest.raises(DataError, match="another value on line 2"):
        read(LABELS, AB, "node,feature,value\na,big,1\na,red,1\na,big,2\nb,big,1\n")


def test_rows_without_ids_are_numbered(read):
    imported = read("size,label\n5,x\n6,y\n8,x\n", "0 2\n", no_ids=True)
    assert content_of(imported) == ([*"012"], [*"xyx"], [[5], [6], [8]], [(0, 2)])
    with pytest.raises(DataError, match="line above is blank"):
        read("1\n\n2\n1\n", "0 2\n", label=None)


def test_a_node_has_one_class_in_the_edge_table(read):
    with pytest.raises(DataError, match="'a' is also on line 2"):
        read(None, "src,dst,c,d\na,b,x,y\nb,a,y,z\n", label="c,d")
    imported = read(None, "src,dst,c\na,b,x\nc,a,y\n", label="c")
    assert (imported.dataset.node_ids, labels_of(imported)) == ([*"abc"], ["x", None, "y"])


def test_several_files_are_joined_by_column_name(tmp_path):
    contents = {
        "n1": "id,x,y,label\n007,0.5,1,C#\n7,-2.25,0,Go\n",
        "n2": "Label\tY\tID\tX\nC#\t3\tNA\t1000.5\nGo\t1\tZoë\t4\n",
        "e1": "source,target\n007,7\n",
        "e2": "7 NA\nNA Zoë\n",
    }
    for name, text in contents.items():
        (tmp_path / name).write_text(text)
    n1, n2, *edges = (tmp_path / name for name in contents)
    assert content_of(read_graph(request(nodes=[n1, n2], edges=edges, label="label"))) == CLEAN
    n2.write_text("id,x,y,label\nNA,1,1,Go\n7,9,0,Go\n")
    with pytest.raises(DataError, match=r"line 3 of n2.*also on line 3 of n1"):
        read_graph(request(nodes=[n1, n2], edges=edges, label="label"))


def test_a_table_without_edges_may_be_linked_to_the_most_alike(read):
    nodes = "id,u,v,label\na,1,0,x\nb,0,1,y\nc,9,1,x\nd,1,9,y\ne,0,0,x\n"
    assert edges_of(read(nodes, None).dataset.graph) == []
    assert edges_of(read(nodes, None, knn=1).dataset.graph) == [(0, 2), (1, 3)]
    with pytest.raises(UsageError, match="--knn makes the edges"):
        read(nodes, AB, knn=1)


def test_domain_and_split_columns_are_read_and_are_no_features(read):
    nodes = "id,label,shop,part,f\na,x,1,Train,5\nb,y,2,test,6\nc,y,,val,8\nd,x,2,,9\n"
    imported = read(nodes, AB, domain="shop", split=["part"])
    assert imported.dataset.domain.tolist() == ["1", "2", "", "2"]
    assert (imported.dataset.masks.tolist(), imported.dataset.feature_names) == (
        [[1, 4, 2, 0]],
        ["f"],
    )
    with pytest.raises(DataError, match=r"line 3.*'tset'"):
        read(nodes.replace("test", "tset"), AB, split=["part"])


def test_a_time_column_that_no_file_has_is_refused(read):
    with pytest.raises(UsageError, match="no column 'year'"):
        read(LABELS, AB, '{"a": [1], "b": [2]}', time="year")
