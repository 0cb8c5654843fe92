"""Tables of edges as people export them, in an import and in an update."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from engine.data.importing.assemble import import_graph, read_graph
from engine.data.importing.request import Request
from engine.data.importing.schema import Schema
from engine.data.importing.updating import update_graph
from engine.errors import DataError
from tests.support.importing import CLEAN, content_of, request

CASES = Path(__file__).parent / "cases"
ABC, NUMBERED = "id,label\na,x\nb,y\nc,x\n", "user_id,label\n1,x\n2,y\n3,x\n"


def links_of(imported):
    ids, *_, edges = content_of(imported)
    return sorted(" ".join(sorted([ids[a], ids[b]])) for a, b in edges)


def request_for(case, edges="edges.csv", **options):
    return request(nodes=CASES / case / "nodes.csv", edges=CASES / case / edges, **options)


@pytest.fixture
def update(tmp_path, monkeypatch):
    monkeypatch.setenv("NGIL_DATA_DIR", str(tmp_path / "data"))

    def with_edges(text, option="edges", **options):
        (path := tmp_path / "more.csv").write_text(text)
        return update_graph("g", {option: path, **options}, print, pytest.fail)["changes"]

    return with_edges


LINKS = {"edges": "nodes.csv", "source": "id", "target": "cites", "label": "kind"}
SEPARATE = {"label": "plan", "end_ids": "separate"}


@pytest.mark.parametrize(
    ("case", "options", "size", "more", "changes"),
    [
        ("edge-end-names", {}, (16, 20), "trips,origin,destination\n1,n0,n5", (0, 1)),
        ("links-in-a-cell", LINKS, (16, 20), "id,cites\nw0,w5;w6;far\nw1,", (0, 2)),
        ("missing-edge-end", {"unknown": "add"}, (17, 21), "source,target\n0,\\N\n0,5", (0, 1)),
        ("two-id-spaces", SEPARATE, (22, 32), "item_id,user_id\n5,0\n7,0\n0,0", (1, 2)),
        ("two-id-spaces", SEPARATE, (22, 32), "user_id,item_id\n0,7\n1,\\N", (1, 1)),
    ],
)
def test_an_update_reads_edges_as_the_import_did(update, case, options, size, more, changes):
    graph = import_graph("g", request_for(case, **options)).dataset.graph
    assert (graph.size, graph.edge_count) == size
    found = update(more)
    assert (found.get("new_nodes", 0), found["new_edges"]) == changes


@pytest.mark.parametrize(
    "header",
    [
        "Sender,Recipient,n",
        "from_user,to_user,n",
        "fromUserId,toUserId,n",
        "Source airport ID,Destination airport ID,Stops",
        "start_station_id,end_station_id,start_time",
        "follower_id,followee_id,since",
        "node_a,node_b,w",
    ],
)
def test_the_ends_are_known_by_their_names(read, header):
    assert content_of(read(edges=f"{header}\n007,7,1\n7,NA,1\nNA,Zoë,1")) == CLEAN


def test_a_pair_of_dates_or_attributes_is_not_taken_for_the_ends(read):
    assert links_of(read(ABC, "from_city,to_city,from,to\nb,c,a,b")) == ["a b"]
    with pytest.raises(DataError, match="unclear"):
        read(ABC, "who,whom,from_date,to_date\na,b,2001,2002")


@pytest.mark.parametrize(
    "cell", ["b;c", "b; c;", "b|c", "b, c", "b c", "b\nc", "['b', 'c']", '[""b"",""c""]', "{b,c}"]
)
def test_links_in_a_cell(read, cell):
    assert links_of(read(ABC, f'source,target\na,"{cell}"\nb,\nc,[]')) == ["a b", "a c"]


def test_links_in_a_cell_without_a_node_table_with_times_and_in_parquet(read):
    imported = read(None, "from,to,t\na,b;c,1\nb,c,2", label=None, no_labels=True, edge_time="t")
    assert links_of(imported) == ["a b", "a c", "b c"]
    assert sorted(imported.dataset.edge_time) == [1, 1, 1, 1, 2, 2]
    for lists in ([["b", "c"], []], [["b", "c"], None]):
        table = pd.DataFrame({"source": ["a", "b"], "target": lists})
        assert links_of(read(ABC, table.to_parquet())) == ["a b", "a c"]


def test_a_name_or_a_grouped_number_is_not_a_list(read):
    people = 'id,label\n"Ng, A",x\nNg,y\nA,x\n'
    assert links_of(read(people, 'source,target\nA,"Ng, A"')) == ["A Ng, A"]
    assert links_of(read(ABC, "source,target\na,b and d", unknown="add")) == ["a b and d"]
    with pytest.raises(DataError, match="but '1234' is"):
        read("id,label\n1,x\n234,y\n1234,x", 'source,target\n1,"1,234"')


def test_the_column_of_links_is_no_feature(tmp_path):
    (path := tmp_path / "staff.csv").write_text("id,age,manager,label\n1,30,2,x\n2,50,3,y\n3,9,,x")
    files = {"nodes": path, "edges": path, "source": "id", "target": "manager"}
    imported = read_graph(request(**files, label="label"))
    assert (imported.dataset.feature_names, links_of(imported)) == (["age"], ["1 2", "2 3"])


@pytest.mark.parametrize("mark", ["", "\\N", "NULL", "NA", "nan", "#REF!"])
def test_a_missing_end_is_no_node(read, mark):
    edges = f"source,target\n1,2\n3,{mark}\n{mark},2\n"
    alone = read(None, edges, label=None, no_labels=True)
    for imported in (read(NUMBERED, edges), read(NUMBERED, edges, unknown="add"), alone):
        assert (imported.dataset.node_ids, links_of(imported)) == ([*"123"], ["1 2"])
        assert "lack an end: 2, first on line 3" in " ".join(imported.notes)


def test_na_among_words_needs_a_choice_without_a_node_table(read):
    given = {"nodes": None, "edges": "from,to\nZA,NA\nZA,BW", "label": None, "no_labels": True}
    with pytest.raises(DataError, match="line 2: 'NA' in column 'to' may be an id"):
        read(**given)
    assert links_of(read(**given, unknown="add")) == ["BW ZA", "NA ZA"]
    assert links_of(read(**given, unknown="drop")) == ["BW ZA"]


RING = pd.DataFrame(np.roll(np.eye(5, dtype=int), 1, axis=1))


@pytest.mark.parametrize("ends", [{}, {"source": "1", "target": "2"}])
@pytest.mark.parametrize(
    "matrix",
    [
        (CASES / "matrix-as-edges" / "edges.csv").read_text(),
        RING.to_csv(index=False),
        (RING * 0.5).to_csv(index=False, header=False, sep=" "),
        (RING + 7).to_csv(),
        RING.iloc[:, :4].rename(columns="item{}".format).to_csv(),
    ],
    ids=["named", "header only", "bare weights", "full diagonal", "two kinds"],
)
def test_a_matrix_is_not_read_as_edges(read, matrix, ends):
    with pytest.raises(DataError, match="is an adjacency matrix"):
        read(NUMBERED, matrix, **ends)


def test_a_square_table_of_edges_is_no_matrix(read):
    edges = "1 2 5 1\n2 3 1 1\n3 1 4 1\n1 3 2 1"
    assert links_of(read(NUMBERED, edges, source="1", target="2")) == ["1 2", "1 3", "2 3"]


def test_two_kinds_of_node_that_share_numbers_need_a_choice(read):
    with pytest.raises(DataError, match=r"two kinds.*--end-ids separate.*--end-ids shared"):
        read_graph(request_for("two-id-spaces", label="plan", unknown="add"))
    edges = "movieId,userId\n1,1\n1,2\n2,3"
    with pytest.raises(DataError, match="two kinds"):
        read(None, edges, label=None, no_labels=True)
    assert links_of(read(NUMBERED, edges, end_ids="shared")) == ["1 2", "2 3"]
    apart = ["1 movieId:1", "2 movieId:1", "3 movieId:2"]
    assert links_of(read(NUMBERED, edges, end_ids="separate")) == apart


@pytest.mark.parametrize("header", ["user_id,friend_id", "user1,user2", "paper,cites", "i,j"])
def test_ends_of_one_kind_need_no_choice(read, header):
    assert links_of(read(NUMBERED, f"{header}\n1,2\n2,3")) == ["1 2", "2 3"]


def test_edges_between_two_kinds_are_removed_by_their_own_numbers(update):
    import_graph("g", request_for("two-id-spaces", **SEPARATE))
    assert update("user_id,item_id\n0,0\n0,2", "remove_edges") == {"removed_edges": 1}


def test_a_graph_that_recorded_no_choice_has_shared_ends():
    assert Request.of_update({}, None, Schema(options={"label": "plan"})).end_ids == "shared"
