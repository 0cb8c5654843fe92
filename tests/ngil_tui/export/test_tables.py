import csv
import io

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from engine.evaluation.seeds import Sample
from engine.studies.findings import Sheet
from ngil_tui.export import latex, markdown
from store import queries
from tests.support.runs import add_run
from tests.support.seeds import FAPS, add_seeds, squeezed


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_csv_has_a_row_a_run_with_unrounded_numbers(ngil, store):
    add_run(store, note='two\nlines, "quoted"')
    add_run(store, [], "failed", tasks=3, method="lwf")
    table = pd.read_csv(io.StringIO(ngil("export", "1-2", "-f", "csv").out))
    shown = ngil("show", "1", "--json").json
    assert list(table.status) == ["done", "failed"] and table.note[0] == shown["note"]
    assert (table.fap[0], table.faf[0]) == pytest.approx((shown["fap"], shown["faf"]), abs=1e-12)
    assert list(table.fap.isna()) == [False, True]
    assert list(table["config.temperature"].isna()) == [True, False]


@pytest.mark.slow
def test_csv_and_json_of_groups_hold_what_compare_finds(ngil, paper):
    compared = ngil("compare", "tag=paper", "--json").json
    exported = ngil("export", "tag=paper", "-f", "json").json
    assert (exported["runs"], exported["groups"]) == (compared["runs"], compared["groups"])
    bare, lwf, *_ = rows(ngil("export", "tag=paper", "-f", "csv", "--groups").out)
    assert float(lwf["fap_mean"]) == sum(FAPS["lwf"]) / 4
    assert float(bare["fap_difference_p"]) == compared["groups"][0]["differences"]["fap"]["p"]


@pytest.mark.slow
def test_the_best_is_bold_and_the_upper_bound_stands_apart(ngil, paper):
    assert squeezed(ngil("export", "tag=paper", "--metric", "fap", "--against", "bare").out)[
        2:6
    ] == [
        "| lwf | **64.0** ± 4.2 ↑ | – |",
        "| ewc | 32.5 ± 2.6 | **52.5** ± 3.1 ↑ |",
        "| bare | 32.0 ± 2.9 | 32.0 ± 2.9 |",
        "| joint† | 91.5 ± 1.3 ↑ | – |",
    ]
    _, rivals, bound = ngil("export", "tag=paper", "-f", "latex").out.split(r"\midrule")
    assert r"\textbf{64.0}" in rivals and r"\textbf{52.5}" in rivals and "joint" not in rivals
    assert bound.split()[0] == r"joint$\dagger$" and "textbf" not in bound


def test_an_efficiency_table_has_counts_spreads_and_dashes_for_earlier_runs(ngil, store):
    add_seeds(store, "bare", [50, 50])
    add_seeds(store, "lwf", [40, 40])
    with store.writing() as session:
        for run, seconds in ((1, 10.0), (2, 12.0)):
            for task in queries.results(session, [run])[run]:
                task.train_seconds, task.inference_seconds = seconds, seconds / 1000
                task.parameter_count = 142_590
                task.numbers = {"my_size": {"value": 142_590.0, "higher_is_better": False}}
    assert squeezed(ngil("export", "1-4", "--metric", "efficiency,my_size").out)[2:4] == [
        "| bare | 142,590 | **20** B | 8.8 KiB | 22.0 ± 2.8 s | 11.0 ± 1.4 ms | 142,590 |",
        "| lwf | – | **20** B | – | – | – | – |",
    ]


def test_the_sheet_of_a_study_is_written_as_markdown_and_latex():
    rows = {"er_a": {"% unreached": Sample({0: 1.0, 1: 3.0})}, "b": {}}
    sheet = Sheet("Cover", rows, "selector", decimals=2)
    header, _, first, second, _, title = squeezed(markdown.write([sheet]))
    assert (header, title) == ("| Selector | % unreached |", "Cover")
    assert (first, second) == (r"| er\_a | 2.00 ± 1.41 |", "| b | – |")
    assert r"Selector & \multicolumn{1}{c}{\% unreached}" in latex.write([sheet])
    assert r"er\_a & 2.00" in latex.write([sheet])


def test_names_are_no_formulas_in_csv_and_exact_in_json(ngil, store, hostile):
    add_run(store, name="@SUM(1)", tags=["+1"], note="-2+3")
    table = rows(ngil("export", "1-7", "-f", "csv").out)
    assert [row["name"] for row in table] == ["'=1+1", *hostile[1:], "'@SUM(1)"]
    assert (table[-1]["tags"], table[-1]["note"]) == ("'+1", "'-2+3")
    assert [run["name"] for run in ngil("export", "1-6", "--json").json["runs"]] == hostile


def test_a_formula_in_markdown_holds_no_html():
    page = MarkdownIt().render(markdown.escape(r"\(<b>\lambda\) \(`<i>`\)"))
    assert "<code>&lt;b&gt;\\lambda</code>" in page and "<i>" not in page


def test_names_stay_text_in_markdown(ngil, hostile):
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    tokens = parser.parse(ngil("export", "1-6").out)
    labels = [tokens[i + 2].children for i, token in enumerate(tokens) if token.type == "tr_open"]
    for name, (label,) in zip(hostile, labels[1:], strict=True):
        assert label.type == "text" and label.content.startswith(f"{name} (bare")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-f", "latx"], "Did you mean 'latex'"),
        (["-o", "table.xlsx"], "has no known extension"),
        (["-f", "csv", "--figure", "curves"], "--figure is for svg, png, pdf"),
        (["-f", "svg", "--figure", "curve"], "Did you mean 'curves'"),
        (["--against", "bear"], "Did you mean 'bare'"),
        (["-o", "missing/table.md"], "Cannot write missing/table.md"),
        (["-f", "csv", "-o", "."], "Cannot write"),
    ],
)
def test_mistakes(ngil, store, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    add_run(store)
    assert message in ngil("export", "1", *arguments, code=2).err


def test_a_failed_export_keeps_the_old_file(ngil, store, tmp_path):
    add_run(store)
    add_run(store, [], "failed", tasks=3)
    (folder := tmp_path / "out").mkdir()
    ngil("export", "1", "-o", target := folder / "table.tex")
    before = target.read_text()
    assert "run2 is failed" in ngil("export", "2", "-o", target, code=2).err
    assert r"\toprule" in before == target.read_text() and list(folder.iterdir()) == [target]
