import numpy as np
import pytest
import scipy.sparse as sp

from engine.data.columns import Columns
from engine.data.feature_checks import Caution
from engine.data.info import feature_names_of
from engine.errors import DataError, UsageError
from tests.support.catalogue import catalogue
from tests.support.importing import dense, left_out

NODES, EDGES = catalogue(120)


@pytest.fixture
def shop(read):
    def from_table(nodes=NODES, csv=(), **options):
        text, edges = nodes.to_csv(index=False, **dict(csv)), EDGES.to_csv(index=False)
        return read(text, edges, **{"label": "category", "unknown": "drop"} | options)

    return from_table


def steps_of(imported):
    return {step["column"]: step for step in imported.dataset.preparation["steps"]}


def warnings_of(imported):
    return [note for note in imported.notes if isinstance(note, Caution)]


def test_prepare_chooses_for_each_column_and_says_so(shop):
    more = NODES.assign(
        sku=[f"AB-{n}" for n in range(120)],
        added="2024-03-01",
        shelf_id=NODES.brand.factorize()[0],
        note=None,
        is_test=1,
    )
    imported = shop(more, prepare=True)
    assert {name: step["kind"] for name, step in steps_of(imported).items()} == {
        "title": "words",
        "brand": "category",
        "price": "number",
        "weight": "number",
        "shelf_id": "category",
    }
    assert [*left_out(imported)] == ["discount", "sku", "added", "note", "is_test"]
    assert not warnings_of(imported)


def test_numbers_are_scaled_and_gaps_get_the_median(read):
    nodes = 'id,label,p,s\na,x,"$1,000.50",12%\nb,y,,0.5\nc,x,($20),7 %\nd,y,$30,1\n'
    imported = read(nodes, "a b\n", prepare=True)
    prices, shares = np.array([1000.5, 30, -20, 30]), np.array([0.12, 0.5, 0.07, 1])
    known = prices[[0, 2, 3]]
    expected = [
        (prices - known.mean()) / known.std(),
        [0, 1, 0, 0],
        (shares - shares.mean()) / shares.std(),
    ]
    assert imported.dataset.feature_names == ["p", "p is missing", "s"]
    np.testing.assert_allclose(dense(imported), np.transpose(expected), rtol=1e-6)


def test_two_currencies_in_a_column_are_refused(read):
    with pytest.raises(DataError, match=r"line 3.*both \$ and €"):
        read("id,label,p\na,x,$5\nb,y,€6\n", "a b\n", prepare=True)


def test_without_the_flags_the_graph_is_plain_and_the_offer_is_made(shop):
    table = NODES.drop(columns=["price", "discount"]).assign(weight=NODES.weight / 1000)
    plain = shop(table, fill=0)
    assert (plain.dataset.feature_names, plain.dataset.preparation) == (["weight"], None)
    assert [why.split()[-1] for why in left_out(plain).values()] == ["text", "category"]
    with pytest.raises(DataError, match="Add --prepare"):
        shop(fill=0)


FLAGS = {name: np.arange(120) % period == 0 for name, period in (("a", 2), ("b", 3))}
MIXED = NODES[["id", "category", "weight"]].fillna(0).assign(**FLAGS)


def test_a_column_that_would_swamp_the_others_is_scaled_unasked(shop):
    imported = shop(MIXED)
    assert imported.dataset.feature_names == ["a", "b", "weight"] and not warnings_of(imported)
    features = np.array(dense(imported))
    assert (features[:, 0] == FLAGS["a"]).all() and features[:, 2].std() == pytest.approx(1)


def test_the_label_cannot_be_prepared(shop):
    with pytest.raises(UsageError, match="holds the labels"):
        shop(text=["category"])


def test_columns_that_say_nothing_are_left_out_only_beside_one_that_says_much(read):
    table = catalogue(900)[0]
    shuffled = table.assign(category=table.category.sample(frac=1, random_state=0).values)

    def imported(nodes, **options):
        return read(nodes.to_csv(index=False), None, label="category", prepare=True, **options)

    assert [*left_out(imported(table))] == ["discount"]
    assert not left_out(imported(shuffled))
    needs_it = Columns.of(imported(shuffled).dataset)
    assert needs_it.fit(imported(table).dataset, "next", []).graph.feature_count == needs_it.count
    # The labels choose columns, and shape no feature.
    columns = ["title", "price", "discount"]
    assert dense(imported(table, columns=columns)) == dense(imported(shuffled, columns=columns))


