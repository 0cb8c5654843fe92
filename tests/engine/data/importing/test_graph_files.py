"""Graph files and workbooks as programs write them."""

import io
import json
import zipfile
from pathlib import Path

import networkx as nx
import numpy as np
import openpyxl
import pytest

from engine.data.importing.assemble import import_graph
from engine.data.importing.formats.tabular import read_table
from engine.data.importing.request import Request
from engine.data.importing.updating import update_graph
from engine.errors import DataError
from tests.support.importing import content_of, dense, labels_of, saved

CASES = Path(__file__).parent / "cases"


@pytest.mark.parametrize(
    ("file", "options", "expected"),
    [
        ("drawing-attributes/graph.graphml", {}, {"features": 258}),
        ("drawing-attributes/graph.graphml", {"columns": ["x", "y"]}, {"features": 2}),
        ("gexf-namespace/graph.gexf", {}, {"nodes": 16, "edges": 20, "classes": 4}),
        ("gexf-times/graph.gexf", {"edge_time": "spells"}, {"nodes": 16, "edges": 20}),
        ("json-graph/graph.json", {}, {"nodes": 16, "edges": 20, "classes": 4}),
        ("padded-xml-values/graph.graphml", {}, {"edges": 12, "features": 1, "classes": 3}),
        ("merged-cells/nodes.xlsx", {"label": "kind"}, {"classes": 3, "unlabelled": 0}),
    ],
)
def test_an_import_and_an_update_read_a_file_alike(tmp_path, monkeypatch, file, options, expected):
    monkeypatch.setenv("NGIL_DATA_DIR", str(tmp_path))
    files = {"nodes" if "nodes" in file else "edges": CASES / file}
    found = import_graph("g", Request.of({"label": "team"} | files | options)).described("g")
    assert {key: found[key] for key in expected} == expected
    assert update_graph("g", files, print, pytest.fail)["changes"] == {}


@pytest.mark.parametrize("column", ["spells", "start"])
def test_an_edge_is_timed_by_its_first_spell(read, column):
    content = (CASES / "gexf-times/graph.gexf").read_bytes()
    seconds = read(None, content, label="team", edge_time=column).dataset.edge_time
    days = np.unique(seconds).astype("M8[s]").astype("M8[D]")
    assert days.astype(str).tolist() == ["2020-05-06", "2021-05-06"]


GEXF = """<gexf {}><graph mode="dynamic" defaultedgetype="directed">
<attributes class="node" mode="dynamic"><attribute id="0" title="kind" type="string"/></attributes>
<nodes><node id="a" {}<attvalues><attvalue for="0" value=" x "/><attvalue for="0" value="later"/>
</attvalues></node><node id="b" start="3"/></nodes>
<edges><edge source="a" target="b" type="undirected"/></edges></graph></gexf>"""


@pytest.mark.parametrize("space", ["", 'xmlns="http://gexf.net/1.2"'])
@pytest.mark.parametrize(
    "time",
    [
        'start="9">',
        'timestamp="9">',
        'timestamps="&lt;[9.0, 10.0]&gt;">',
        '><spells><spell start="10"/><spell start="9" end="9"/></spells>',
        '><slices><slice start="9"/></slices>',
    ],
)
def test_gexf_of_any_version_gives_a_nodes_first_time_and_value(read, space, time):
    imported = read(None, GEXF.format(space, time), label="kind", time="start")
    assert content_of(imported) == ([*"ab"], ["x", None], [[], []], [(0, 1)])
    assert imported.dataset.time.tolist() == [9, 3]


YED = """<?xml version="1.0"?><!-- yEd --><graphml xmlns:y="http://www.yworks.com/xml/graphml">
<key id="g" for="node" yfiles.type="nodegraphics"/><graph><node id="a"><graph>{}</graph></node>
<edge source="n0" target="n1"/></graph></graphml>"""
SHAPE = """<node id="n{0}"><data key="g"><y:ShapeNode><y:Geometry x="{0}.5" y="7"/>
<y:Fill color="#FC0"/><y:NodeLabel x="1">k{0}</y:NodeLabel></y:ShapeNode></data></node>"""


def test_nested_nodes_are_read_with_their_labels_and_without_their_drawing(read):
    content = YED.format(SHAPE.format(0) + SHAPE.format(1))
    expected = ["a", "n0", "n1"], [None, "k0", "k1"], [[]] * 3, [(1, 2)]
    assert content_of(read(None, content, fill=0)) == expected
    assert dense(read(None, content, fill=0, columns=["x"])) == [[0], [0.5], [1.5]]


def test_hyperedges_and_endless_entities_are_refused(read):
    with pytest.raises(DataError, match="has hyperedges"):
        read(None, '<graphml><graph><node id="a"/><hyperedge/></graph></graphml>')
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(8))
    with pytest.raises(DataError, match="amplification"):
        read(None, f'<!DOCTYPE g [<!ENTITY e0 "ha">{entities}]><graphml>&e8;</graphml>')


