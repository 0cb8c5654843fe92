"""The jobs. To add one, add an entry: its form is made from the command's own flags."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from engine.studies.catalog import STUDIES, TABLES


@dataclass(frozen=True)
class Job:
    """A command that has a form. Fields are named as the flags are, without the dashes."""

    title: str
    about: str
    command: tuple[str, ...]
    first: tuple[str, ...]
    """The fields to list first."""
    key: str = ""
    """The key that opens the form."""
    runs: str = ""
    """The field that is filled with the marked runs, or with one run if it is named `run`."""
    fixed: tuple[str, ...] = ()
    """Flags that are always given, and have no field."""
    named: Mapping[str, str] = field(default_factory=dict)
    """The choices of the field `name`, each with its description."""
    preview: tuple[str, ...] = ()
    """Once one of these fields is filled, `--dry-run` follows each edit."""
    makes_graph: bool = False
    """Whether it stores the data set in the field `name`."""
    on_graph: bool = False
    """Whether the field `name` is filled with the imported graph under the cursor."""


_EXPERIMENT = ("name", "method", "dataset", "seeds", "set")
JOBS = {
    "export": Job(
        "Export",
        "Write the marked runs as a table, a figure, a report or a bundle",
        ("export",),
        ("output", "runs"),
        key="E",
        runs="runs",
    ),
    "import": Job(
        "Import a graph",
        "Import a graph from CSV and other files, with a preview of its columns",
        ("data", "import"),
        ("name", "edges", "nodes", "label", "prepare"),
        key="I",
        preview=("edges", "nodes"),
        makes_graph=True,
    ),
    "update": Job(
        "Update a graph",
        "Add, change or remove nodes and edges, with a preview of the changes",
        ("data", "update"),
        ("name", "nodes", "edges", "remove-nodes", "remove-edges"),
        preview=("nodes", "edges", "remove-nodes", "remove-edges"),
        makes_graph=True,
        on_graph=True,
    ),
    "versions": Job(
        "Versions",
        "List an imported graph's versions, with their changes and their runs",
        ("data", "log"),
        ("name",),
        on_graph=True,
    ),
    "prune": Job(
        "Prune versions",
        "Delete the old versions of an imported graph that no run needs",
        ("data", "prune"),
        ("name",),
        fixed=("--yes",),
        preview=("name",),
        on_graph=True,
    ),
    "experiment": Job(
        "Experiment",
        "Run a paper's evaluation from a file, and follow its table",
        ("experiment",),
        ("file", "dry-run", "new"),
    ),
    "method": Job(
        "New method",
        "Write a method to start from, or check your own",
        ("methods",),
        ("new", "parent", "check"),
    ),
    "tune": Job(
        "Search",
        "Search for a method's best options (tune)",
        ("tune",),
        ("method", "dataset", "protocol", "trials", "metric", "lr", "hidden", "set"),
    ),
    "reproduce": Job(
        "Reproduce",
        "Run a paper's table beside its published figures",
        ("reproduce",),
        _EXPERIMENT,
        named=TABLES,
    ),
    "study": Job(
        "Study",
        "Run the experiment behind a paper's figure",
        ("study",),
        _EXPERIMENT,
        named=STUDIES,
    ),
    "predict": Job(
        "Predict",
        "Label nodes with the model of the run under the cursor",
        ("predict",),
        ("output", "run", "dataset", "new-nodes", "new-edges"),
        runs="run",
    ),
    "continue": Job(
        "Continue",
        "Train the marked runs' models on what their graph has gained, or on another",
        ("continue",),
        ("dataset", "runs"),
        runs="runs",
        fixed=("--queue",),
    ),
    "bundle": Job(
        "Import a bundle", "Add the runs of a bundle from another store", ("import",), ("bundle",)
    ),
}
