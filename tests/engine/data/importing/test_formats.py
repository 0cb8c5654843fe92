import io
import pickle
import zipfile

import networkx as nx
import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp

from engine.data.importing.assemble import read_graph
from engine.data.importing.formats import files, tabular
from engine.errors import DataError, UsageError
from tests.support.importing import CLEAN, IDS, X, content_of, dense, labels_of, request, saved

NODE_ROWS = [["id", "x", "y", "label"], *([i, *x, c] for i, c, x in zip(*CLEAN[:3], strict=True))]
EDGE_ROWS = [["source", "target"], *([IDS[a], IDS[b]] for a, b in CLEAN[3])]


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return saved(book.save)


def as_networkx():
    graph = nx.Graph()
    for id_, x, y, label in NODE_ROWS[1:]:
        graph.add_node(id_, x=float(x), y=float(y), kind=label)
    graph.add_edges_from(EDGE_ROWS[1:])
    return graph


def mat(**variables):
    return saved(scipy.io.savemat, variables, do_compression=True)


PATH = sp.csc_array(nx.to_numpy_array(nx.path_graph(4)))


def test_a_sheet_with_a_title_and_a_margin_gives_the_clean_graph(read):
    rows = [[None, "Catalogue"], [], *([None, *row] for row in NODE_ROWS)]
    assert content_of(read(workbook(Items=rows), workbook(Links=EDGE_ROWS))) == CLEAN


def test_the_sheets_of_one_workbook_are_chosen_by_name(tmp_path):
    path = tmp_path / "shop.xlsx"
    path.write_bytes(workbook(Edges=EDGE_ROWS, Nodes=NODE_ROWS))
    assert content_of(read_graph(request(edges=path, nodes=path, label="label"))) == CLEAN
    path.write_bytes(workbook(Edges=EDGE_ROWS, Items=NODE_ROWS))
    with pytest.raises(UsageError, match=r"'Edges', 'Items'.*shop\.xlsx#"):
        read_graph(request(edges=path, nodes=path, label="label"))
    sheet = tmp_path / "shop.xlsx#items"
    assert content_of(read_graph(request(edges=path, nodes=sheet, label="label"))) == CLEAN


def test_a_stray_cell_far_from_the_table_is_refused(read, monkeypatch):
    monkeypatch.setattr(tabular, "MAX_SHEET_CELLS", 1000)
    with pytest.raises(DataError, match="Delete stray cells"):
        read(workbook(Items=[*NODE_ROWS, [None] * 500 + ["note"]]))


def test_gexf_and_gml_give_the_clean_graph(read):
    gexf = saved(lambda file: nx.write_gexf(as_networkx(), file))
    assert content_of(read(None, gexf, label="kind", ignore=["label"])) == CLEAN
    gml = "\n".join(nx.generate_gml(as_networkx()))
    assert content_of(read(None, gml, label="kind", id="label")) == CLEAN


def test_gml_may_repeat_an_edge_and_date_it(read):
    nodes = "".join(f"node [ id {n} value {n % 2} ]\n" for n in range(3))
    edges = "edge [ source 0 target 1 t 7 ] edge [ source 1 target 0 t 5 ]"
    dataset = read(
        None, f'Creator "x"\ngraph\n[\n{nodes}{edges} ]', label="value", edge_time="t"
    ).dataset
    assert dataset.edge_time.tolist() == [5, 5]


@pytest.mark.parametrize(
    "group",
    [np.array([[1, 2, 1, 2]]), sp.csc_array(np.eye(2)[[0, 1, 0, 1]]), np.array([*"1212"], object)],
)
def test_matlab_labels_may_be_a_row_one_hot_or_cells(read, group):
    imported = read(None, mat(network=PATH, attrb=np.array(X), group=group), label="group")
    assert content_of(imported) == ([*"0123"], [*"1212"], X, CLEAN[3])


def test_matlab_refuses_several_labels_and_an_unclear_adjacency(read):
    with pytest.raises(DataError, match="several classes to 4 nodes"):
        read(None, mat(network=PATH, group=np.ones((4, 2))), label="group")
    with pytest.raises(DataError, match="unclear which is the adjacency"):
        read(None, mat(P=PATH, Q=PATH, y=np.arange(4)), label="y")


