"""What a group can be measured by, and how each measure is written."""

from dataclasses import dataclass

from engine.errors import UsageError, unknown
from ngil_tui.common import text


@dataclass(frozen=True)
class Measure:
    key: str
    heading: str
    signed: bool = False
    is_cost: bool = False

    def text(self, value: float | None) -> str:
        if value is None or not self.is_cost:
            return text.score(value, signed=self.signed)
        return text.duration(value) if self.key == "seconds" else text.size(value)


FAP, FAF = Measure("fap", "FAP"), Measure("faf", "FAF", signed=True)
ACCURACY = Measure("accuracy", "Accuracy")
HEADLINES = (FAP, FAF, ACCURACY)
SCORES = (
    *HEADLINES,
    Measure("af", "AF", signed=True),
    Measure("structure", "Structure", signed=True),
    Measure("parameters", "Parameters", signed=True),
)
COSTS = (Measure("state_bytes", "State", is_cost=True), Measure("seconds", "Time", is_cost=True))


def parse(names: str | None, *, costs: bool = False) -> list[Measure]:
    """From `--metric fap,faf`."""
    known = {measure.key: measure for measure in (*SCORES, *(COSTS if costs else ()))}
    keys = dict.fromkeys(filter(None, (name.strip().lower() for name in (names or "").split(","))))
    if wrong := keys.keys() - known.keys():
        raise UsageError(unknown("metric", min(wrong), known))
    return [known[key] for key in keys]