def test_a_decimal_comma_gives_the_same_features(shop):
    nodes = NODES.assign(weight=NODES.weight / 8).drop(columns="price")
    assert dense(shop(nodes, {"sep": ";", "decimal": ","}, prepare=True)) == dense(
        shop(nodes, prepare=True)
    )


def test_rows_that_were_imported_apart_get_the_first_tables_preparation(shop):
    whole = shop(prepare=True)
    apart = shop(NODES.iloc[:4, ::-1], prepare=True, label=None, no_labels=True)
    fitted = Columns.of(whole.dataset).fit(apart.dataset, "next", [])
    assert fitted.graph.features.toarray().tolist() == dense(whole)[:4]


def test_another_import_in_another_currency_is_refused(shop):
    yen = shop(NODES.assign(price=NODES.price.str.replace("$", "¥")), prepare=True).dataset
    with pytest.raises(DataError, match=r"'price' had '\$', and now has '¥'"):
        Columns.of(shop(prepare=True).dataset).fit(yen, "next", [])


@pytest.mark.parametrize("typed", ["ACME ", "Acme.", "\uff21cme"])
def test_spellings_of_one_category_are_merged(shop, typed):
    clean, other = (
        shop(
            NODES.assign(brand=[first, *["Acme", "Borg"] * 59, "Borg"]),
            prepare=True,
            columns=["brand"],
        )
        for first in ("Acme", typed)
    )
    assert dense(other) == dense(clean)


def test_new_words_and_categories_get_features_that_can_be_named(shop):
    batch = shop(NODES[:2].assign(title="Zither 東京", brand=["Novel", "NOVEL"]), prepare=True)
    fitted = Columns.of(shop(prepare=True).dataset).fit(batch.dataset, "next", [])
    first, second = (fitted.graph.features[[row]].indices[:-2].tolist() for row in (0, 1))
    names = {"title: zither", "title: 東", "title: 京", "title: …zit…", "brand='Novel'"}
    assert first[:10] == second[:10] and set(feature_names_of(fitted, 0, first)) > names


def test_a_model_reads_its_columns_whether_or_not_another_import_scaled_them(shop):
    scaled, plain = shop(MIXED).dataset, shop(MIXED[:5]).dataset
    assert scaled.preparation and not plain.preparation
    for ours, theirs in (
        (scaled, plain),
        (plain, scaled),
        (shop(MIXED, prepare=True).dataset, plain),
    ):
        fitted = Columns.of(ours).fit(theirs, "next", []).graph.features
        assert (sp.csr_array(fitted)[:5] != sp.csr_array(ours.graph.features)[:5]).nnz == 0
    with pytest.raises(DataError, match="lacks the columns 'title'"):
        Columns.of(shop(prepare=True).dataset).fit(scaled, "next", [])


def test_without_a_header_a_scaled_column_is_matched_by_its_place(read):
    def imported(rows, header=False):
        text = rows[["id", "a", "weight", "b", "category"]].to_csv(index=False, header=header)
        return read(text, None, label="last", header=header).dataset

    scaled, plain, named = imported(MIXED), imported(MIXED[:5]), imported(MIXED, header=True)
    assert scaled.preparation and not plain.preparation
    for ours, theirs in ((plain, scaled), (scaled, plain), (named, plain), (named, scaled)):
        fitted = Columns.of(ours).fit(theirs, "next", []).graph.features
        expected = sp.csr_array(ours.graph.features)[:5].toarray()
        np.testing.assert_allclose(sp.csr_array(fitted)[:5].toarray(), expected, rtol=1e-6)


def test_text_joins_the_features_of_a_file(read):
    nodes, vectors = "id,label,t\na,x,red shoe\nb,y,blue\n", '{"a": [0.5, 1.0], "b": [2.0, 3.0]}'
    features = np.array(dense(read(nodes, "a b\n", vectors, text=["t"])))
    assert features[:, :2].tolist() == [[0.5, 1], [2, 3]]
    assert np.count_nonzero(features[:, 2:4098], axis=1).tolist() == [2, 1]
