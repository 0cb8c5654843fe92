"""What each column of the imported tables becomes, for the preview of an import."""

from collections.abc import Mapping
from typing import Any

from engine.data.importing.table import Table

FEATURE, LISTS, UNUSED = "feature", "features", "not used"
_EXAMPLES = 3


class ColumnUses:
    """Collects the uses while the files are read, so that those before an error are known too."""

    def __init__(self) -> None:
        self._tables: dict[str, tuple[Table, dict[int, str]]] = {}

    def note(self, role: str, table: Table, uses: Mapping[int, str]) -> None:
        """Record the `uses` of some columns of the table of "nodes", "edges" or "features"."""
        earlier = self._tables[role][1] if role in self._tables else {}
        self._tables[role] = table.head(_EXAMPLES), earlier | dict(uses)

    def change(self, role: str, uses: Mapping[int, str]) -> None:
        """Change the `uses` of some columns, if there is a table for `role`."""
        if role in self._tables:
            # They move to the end, so that `columns` gives features in the order of their use.
            table, earlier = self._tables[role]
            others = {column: use for column, use in earlier.items() if column not in uses}
            self._tables[role] = table, others | dict(uses)

    def table(self, role: str) -> Table | None:
        """Return the first rows of the table of `role`, if there is one."""
        return self._tables[role][0] if role in self._tables else None

    def columns(self, role: str, use: str) -> list[str]:
        """Return the columns that have `use`, each as an option would name it."""
        table, uses = self._tables.get(role, (None, {}))
        return [table.reference(c) for c, own in uses.items() if table and own == use]

    def described(self, otherwise: str | None) -> list[dict[str, Any]]:
        """Return each column's table, file, name, first values, and use or else `otherwise`."""
        return [
            {
                "table": role,
                "file": table.path.name,
                "column": (table.names and table.names[place]) or str(place + 1),
                "values": column.to_pylist(),
                "use": uses.get(place, otherwise),
            }
            for role, (table, uses) in self._tables.items()
            for place, column in enumerate(table.columns)
        ]
