"""Remember what a model guessed in a sheet for review, which has no column for that.

When the sheet comes back, a label that differs is a person's correction. A sheet is known by its
rows' ids and confidences, so it may be sorted, cut, renamed or saved in another format. Only hashes
are kept.
"""

import hashlib
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from engine.data.folders import data_dir, private_folder
from engine.data.graph import Ids
from engine.data.history import places
from engine.data.prepared import UNREADABLE

DECIMALS, _MOST_SHEETS = 3, 200


def _hashes(ids: Sequence[str], confidences: Sequence[float], labels: Sequence[str]) -> Ids:
    """Return a hash of each row without its label, and one with it, of shape [2, rows]."""
    rows = [f"{id_}\0{share:.{DECIMALS}f}" for id_, share in zip(ids, confidences, strict=True)]
    # A spreadsheet may take a leading quote for an escape, and that is no correction.
    texts = [
        *rows,
        *(f"{row}\0" + each.lstrip("'") for row, each in zip(rows, labels, strict=True)),
    ]
    digests = (hashlib.blake2b(t.encode(errors="replace"), digest_size=8).digest() for t in texts)
    return np.frombuffer(b"".join(digests), "<i8").reshape(2, -1)


def remember(ids: Sequence[str], confidences: Sequence[float], labels: Sequence[str]) -> None:
    """Keep the guesses of a sheet, or raise `OSError`. The oldest of many sheets is forgotten."""
    hashes, folder = np.sort(_hashes(ids, confidences, labels), None), data_dir() / "guesses"
    np.save(private_folder(folder) / f"{hashlib.sha256(hashes.data).hexdigest()[:16]}.npy", hashes)
    for path in sorted(folder.iterdir(), key=lambda each: each.stat().st_mtime)[:-_MOST_SHEETS]:
        path.unlink(missing_ok=True)


def recall(
    ids: Sequence[str], confidences: Sequence[str], labels: Sequence[str]
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return which rows are those of a remembered sheet, and which of them have another label."""
    shares = pd.to_numeric([text.replace(",", ".") for text in confidences], errors="coerce")
    sought, best = _hashes(ids, shares, labels), np.zeros((2, len(ids)), bool)
    for path in (data_dir() / "guesses").glob("*.npy"):
        with suppress(*UNREADABLE):
            found = places(np.load(path), sought) >= 0
            # A few rows of any sheet agree with another's by chance.
            if found[0].mean() > 0.5 and (*found.sum(axis=1),) > (*best.sum(axis=1),):
                best = found
    return best[0], best[0] & ~best[1]
