"""Encode the messages that a run on a worker sends to the supervisor.

A message is a JSON string, preceded by the raw chunks of its checkpoint if it has one. These
parts are framed by multiprocessing and Dask. No object of a user's method is pickled.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, get_args

from engine.events import Event
from ngil_tui.jobs.cluster.file_transfer import CHUNK_BYTES


@dataclass(frozen=True)
class Ended:
    """The run has ended with this status."""

    status: str
    error: str | None


@dataclass(frozen=True)
class Exited:
    """The run's process has exited. Unless `Ended` came first, it crashed or was killed."""

    cause: str


Message = Event | Ended | Exited
Part = str | bytes
_KINDS: dict[str, Any] = {kind.__name__: kind for kind in get_args(Message)}


def encode(message: Message) -> Iterator[Part]:
    """Yield the parts of a message, in the order in which they must be sent."""
    fields = dict(vars(message))
    checkpoint = fields.pop("checkpoint", b"")
    yield from (checkpoint[i : i + CHUNK_BYTES] for i in range(0, len(checkpoint), CHUNK_BYTES))
    # A method may record NumPy's or torch's scalars as its losses.
    yield json.dumps([type(message).__name__, fields], default=float)


class Decoder:
    """Turn the parts back into messages, however they are grouped into batches."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def feed(self, parts: Iterable[Part]) -> Iterator[Message]:
        """Yield each message that these parts complete."""
        for part in parts:
            if isinstance(part, bytes):
                self._chunks.append(part)
                continue
            name, fields = json.loads(part)
            if "checkpoint" in _KINDS[name].__dataclass_fields__:
                fields["checkpoint"], self._chunks = b"".join(self._chunks), []
            yield _KINDS[name](**fields)