A, B = {"kind": "x", "age": 3}, {"kind": "y", "age": 4.5}
PAIR = nx.Graph([("a", "b")])
nx.set_node_attributes(PAIR, {"a": A, "b": B})
LINK = {"source": "a", "target": "b"}
DRAWN = {"x": 1, "y": 2, "size": 3, "color": "red"}


@pytest.mark.parametrize(
    "graph",
    [
        nx.cytoscape_data(PAIR),
        {"graph": {}, "links": [LINK], "nodes": [A | {"id": "a"}, B | {"id": "b"}]},
        {"nodes": [A | {"name": "a"}, B | {"name": "b"}], "links": [{"source": 0, "target": 1}]},
        {
            "nodes": [A | {"id": "a"}, B | {"id": "b"}],
            "links": [{"source": A | {"id": "a"}, "target": B | {"id": "b"}}],
        },
        {"nodes": [A | {"id": "a"}, B | {"id": "b"}], "edges": [{"from": "a", "to": "b"}]},
        {
            "nodes": [{"key": "a", "attributes": A | DRAWN}, {"key": "b", "attributes": B | DRAWN}],
            "edges": [LINK],
        },
    ],
    ids=["cytoscape", "networkx", "d3", "d3 after its layout", "vis", "graphology"],
)
def test_node_link_json(read, graph):
    imported = read(None, json.dumps(graph), label="kind")
    assert content_of(imported) == ([*"ab"], [*"xy"], [[3], [4.5]], [(0, 1)])


def test_json_with_numbers_as_ids_or_without_a_list_of_edges(read):
    graph = {"nodes": [A | {"id": n} for n in (2, 1, 0)], "links": [{"source": 0, "target": 1}]}
    assert content_of(read(None, json.dumps(graph), label="kind"))[3] == [(1, 2)]
    with pytest.raises(DataError, match="edges"):
        read(None, json.dumps(nx.adjacency_data(PAIR)), label="kind")


def workbook(*rows, merged=(), xml=(b"", b"")):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    written = zipfile.ZipFile(io.BytesIO(saved(book.save)))
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name in written.namelist():
            archive.writestr(name, written.read(name).replace(b"<v></v>", b"<v />").replace(*xml))
    return content.getvalue()


def test_a_merged_title_or_a_tall_header_gives_no_node(read):
    rows = ["Stock"], ["sku", "label", "n"], [], ["a", "x", 1], ["b", None, 2], ["c", None, 3]
    content = workbook(*rows, merged=["A1:C1", "A2:A3", "B2:B3", "B4:B5", "E8:F9"])
    assert content_of(read(content, None))[:2] == ([*"abc"], ["x", "x", None])


@pytest.mark.parametrize("stored", [b"<v />", b"", b"<v>0</v>"])
def test_a_formula_without_a_stored_value_is_refused(read, stored):
    content = workbook(["id", "label"], ["a", "x"], ["b", "=B2"], xml=(b"<v />", stored))
    with pytest.raises(DataError, match="no stored value, in the cells 'B3'"):
        read(content, "a,b")


@pytest.mark.parametrize(
    ("stored", "label"), [(b' t="str"><f>B2</f><v />', None), (b"><f>B2</f><v>7</v>", "7")]
)
def test_a_formula_gives_its_stored_value(read, stored, label):
    content = workbook(["id", "label"], ["a", 1], ["b", "=B2"], xml=(b"><f>B2</f><v />", stored))
    assert labels_of(read(content, "a,b")) == ["1", label]


def test_error_cells_reach_the_table_as_their_text():
    content = workbook(["id", "n"], ["#REF!", "#DIV/0!"], ["#N/A"])
    table = read_table(Path("t.xlsx"), content, "nodes", Request(), lambda row: "id" in row)
    assert [table.row(0), table.row(1)] == [["#REF!", "#DIV/0!"], ["#N/A", ""]]


@pytest.mark.parametrize("ids", [["a", 2, 0], [-1, 1, 0], [(0, 0), (0, 1), (1, 1)]])
def test_an_end_that_is_a_nodes_id_is_not_taken_for_its_place(read, ids):
    graph = {"nodes": [A | {"id": n} for n in ids], "links": [{"source": ids[1], "target": ids[2]}]}
    assert content_of(read(None, json.dumps(graph), label="kind"))[3] == [(1, 2)]


def test_a_line_break_from_windows_is_no_part_of_a_cell(read):
    content = workbook(["id", "label"], ["a", "x"], ["b", "x_x000D_\n"])
    assert labels_of(read(content, "a,b")) == ["x", "x"]
