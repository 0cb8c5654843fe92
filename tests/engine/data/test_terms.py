"""The words and runs of letters that `ngil fit` makes of a text."""

import pytest

from engine.data.preparation import terms


def listed(found):
    return [(row, found.text[a:b]) for row, a, b in zip(*found[1:4], strict=True)]


def test_no_term_spans_two_rows():
    words, runs = terms.cut(["Red HAT, 2", "", "ox"], with_pairs=True)
    single = [(0, "red"), (0, "hat"), (0, "2"), (2, "ox")]
    assert listed(words) == [*single, (0, "red hat"), (0, "hat, 2")]
    assert listed(runs) == [(0, " red"), (0, "red "), (0, " hat"), (0, "hat,"), (2, " ox ")]


@pytest.mark.parametrize(
    ("text", "words"), [("赤い帽子", [*"赤い帽子"]), ("लाल टोपी", ["लाल", "टोपी"]), ("- !", [])]
)
def test_words_in_other_scripts(text, words):
    assert [word for _, word in listed(terms.cut([text], with_pairs=False)[0])] == words


def test_a_term_has_one_column_wherever_it_stands():
    counts = terms.cut(["Hat red hat", "ＨＡＴ", "tah"], with_pairs=False)[0].counts(3)
    assert (counts @ counts.T).toarray().tolist() == [[5, 2, 0], [2, 1, 0], [0, 0, 1]]


def test_the_columns_that_stored_models_rely_on_stay():
    words, runs = terms.cut(["red hat"], with_pairs=True)
    assert words.columns.tolist() == [55336, 34209, 50853]
    assert runs.columns.tolist() == [12401, 21954, 32089, 63006]
