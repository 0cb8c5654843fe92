"""Tables as people export them: what the first import decides, and how later rows are checked."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_iris

from engine.data.copies import copy_groups
from engine.data.sources import load_dataset
from engine.errors import DataError
from ngil_tui import api
from tests.support.catalogue import as_files, catalogue
from tests.support.importing import labels_of

CASES = Path(__file__).parent / "cases"
ONE_TASK = {"classes_per_task": 4, "threads": 1}
pytestmark = pytest.mark.usefixtures("own_data")


@pytest.fixture
def case(ngil):
    """Import a case, and return each column's use or the reason why it has none."""

    def imported(name, flags="--nodes nodes.csv --label kind --prepare"):
        shutil.copytree(CASES / name, Path(), dirs_exist_ok=True)
        columns = ngil("data", "import", "g", *shlex.split(flags), "--replace", "--json").json
        return {each["column"]: each["why"] or each["use"] for each in columns["columns"]}

    return imported


def test_each_column_is_read_as_what_it_holds(case):
    assert case("mostly-number-codes")["size"] == "6 categories"
    assert case("numbers-with-units")["weight"] == "number, scaled"
    uses = case("finer-label-column", "--nodes nodes.csv --label category --prepare")
    assert uses["subcategory"].startswith("it gives away the class")


@pytest.mark.parametrize(
    ("cells", "use"),
    [
        (["USD 12.50", "USD 3", "USD 7"], "number, scaled"),
        (["1 day", "2 days", "14 days"], "number, scaled"),
        (["1 inch", "2 inches", "3 inches"], "number, scaled"),
        (["R$ 12.50", "R$ 3", "-R$ 7"], "number, scaled"),
        (["$5", "7", "$9"], "number, scaled"),
        (["12A", "3B", "7C"], "3 categories"),
        (["01234", "98765", "10115"], "3 categories"),
    ],
)
def test_amounts_and_codes_are_told_apart(read, cells, use):
    rows = pd.DataFrame({"id": range(12), "label": [*"ab"] * 6, "x": cells * 4})
    assert read(rows.to_csv(index=False), None, prepare=True).columns[-1]["use"] == use


@pytest.mark.parametrize(
    ("first", "second", "units"),
    [
        ("5 kg", "600 g", "kg and g"),
        ("500", "1.2k", "no unit and k"),
        ("$500", "$1.2M", "$ and $M"),
        ("12%", "15", "% and no unit"),
    ],
)
def test_two_units_in_a_column_are_refused(read, first, second, units):
    with pytest.raises(DataError, match=f"line 3.*both {re.escape(units)}"):
        read(f"id,label,w\na,x,{first}\nb,y,{second}\n", None, prepare=True)


def left_out(read, rows, **options):
    columns = read(rows.to_csv(index_label="id"), None, **options).columns
    return {each["column"] for each in columns if each["why"]}


def test_an_index_with_fractions_is_a_quantity(read):
    rows = pd.DataFrame({"label": [*"abb"], "mass_index": [23.4, 19, 31], "row_index": [1.0, 2, 3]})
    assert left_out(read, rows) == {"row_index"}


def test_a_related_column_is_kept_though_its_middle_values_say_nothing(read):
    rows = load_breast_cancer(as_frame=True).frame.assign(noise=np.arange(569) % 7)
    unused = left_out(read, rows, label="target", prepare=True)
    assert "noise" in unused and "worst texture" not in unused


def test_unrelated_columns_are_found_among_classes_of_very_different_sizes(read):
    rng = np.random.default_rng(0)
    labels = rng.zipf(1.3, 1000) % 40
    noise = {f"noise{number}": rng.normal(size=1000) for number in range(4)}
    rows = pd.DataFrame({"label": labels, "real": labels + rng.normal(size=1000), **noise})
    assert left_out(read, rows, prepare=True) == {*noise}


