"""Load the model of a stored run, and predict with it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from torch import nn

from engine.data.pyg import from_data
from engine.trained.predictions import Predictions
from ngil_tui.api._common import Home, log, opened
from ngil_tui.api._graphs import GraphLike
from ngil_tui.api._results import RunLike, report_of
from ngil_tui.jobs.predicting import Choice, Predictor, false_alarm_rate
from ngil_tui.jobs.reviewing import sheet, with_guesses

if TYPE_CHECKING:
    import pandas as pd

File = str | os.PathLike[str] | None
Rows: TypeAlias = "File | pd.DataFrame | Sequence[Mapping[str, Any]]"


class Model:
    """A trained model. `classes` names its outputs, and `module` and `memory` are its state."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self.classes: list[str] = predictor.model.classes
        self.module: nn.Module = predictor.model.method.model
        self.memory: dict[str, Any] = predictor.model.method.memory

    def predict(
        self,
        graph: "GraphLike | None" = None,
        *,
        nodes: Iterable[str | int] | None = None,
        split: str | None = None,
        view: str | None = None,
        task: int | None = None,
        probabilities: bool = False,
        least_sure: int | None = None,
        doubted: int | None = None,
        new_nodes: Rows = None,
        new_edges: Rows = None,
        new_features: File = None,
        flag_unknown: bool = False,
        false_alarms: float | None = None,
        explain: bool = False,
        for_review: bool = False,
        **reading: Any,
    ) -> "pd.DataFrame":
        """Label nodes as `ngil predict` does, and return a table that is indexed by node id.

        `graph` defaults to the graph that the run trained on. A PyG `Data` is used as it is, and is
        not saved as a data set. `new_nodes` and `new_edges` are each a file, a DataFrame or a list
        of dicts, and `reading` has options for them, such as `encoding`.
        """
        import pandas as pd

        rate = false_alarm_rate(flag_unknown, false_alarms)
        files = new_nodes, new_edges, new_features, reading
        choice = Choice(_as_ids(nodes), split, view, task, least_sure, *files, doubted)
        found = self._find(graph, choice)
        columns = self._predictor.columns(found, probabilities, rate, explain)
        if for_review:
            table = pd.DataFrame(sheet(found, columns, choice, log.info))
        else:
            types = {"task": "Int64", "calibrated_confidence": float}
            table = pd.DataFrame(with_guesses(columns)).astype(types)
        return table.astype({"checked": object}).set_index("id")

    def embeddings(
        self,
        graph: "GraphLike | None" = None,
        *,
        nodes: Iterable[str | int] | None = None,
        split: str | None = None,
        view: str | None = None,
    ) -> "pd.DataFrame":
        """Return the last hidden layer of the nodes that `predict` would label, by node id."""
        import pandas as pd

        found = self._find(graph, Choice(_as_ids(nodes), split, view))
        return pd.DataFrame(self._predictor.model.embeddings(found), pd.Index(found.ids, name="id"))

    def _find(self, graph: "GraphLike | None", choice: Choice) -> Predictions:
        if isinstance(graph, str | os.PathLike):
            graph = os.fspath(graph)
        elif graph is not None:
            graph = from_data(graph)
        return self._predictor.predict(graph, log.info, choice)

    def __repr__(self) -> str:
        model = self._predictor.model
        learned = f"{len(self.classes)} classes after task {model.tasks}"
        return f"<{model.config.run.method} of {self._predictor.label}: {learned}>"


def _as_ids(nodes: Any) -> list[str] | None:
    if nodes is None:
        return None
    nodes = nodes.tolist() if hasattr(nodes, "tolist") else nodes
    return [str(nodes)] if isinstance(nodes, str | int) else list(map(str, nodes))


def load_model(run: RunLike, *, after: int | None = None, home: Home = None) -> Model:
    """Return the model of a finished run, or that after task `after` if it was kept."""
    with opened(home) as store:
        return Model(Predictor(store, report_of(store, run).run, after))