def test_a_narrow_matlab_matrix_is_a_table(read):
    table = np.array([[1, 5], [2, 6], [1, 7], [2, 9]])
    imported = read(None, mat(A=PATH, info=table), label="info(1)")
    assert (labels_of(imported), dense(imported)) == ([*"1212"], [[5], [6], [7], [9]])


@pytest.mark.parametrize("form", ["Excel", "GEXF", "GML", "MATLAB"])
def test_each_format_is_refused_past_its_limit_by_its_unpacked_size(read, monkeypatch, form):
    monkeypatch.setattr(files, "MAX_PARSED_BYTES", 20_000)
    content = {
        "Excel": lambda: workbook(Edges=EDGE_ROWS * 200),
        "GEXF": lambda: "<gexf>" + " " * 20_000,
        "GML": lambda: "graph [" + " " * 20_000,
        "MATLAB": lambda: mat(A=np.zeros((100, 100))),
    }[form]()
    with pytest.raises(DataError, match=f"the limit for {form}"):
        read(edges=content)


@pytest.mark.parametrize("make", [lambda: workbook(E=EDGE_ROWS), lambda: mat(A=PATH, y=np.ones(4))])
def test_a_file_that_is_cut_short_is_named_as_such(read, make):
    with pytest.raises(DataError, match="cut short or damaged"):
        read(edges=make()[:-30])


def zipped(name):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(name, "a,b")
    return content.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        pickle.dumps([1]),
        zipped("graph/data.pkl"),
        zipped("edges.csv"),
        saved(np.savez, edges=np.eye(2)),
        b"\xd0\xcf\x11\xe0\xa1",
        b"MATLAB 7.3 MAT-file" + bytes(20),
        '{"a": ["b"], "b": []}',
        '{"from":1,"to":2}\n{"from":2,"to":3}\n',
        '<?xml version="1.0"?><svg/>',
    ],
)
def test_a_format_that_is_not_read_is_refused_with_those_that_are(read, content):
    with pytest.raises(DataError, match="ngil reads tables from CSV"):
        read(None, content, label=None, no_labels=True)


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("*Vertices 2\n1 a\n2 b\n*Edges\n1 2\n", r"line 4: '\*Edges'"),
        ("digraph g {\n a -> b\n}\n", "line 3: '}'"),
    ],
)
def test_pajek_and_graphviz_do_not_pass_for_tables(read, content, line):
    with pytest.raises(DataError, match=line):
        read(None, content, label=None, no_labels=True)


def test_parquet_gives_the_ids_that_pandas_keeps_as_a_range(read):
    nodes = pd.DataFrame({"x": [0.5, 1.5], "label": [*"ab"]}, pd.RangeIndex(7, 9, name="id"))
    assert content_of(read(nodes.to_parquet(), None))[:3] == ([*"78"], [*"ab"], [[0.5], [1.5]])


def test_long_ids_stay_whole_in_a_column_that_a_gap_made_floats(read):
    ids = [4006381333931, 4006381333948]
    edges = pd.DataFrame({"source": ids, "target": [ids[1], None]}).to_parquet()
    imported = read(None, edges, label=None, no_labels=True)
    assert imported.dataset.node_ids == [*map(str, ids)]


@pytest.mark.parametrize(
    "form",
    ["%a %d/%m/%Y", "%H:%M %d/%m/%Y", "%I:%M %p %m/%d/%Y", "%H:%M:%S %d.%m.%Y", "%d/%m/%Y %H:%M"],
)
def test_a_weekday_or_a_time_does_not_hide_the_order_of_day_and_month(form, read):
    first, second = pd.to_datetime(["2020-03-04 14:05", "2020-03-13 14:05"]).strftime(form)
    nodes = f"id,label,t\na,x,{first}\nb,y,{second}"
    time = read(nodes, "a,b", time="t").dataset.time
    assert time.astype("M8[D]").astype(str).tolist() == ["2020-03-04", "2020-03-13"]