def test_unrelated_columns_are_left_out_of_a_small_table(read):
    rng = np.random.default_rng(0)
    noise = {f"noise{number}": rng.normal(size=300) for number in range(4)}
    labels = rng.integers(4, size=300)
    rows = pd.DataFrame({"label": labels, "real": labels + 2 * rng.normal(size=300), **noise})
    assert left_out(read, rows, prepare=True) == {*noise}


@pytest.mark.parametrize("written", [lambda x: x, lambda x: np.where(x > 0, "up", "down")])
def test_two_columns_that_matter_only_together_are_kept(read, written):
    a, b, c, noise = np.random.default_rng(0).normal(size=(4, 300))
    rows = pd.DataFrame({"label": 2 * (c > 0) + (a * b > 0), "a": written(a), "b": written(b)})
    rows = rows.assign(c=c + noise[::-1] / 2, noise=noise)
    assert left_out(read, rows, prepare=True) == {"noise"}


def test_a_column_that_was_left_out_comes_back_with_the_classes_that_it_tells_apart():
    labels, rng = np.arange(400) // 100, np.random.default_rng(1)
    rows = pd.DataFrame({"id": range(400), "label": labels})
    for name, centres in {"first": [0, 3, 6, 6], "later": [0, 0, 0, 4], "noise": [0] * 4}.items():
        rows[name] = np.take(centres, labels) + rng.normal(size=400)
    api.import_graph("g", **as_files(Path(), "a", nodes=rows[:200]), label="label", prepare=True)
    run = api.run("g", "ridge", threads=1, width=64)
    notes = api.update_graph("g", **as_files(Path(), "b", nodes=rows[200:390]))["notes"]
    assert "'later' said nothing of the earlier classes" in " ".join(notes)
    assert api.update_graph("g", **as_files(Path(), "c", nodes=rows[390:]))["stored"]
    assert [load_dataset(f"g@{n}").feature_names for n in (1, 3)] == [["first"], ["first", "later"]]
    assert np.corrcoef(load_dataset("g").graph.features[:, 1], rows.later)[0, 1] > 0.99

    kept, child = (api.continue_run(run, relearn=relearn) for relearn in (False, True))
    assert child.fap > kept.fap + 10
    assert child.against_parent["old"]["parent"] == kept.against_parent["old"]["parent"]
    assert set(api.load_model(child).predict().split) == {"train", "validation", "test"}
    assert api.continue_run(child) is None
    assert {entry["origin"] for entry in api.graph_log("g")} == {1}
    content = load_dataset("g").content
    assert api.prune_graph("g") == [2]
    assert load_dataset("g").content == content


def test_a_table_without_labels_may_have_a_text_that_is_mostly_empty(read):
    rows = pd.DataFrame({"label": "", "remark": ["", "", "it came in a box"]})
    assert left_out(read, rows, prepare=True) == set()


def test_a_column_with_numbers_only_for_unknown_ids_is_empty(read):
    features = "id,x,y\na,1,\nb,2,\nc,3,4\n"
    imported = read("id,label\na,k\nb,l\n", None, features, prepare=True)
    assert imported.dataset.feature_names == ["x"]


def test_text_without_spaces_is_learnt(case):
    assert case("unspaced-text")["title"].startswith("text")
    assert api.run("g", "ridge", **ONE_TASK).accuracy > 90


def test_unix_times_become_dates(case, ngil):
    flags = "--nodes nodes.csv --edges edges.csv --label kind --edge-time timestamp"
    by_year = ["data", "info", "g", "--protocol", "time", "--set", "periods=year", "--json"]
    case("epoch-times", flags)
    assert "unix-ms" in ngil(*by_year, code=2).err
    case("epoch-times", f"{flags} --date-format unix")
    assert [task["period"][:4] for task in ngil(*by_year).json["tasks"]] == ["2020", "2021", "2022"]


