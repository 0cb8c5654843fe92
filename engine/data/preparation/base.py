"""What every step of a preparation does with its column."""

from pydantic import BaseModel, ConfigDict

from engine.data.graph import Features
from engine.data.preparation.cells import Texts


class BaseStep(BaseModel):
    """Turns one column of cells into features."""

    model_config = ConfigDict(frozen=True)

    column: str
    weight: float = 1
    """What the step's features are multiplied by."""

    def names(self) -> list[str]:
        """Return the name of each feature that the step makes. A step defines this, or `count`."""
        return [f"{self.column} #{number}" for number in range(self.count())]

    def count(self) -> int:
        """Return how many features the step makes."""
        return len(self.names())

    def apply(self, cells: Texts) -> Features:
        """Return the features of `cells`, of shape [rows, names]."""
        raise NotImplementedError

    def summary(self) -> str:
        """Return what the column becomes, in a few words."""
        raise NotImplementedError

    def names_for(self, cell: str) -> dict[int, str]:
        """Return what the hashed features stand for in a row that holds `cell`."""
        return {}
