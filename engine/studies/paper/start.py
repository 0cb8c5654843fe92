"""The commented experiment files that `ngil experiment --new` writes."""

from pathlib import Path

import tomli_w

from engine.data.paths import write_new
from engine.studies.catalog import load_experiment
from engine.studies.experiment import Condition
from engine.studies.table import Table

_START = """\
# `ngil experiment {name}` runs what is missing, and writes the tables and figures.
# Add --dry-run to see what would run. Any option of `ngil run` may stand here, for all rows that
# have it, or in a row. A list gives several values.
dataset = ["digits"]        # names from `ngil datasets`, or npz files
protocol = "default"        # see `ngil protocols`
seeds = "0-2"
# epochs = 50               # by default each method has its own
output = {output}

trials = 6                  # for each row that tunes, on each data set
tune_seeds = "first"        # or "each" to tune every seed apart, or other seeds, as in "10-12"

metrics = ["fap", "faf"]    # the table's columns
# against = "Fine-tuning"   # mark significant differences from this row
# across = "budget"         # a column for each value of an option
# ranks = true              # add each row's mean rank

figures = [
    "curves",
    {{ kind = "sweep", across = "budget", rows = ["Ablation", "Fine-tuning"] }},
]

[[rows]]
label = "Ours"
method = "er-gnn"           # or your own file, which `ngil methods --new mine.py` starts
tune = {{ lr = "0.001..0.1", hidden = [64, 128] }}

[[rows]]
label = "ER, 5%"
method = "er-random"
budget = 0.05
tune = {{ lr = "0.001..0.1" }}

[[rows]]
label = "Fine-tuning"
method = "bare"

[[rows]]
label = "Ablation"
method = "er-gnn"
budget = [0.01, 0.05, 0.2]
in_table = false            # for the figure only
"""


def write_start(path: str | Path, table: str | None = None) -> Path:
    """Write a new experiment file: an example, or the rows of a `table` of `ngil reproduce`."""
    name = Path(path).name
    output = tomli_w.dumps({"x": Path(path).stem}).partition(" = ")[2].strip()
    if table is None:
        return write_new(path, _START.format(name=" ".join(name.split()), output=output))
    found = load_experiment("reproduce", table)
    assert isinstance(found, Table)
    top = {key: each if key == "dataset" else each[0] for key, each in found.defaults.items()}
    hops = [view for view in found.views if view.endswith("-hop")]
    top |= {"seeds": "0-4", "metrics": list(found.metrics)} | ({"views": hops} if hops else {})
    rows = (Condition.of(*row.split()) for row in found.published)
    entries = (tomli_w.dumps({"label": row.row.replace("†", ""), **row.options}) for row in rows)
    head = f"# The rows of `ngil reproduce {table}`, without options that it sets for one graph.\n"
    return write_new(path, "\n[[rows]]\n".join([head + tomli_w.dumps(top), *entries]))