@pytest.mark.parametrize(("form", "cell"), [("unix-ms", 1709467200000), ("excel", 45354.5)])
def test_other_dates_that_are_stored_as_numbers(read, form, cell):
    imported = read(f"id,label,x,day\na,k,1,{cell}\n", None, time="day", date_format=form)
    assert str(imported.dataset.time[0]) == "2024-03-03T12:00:00"


def test_numbers_that_may_be_a_spreadsheets_days_need_a_choice(read):
    nodes = "id,label,x,day\na,k,1,45354\n"
    with pytest.raises(DataError, match=r"line 2: '45354'.*--date-format excel.*number"):
        read(nodes, None, time="day")
    assert read(nodes, None, time="day", date_format="number").dataset.time.tolist() == [45354]


def test_an_update_keeps_the_order_of_day_and_month(case):
    case("update-date-order", "--nodes first.csv --label kind --time added")
    api.update_graph("g", nodes="next.csv")
    assert load_dataset("g").time[-8:].astype("M8[D]").tolist() == [
        np.datetime64(f"2024-04-0{day}").tolist() for day in range(1, 9)
    ]


@pytest.mark.parametrize(
    ("name", "column", "change"),
    [
        ("update-changes-unit", "price", "had '$', and now has '¥'"),
        ("update-loses-values", "title", "was empty in 0% of the rows, and now is in 100%"),
    ],
)
def test_a_changed_column_stops_updates_and_predictions_until_accepted(
    case, ngil, name, column, change
):
    case(name, "--nodes first.csv --label kind --prepare")
    api.run("g", "prototypes", threads=1)
    update = ["data", "update", "g", "--nodes", "next.csv"]
    for words in (["predict", 1, "--new-nodes", "next.csv"], update):
        said = " ".join(ngil(*words, code=3).err.split())
        assert f"{column!r} {change}" in said and f"--accept {column}" in said
        ngil(*words, "--accept", column)
    # What was accepted is usual from then on, until the update is undone.
    pd.read_csv("next.csv").assign(id=lambda rows: "q" + rows.id).to_csv("next.csv", index=False)
    ngil(*update, "--dry-run")
    api.undo_update("g", to=1)
    ngil(*update, code=3)


@pytest.mark.parametrize("prepare", [True, False])
def test_numbers_on_another_scale_are_refused_and_usual_ones_pass(prepare):
    rows = catalogue(400)[0].dropna()[["id", "category", "weight", "discount"]]
    rows = rows.assign(weight=rows.weight / 500)
    rows = rows if prepare else rows.drop(columns="discount")
    options = {"label": "category", "prepare": prepare, "columns": [*rows.columns[2:]]}
    api.import_graph("g", **as_files(Path(), "first", nodes=rows[:200]), **options)

    def update(**columns):
        files = as_files(Path(), "next", nodes=rows[200:].assign(**columns))
        return api.update_graph("g", **files, dry_run=True)

    assert update()["changes"] == {"new_nodes": len(rows) - 200}
    for factor in (1000, 0.001):
        with pytest.raises(DataError, match="'weight' was from"):
            update(weight=rows.weight * factor)
    if prepare:
        with pytest.raises(DataError, match="had '%', and now has no unit"):
            update(discount=rows.discount.str.rstrip("%"))


def updated(first, then, **options):
    api.import_graph("g", **as_files(Path(), "first", nodes=first), label="label", **options)
    return api.update_graph("g", **as_files(Path(), "next", nodes=then), yes=True)["changes"]


PRICES = pd.DataFrame({"id": range(40), "label": [*"ab"] * 20, "price": np.arange(40.0) + 20})


def test_new_classes_may_have_other_numbers_but_not_another_scale():
    rows = load_iris(as_frame=True).frame.rename(columns={"target": "label"})
    rows = rows.assign(id=rows.index)
    assert updated(rows[:50], rows[50:])["new_nodes"] == 100
    yen = rows[:10].mul(100).assign(id=range(200, 210), label=7)
    with pytest.raises(DataError, match="was from"):
        api.update_graph("g", **as_files(Path(), "yen", nodes=yen))


