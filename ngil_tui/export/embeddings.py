"""Write nodes' embeddings as a NumPy or CSV file."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from engine.errors import UsageError
from ngil_tui.export import csv_text, destination

if TYPE_CHECKING:
    from engine.data.graph import Floats

SUFFIXES = (".npz", ".npy", ".csv")


def check_name(path: Path) -> None:
    """Raise a `UsageError` unless `path` ends in one of `SUFFIXES`."""
    if path.suffix.lower() not in SUFFIXES:
        raise UsageError(f"Embeddings go into a file ending in {', '.join(SUFFIXES)}, not {path}.")


def write(path: Path, ids: Sequence[str], embeddings: "Floats") -> None:
    """Write `embeddings` [nodes, width] in the format of the file's suffix. An npy has no ids."""
    import numpy as np

    with destination.writing(path, "--embeddings") as file:
        if path.suffix.lower() == ".npz":
            np.savez(file, ids=np.array(ids, str), embeddings=embeddings)
        elif path.suffix.lower() == ".npy":
            np.save(file, embeddings)
        else:
            columns = ["id", *map(str, range(embeddings.shape[1]))]
            rows = ([id_, *row.tolist()] for id_, row in zip(ids, embeddings, strict=True))
            file.write(csv_text.as_csv(columns, rows).encode(errors="replace"))
