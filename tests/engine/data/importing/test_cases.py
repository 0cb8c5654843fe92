"""Small graphs in forms that people publish and export. Each has 16 nodes and 20 edges."""

import json
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from ngil_tui.cli.app import app

CASES = Path(__file__).parent / "cases"
DATED = {"features": 6, "classes": 2, "unlabelled": 3, "time": "1 to 2"}
CONTACTS = "--edges contacts.tsv --source 2 --target 3"
ELLIPTIC = "--edges edges.csv --nodes"


@pytest.mark.parametrize(
    ("case", "flags", "expected"),
    [
        ("gexf", "--edges graph.gexf --label kind", {"features": 1}),
        ("mat", "--edges graph.mat --label Label", {}),
        ("neo4j-headers", "--edges edges.csv --nodes nodes.csv --label :LABEL", {"features": 2}),
        (
            "labels-in-edge-table",
            f"{CONTACTS} --nodes contacts.tsv --id 2 --label 4 --ignore 1,3",
            {"features": 258},
        ),
        ("labels-in-edge-table", f"{CONTACTS} --label 4,5", {"features": 258}),
        (
            "rows-without-ids",
            "--edges edge.csv --nodes node-label.csv --features node-feat.csv",
            {},
        ),
        (
            "rows-without-ids",
            "--edges edge.csv --nodes labels-with-ids.csv --features binary-feat.txt "
            "--feature-rows table",
            {},
        ),
        (
            "time-in-features-file",
            f"{ELLIPTIC} classes.csv --features features-header.csv --unlabelled unknown "
            "--time step",
            DATED,
        ),
        (
            "time-in-features-file",
            f"{ELLIPTIC} classes-numeric.csv --features features.csv --unlabelled 3 --time 2",
            DATED,
        ),
        ("vector-in-cell", "--edges edges.txt --nodes nodes.txt --label label", {}),
        ("vector-in-cell", "--edges edges.csv --nodes nodes.csv --label label", {}),
        (
            "vector-in-cell",
            "--edges edges.csv --nodes nodes.csv --label label "
            "--split train_mask,val_mask,test_mask",
            {"public_splits": 1},
        ),
    ],
)
def test_a_published_form_gives_its_graph(case, flags, expected, monkeypatch):
    monkeypatch.chdir(CASES / case)
    result = CliRunner().invoke(app, shlex.split(f"data import g {flags} --json --dry-run"))
    found = json.loads(result.stdout)
    assert found["error"] is None
    expected = {"nodes": 16, "edges": 20, "features": 6, "classes": 4, "unlabelled": 0} | expected
    assert {key: found[key] for key in expected} == expected