def test_old_rows_are_checked_beside_new_ones():
    with pytest.raises(DataError, match="'price' was from"):
        updated(PRICES[:39], PRICES.assign(price=[*PRICES.price[:39] * 150, 30]))


def test_a_column_that_is_suddenly_zero_is_refused_until_accepted():
    free = PRICES.assign(price=0)
    with pytest.raises(DataError, match="is now around 0"):
        updated(PRICES[:20], free[20:30])
    api.update_graph("g", **as_files(Path(), "next", nodes=free[20:30]), accept=["price"])
    last = api.update_graph("g", **as_files(Path(), "last", nodes=free[30:]))
    assert last["changes"] == {"new_nodes": 10}


def test_a_few_cells_may_be_emptied_in_a_whole_table():
    emptied = PRICES.assign(price=PRICES.price.where(PRICES.id > 5))
    assert sum(updated(PRICES, emptied, prepare=True).values()) == 6


def test_a_value_that_equals_the_fill_is_no_gap():
    rows = PRICES.assign(flag=[0, 1, 1] * 10 + [0] * 10, price=[None, *PRICES.price[1:]])
    assert updated(rows[:30], rows[30:], fill=0) == {"new_nodes": 10}


@pytest.mark.parametrize(
    ("price", "prepare"), [(None, False), ("$5", False), ("ask", True), (["$5", "€6"] * 20, True)]
)
def test_an_update_advises_no_flag_of_an_import(price, prepare):
    with pytest.raises(DataError, match="line") as refused:
        updated(PRICES, PRICES.assign(price=price), prepare=prepare)
    assert {*re.findall(r"--\w+", str(refused.value))} <= {"--fill"}


def test_a_column_that_gives_no_feature_stops_no_update():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"id": range(400), "label": [0, 1] * 200, "noise": rng.random(400)})
    rows = rows.assign(real=3 * rows.label + rng.normal(size=400))
    assert updated(rows[:390], rows[390:].assign(noise="ask"), prepare=True) == {"new_nodes": 10}


def table(*labels):
    return "id,label,x\n" + "".join(f'{n},"{label}",{n}.5\n' for n, label in enumerate(labels))


def test_labels_that_differ_in_case_or_spacing_are_one_class(read):
    typed = table("hats", "Hats", "Hats", "ＨＡＴＳ", "Sun  caps.", "Sun caps", "Sun caps")
    assert labels_of(read(typed, None)) == ["Hats"] * 4 + ["Sun caps"] * 3
    assert labels_of(read(table("a", "A"), None, class_order=["a", "A"])) == ["a", "A"]


def test_an_update_spells_a_label_as_the_graph_does():
    Path("first.csv").write_text(table("Hats", "Caps"))
    Path("next.csv").write_text(table("Hats", "Caps", "hats", "hats"))
    api.import_graph("g", nodes="first.csv", label="label")
    assert api.update_graph("g", nodes="next.csv")["changes"] == {"new_nodes": 2}


@pytest.mark.parametrize(
    ("label", "options", "read_as"),
    [
        ("Unknown", {"unlabelled": ["Unknown"]}, None),
        ("Unknown", {"unlabelled": []}, "Unknown"),
        ("#REF!", {"unlabelled": ["#REF!"]}, None),
        ("jazz|folk", {"several_labels": "first"}, "jazz"),
        ("['folk', 'jazz']", {"several_labels": "first"}, "folk"),
        ("jazz; folk", {"several_labels": "whole"}, "jazz; folk"),
    ],
)
def test_a_doubtful_label_stops_the_import_and_names_its_option(read, label, options, read_as):
    typed = table("jazz", "folk", label)
    with pytest.raises(DataError, match=f"line 4.*--{next(iter(options)).replace('_', '-')}"):
        read(typed, None)
    assert labels_of(read(typed, None, **options))[-1] == read_as


def test_only_a_fraction_of_zero_is_cut_from_a_label(read):
    assert labels_of(read(table("1", "1,000"), None)) == ["1", "1,000"]
    typed = table("1", "1.0", "unknown")
    assert labels_of(read(typed, None, unlabelled=["unknown"])) == ["1", "1", None]


def test_an_error_value_stops_an_update_whatever_was_settled_before():
    first = PRICES.assign(label=["a", "unknown"] * 20)
    with pytest.raises(DataError, match="--unlabelled='unknown,#REF!'"):
        updated(first, first.assign(label="#REF!"), unlabelled=["unknown"])


def test_a_comma_or_a_path_in_a_class_name_is_no_list(read):
    names = ["Home", "Home|Garden", "Home|Kitchen", "Toys, games"]
    assert labels_of(read(table(*names), None)) == names


def test_small_classes_can_be_dropped(read):
    typed = table("a", "a", "A", "b", "b")
    assert "--min-class-size 3" in " ".join(read(typed, None).notes)
    assert labels_of(read(typed, None, min_class_size=3)) == ["a"] * 3 + [None] * 2


def splits_by(run, key):
    return api.load_model(run).predict().split.groupby(key).nunique()


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["default", "time"])
@pytest.mark.parametrize("columns", [["title", "weight"], ["weight", "height"]])
def test_copies_stay_on_one_side_of_the_split(protocol, columns):
    rng, rows = np.random.default_rng(0), catalogue(200)[0].dropna()
    rows = rows.assign(height=rng.random(len(rows)), original=rows.id)
    rows = pd.concat([rows, rows[:90].assign(id=rows.id + "b"), rows[:60].assign(id=rows.id + "c")])
    rows = rows.assign(year=rng.integers(2000, 2003, len(rows))).set_index("id", drop=False)
    options = {"label": "category", "prepare": True, "columns": columns, "time": "year"}
    api.import_graph("g", **as_files(Path(), "first", nodes=rows[:-60]), **options)
    run = api.run("g", "prototypes", protocol=protocol, threads=1)
    assert splits_by(run, rows.original).max() == 1
    apart = api.run("g", "prototypes", protocol=protocol, group_copies=False, threads=1)
    assert splits_by(apart, rows.original).max() == 2
    assert apart.as_json()["fingerprint"] != run.as_json()["fingerprint"]
    api.update_graph("g", **as_files(Path(), "next", nodes=rows[-60:]))
    assert splits_by(api.continue_run(run), rows.original).max() == 1


def test_a_run_that_continues_on_another_table_groups_its_copies_unless_told_not_to():
    rows, options = catalogue(120)[0].drop(columns="title"), {"label": "category", "prepare": True}
    api.import_graph("first", nodes=rows[:60], **options)
    api.import_graph("next", nodes=rows[60:], **options)
    run = api.run("first", "prototypes", group_copies=False, threads=1)
    assert api.continue_run(run, "next").config["group_copies"]
    assert not api.continue_run(run, "next", group_copies=False).config["group_copies"]


def test_papers_of_one_venue_are_no_copies(read):
    rows = pd.DataFrame({"label": [*"ab"] * 250, "venue": [f"Venue {n % 25}" for n in range(500)]})
    rows = rows.assign(title=[f"Paper {n % 400}" for n in range(500)]).to_csv(index_label="id")
    assert len(set(copy_groups(read(rows, None, text=["title", "venue"]).dataset))) == 400


@pytest.mark.slow
def test_copied_titles_of_random_words_are_not_learnt(case):
    assert case("repeated-texts")["title"].startswith("text")
    runs = [api.run("g", "ridge", seed=seed, width=256, **ONE_TASK) for seed in range(5)]
    assert np.mean([run.accuracy for run in runs]) < 50
