"""Quoted cells are read as they were written, whatever lines they hold."""

import csv
import io
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.data.importing.formats.delimited import read_delimited
from engine.errors import DataError
from tests.support.graphs import seeded
from tests.support.importing import CLEAN, NODES, content_of, labels_of

LINES = ["", "# note", "#tag", "% a", "// b", ",,", "sep=;", 'a "b"', '"', "a,b;c", "a  b", "id"]
cells = st.lists(st.sampled_from(LINES), max_size=4).map("\n".join)


@settings(seeded, max_examples=150)
@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=4), st.sampled_from(",;\t| "))
def test_what_a_csv_writer_wrote_is_read_back(pairs, separator):
    rows, text = [[f"n{row}", *pair] for row, pair in enumerate(pairs)], io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n", quoting=csv.QUOTE_ALL).writerows(
        [["id", "a", "b"], *rows]
    )
    table = read_delimited(Path("t.csv"), text.getvalue(), None, lambda row: row[0] == "id", [], 2)
    assert [table.row(row) for row in range(len(table))] == [
        [cell.strip() for cell in row] for row in rows
    ]


@pytest.mark.parametrize("cell", ["a\n\nb", "a\n# b\nc", "a\n#b", 'a\n# ""b""', "a\n,,,\nb"])
def test_a_cell_of_several_lines_among_comments(read, cell):
    nodes = NODES.replace(",Go\n", f',"{cell}"\n# an "odd quote\n\n')
    imported = read(nodes)
    assert labels_of(imported) == ["C#", cell.replace('""', '"')] * 2
    assert content_of(imported)[2:] == CLEAN[2:]
    line = nodes.count("\n") + 1
    with pytest.raises(DataError, match=f"line {line}: '' in column 'x'"):
        read(nodes + "8,,1,Go")


def test_a_sentence_that_begins_like_a_comment_is_a_row():
    titles = ["% off all shoes", "boots for the winter", "# 1 best seller", "a light rain coat"]
    text = "title,label\n" + "".join(f"{title},a\n# a comment\n" for title in titles)
    table = read_delimited(Path("t.csv"), text, None, lambda row: "label" in row, [], 2)
    assert table.columns[0].to_pylist() == titles
