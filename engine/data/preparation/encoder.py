"""Embed texts with a sentence-transformers model, and keep the vectors in the data folder."""

import hashlib
import json
import os
from contextlib import suppress
from fnmatch import fnmatch
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from engine.data.folders import data_dir, private_folder
from engine.data.graph import Floats
from engine.data.paths import typed_path
from engine.errors import DataError, UsageError

_FILES = ["*.json", "*.txt", "*.model", "*.safetensors"]
_SKIPPED = ["onnx/*", "openvino/*", ".*"]
_TEXTS_AT_ONCE = 512


def identify(encoder: str) -> dict[str, Any]:
    """Return the `encoder`'s name or absolute folder, its hub `revision`, `digest` and `width`."""
    if is_local := (folder := typed_path(encoder)).is_dir():
        encoder = str(folder.resolve())
    digest = _digest(folder := _folder(encoder))
    width = _load(folder, digest).encode(["a"]).shape[1]
    # The hub's cache names a snapshot's folder by its commit.
    revision = None if is_local else folder.name
    return {"encoder": encoder, "revision": revision, "digest": digest, "width": width}


def embed(
    texts: list[str], encoder: str, digest: str, width: int, revision: str | None = None
) -> Floats:
    """Return a vector for each of the distinct `texts`, of shape [texts, width]. "" gets zeros.

    The encoder is loaded only for texts that it has not embedded before.
    """
    kept, vectors = data_dir() / "encoded" / digest, np.zeros((len(texts), width), np.float32)
    keys = np.frombuffer(b"".join(map(_key, texts)), "S16")
    waiting = np.array([bool(text) for text in texts])
    for path in kept.glob("*.safetensors"):
        # A damaged file only costs the time to embed its texts again.
        with suppress(OSError, SafetensorError):
            stored = load_file(path)
            _, ours, theirs = np.intersect1d(keys, stored["keys"].view("S16"), return_indices=True)
            vectors[ours], waiting[ours] = stored["vectors"][theirs], False
    if not len(rows := np.flatnonzero(waiting)):
        return vectors

    if _digest(folder := _folder(encoder, revision)) != digest:
        raise DataError(
            f"The encoder {encoder} has changed since the graph was imported, so its vectors would "
            "not match. Put the earlier files back, or import and train again."
        )
    from tqdm.auto import tqdm

    model = _load(folder, digest)
    parts = np.split(rows, range(_TEXTS_AT_ONCE, len(rows), _TEXTS_AT_ONCE))
    for part in tqdm(parts, "Encoding", unit=" batches", disable=None):
        batch = [texts[row] for row in part]
        vectors[part] = model.encode(batch, normalize_embeddings=True, show_progress_bar=False)
        with suppress(OSError, SafetensorError):
            arrays: dict[str, Any] = {"keys": keys[part].view(np.uint8), "vectors": vectors[part]}
            save_file(arrays, private_folder(kept) / f"{_key(repr(batch)).hex()}.safetensors")
    return vectors


def _key(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=16).digest()


def _folder(encoder: str, revision: str | None = None) -> Path:
    """Return the encoder's folder. From the hub, no pickle and no code is downloaded."""
    if not find_spec("sentence_transformers"):
        raise UsageError('An encoder needs the extra ngil[text]: pip install ".[text]" in a clone.')
    if Path(encoder).is_absolute() and Path(encoder).is_dir():
        return Path(encoder)
    from huggingface_hub import snapshot_download

    try:
        wanted: dict[str, Any] = {"allow_patterns": _FILES, "ignore_patterns": _SKIPPED}
        return Path(snapshot_download(encoder, revision=revision, **wanted))
    except Exception as error:  # The hub's errors have no common base.
        raise DataError(
            f"{encoder} is no folder, and cannot be fetched from the model hub: "
            f"{_first_line(error)} Give a name such as sentence-transformers/all-MiniLM-L6-v2."
        ) from None


def _digest(folder: Path) -> str:
    whole = hashlib.sha256()
    for path in sorted(path for pattern in _FILES for path in folder.rglob(pattern)):
        if not any(fnmatch(path.relative_to(folder).as_posix(), each) for each in _SKIPPED):
            with path.open("rb") as file:
                whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()[:16]


@cache
def _load(folder: Path, digest: str) -> Any:
    """Load the model. `digest` keeps a changed folder from being served from the cache."""
    from sentence_transformers import SentenceTransformer
    from transformers.utils import logging

    logging.disable_progress_bar()
    device = os.environ.get("NGIL_ENCODER_DEVICE") or "cpu"
    try:
        _refuse_pickles_and_code(folder)
        safely: Any = {"trust_remote_code": False, "model_kwargs": {"use_safetensors": True}}
        return SentenceTransformer(str(folder), device=device, **safely)
    except Exception as error:  # Those of transformers and torch have no common base.
        problem = _first_line(error)
        raise DataError(f"Cannot load the encoder in {folder} on {device}: {problem}") from None


def _refuse_pickles_and_code(folder: Path) -> None:
    # The library imports each module's type, and reads a module's .bin file if it has no other.
    listing = folder / "modules.json"
    for module in json.loads(listing.read_text()) if listing.exists() else ():
        if not module["type"].startswith("sentence_transformers."):
            raise ValueError(f"it needs the code of {module['type']}, which ngil does not run.")
    for pickled in folder.rglob("pytorch_model*.bin"):
        if not any(pickled.parent.glob("*.safetensors")):
            raise ValueError(f"{pickled.name} is a pickle. Save the model as safetensors.")


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") + "."
