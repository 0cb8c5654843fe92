"""What a graph's first import found out about its files, so that an update need not guess again."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel

from engine.data.importing.column_uses import FEATURE, LISTS
from engine.data.importing.lists import LONG_FORM
from engine.data.importing.request import Request
from engine.errors import UsageError, unknown

CHANGEABLE = (
    *("label", "no_labels", "id", "source", "target", "time", "edge_time", "domain", "split"),
    *("unlabelled", "unknown", "fill", "feature_rows", "header", "separator", "decimal"),
    *("date_format", "encoding"),
)
"""The options that an update may give again, because its files differ from the first ones."""
FILES = ("nodes", "edges", "features")
MEANINGS = ("time", "domain", "split")
_FIXED = ("no_ids", "knn", "prepare", "columns", "ignore")


class Layout(BaseModel):
    """The options of an import, with the columns that it chose. Each has a name or a number."""

    options: dict[str, Any] = {}
    """Empty for a graph that 0.1.0 imported, or that did not come from tables."""
    feature_table: str | None = None
    """The table that gave the features: "nodes" or "features"."""
    numbers: list[str] = []
    lists: list[str] = []
    in_features: list[str] = []
    """Those of `MEANINGS` that the features file gave."""
    width: int | None = None
    """The number of columns of a node table that had no header."""
    labels_in_edges: bool = False
    detected: dict[str, str] = {}

    @classmethod
    def of(cls, request: Request) -> Self:
        """Return the layout of the files that have just been read with `request`."""
        uses, nodes = request.uses, request.uses.table("nodes")
        options = {key: getattr(request, key) for key in (*CHANGEABLE, *_FIXED)}
        if nodes is not None:
            options["id"] = next(iter(uses.columns("nodes", "id")), request.id)
            options["label"] = next(iter(uses.columns("nodes", "class")), None)
            options["no_ids"] = not (uses.columns("nodes", "id") or request.id)
        if uses.columns("features", LONG_FORM):
            options["feature_rows"] = "long"
        table = "features" if request.features else "nodes"
        return cls(
            options=options | {"no_labels": False},
            feature_table=table,
            numbers=uses.columns(table, FEATURE),
            lists=uses.columns(table, LISTS),
            in_features=[each for each in MEANINGS if uses.columns("features", each)],
            width=len(nodes.columns) if nodes is not None and nodes.names is None else None,
            labels_in_edges=nodes is None and request.label is not None,
            detected=request.detected,
        )

    def request(self, given: Mapping[str, Any]) -> Request:
        """Return the request of an update that was `given` some files and options."""
        for key in given.keys() - {*CHANGEABLE, *FILES}:
            allowed = [*FILES, "remove_nodes", "remove_edges", "remove_missing", *CHANGEABLE]
            raise UsageError(unknown("option of an update", key, allowed))
        dropped = ["no_ids"] * ("id" in given) + ["label"] * ("no_labels" in given)
        kept = {key: value for key, value in self.options.items() if key not in dropped}
        request = Request.of(kept | dict(given))
        request.detected.update(self.detected)
        return request
