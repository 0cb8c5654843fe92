from xml.etree import ElementTree

import pytest

from tests.support.runs import add_run


def texts(svg):
    return [node.text for node in ElementTree.fromstring(svg).findall(".//{*}text")]


@pytest.mark.slow
def test_heatmaps_hold_the_means(ngil, paper):
    chosen = "export", "method=lwf", "-f", "svg"
    svg = ngil(*chosen).out
    assert texts(svg).count("64.0") == 2
    assert "Means over 4 seeds. On digits: protocol default, full view." in " ".join(texts(svg))
    assert "−36.0" in texts(ngil(*chosen, "--figure", "forgetting").out)
    assert ngil(*chosen).out == svg


@pytest.mark.slow
@pytest.mark.parametrize("figure", ["heatmaps", "curves", "costs"])
def test_names_stay_text(ngil, hostile, figure):
    svg = ngil("export", "1-6", "-f", "svg", "--figure", figure).out
    shown = "".join("".join(texts(svg)).split())
    assert all("".join(name.split()) in shown for name in hostile) and "<script" not in svg


@pytest.mark.slow
def test_png_and_pdf_of_many_tasks(ngil, store, tmp_path):
    add_run(store, [[50.0] * tasks for tasks in range(1, 31)], name="漢字")
    assert "font lacks" in ngil("export", "1", "-o", tmp_path / "a.png").err
    ngil("export", "1", "--figure", "curves", "-o", tmp_path / "a.PDF")
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    pdf = (tmp_path / "a.PDF").read_bytes()
    assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf
