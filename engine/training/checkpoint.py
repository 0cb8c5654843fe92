"""A method's state: saved, restored and measured by the same code for every method."""

import io
from pickle import UnpicklingError
from typing import Any

import torch

from engine.errors import DataError, EngineError
from engine.methods.base import Method

FORMAT = 1
_PLAIN = (torch.Tensor, torch.nn.Parameter, bool, int, float, str, type(None))


def save(method: Method, card: dict[str, Any] | None = None) -> bytes:
    """`card` says what the model's inputs and outputs mean: see `engine.training.metadata`."""
    _check_loadable(method.memory, "self.memory")
    buffer = io.BytesIO()
    state = {"format": FORMAT, "model": method.model.state_dict(), "memory": method.memory}
    torch.save(state | {"card": card}, buffer)
    return buffer.getvalue()


def _check_loadable(state: Any, where: str) -> None:
    """Fail now, and not at a resume, on what could be read back only by unpickling."""
    if type(state) in (dict, list, tuple):
        for key, value in state.items() if isinstance(state, dict) else enumerate(state):
            _check_loadable(key, f"A key of {where}")
            _check_loadable(value, f"{where}[{key!r}]")
    elif type(state) not in _PLAIN:
        raise EngineError(
            f"{where} is of type {type(state).__name__}, which a checkpoint cannot hold. Store "
            "tensors, Python's numbers and text, in dicts and lists."
        )


def load(checkpoint: bytes) -> dict[str, Any]:
    try:
        state = torch.load(io.BytesIO(checkpoint), map_location="cpu", weights_only=True)
        written_in = state["format"]
    except (RuntimeError, UnpicklingError, EOFError, LookupError, TypeError):
        raise DataError(
            "The checkpoint was not written by ngil, and is not loaded. Put the run's own back, "
            "or train it again with `ngil rerun`."
        ) from None
    if written_in != FORMAT:
        raise DataError(
            f"The checkpoint has format {written_in}, and this version reads {FORMAT}. "
            "Upgrade ngil."
        )
    return state


def card_in(state: dict[str, Any]) -> dict[str, Any]:
    if not state.get("card"):
        raise DataError(
            "The checkpoint does not name its classes and features. Train the run again with "
            "`ngil rerun`."
        )
    return state["card"]


def restore(method: Method, checkpoint: bytes) -> None:
    """The model goes to the method's device, and the memory to the CPU."""
    state = load(checkpoint)
    method.model.load_state_dict(state["model"])
    method.memory = state["memory"]


def size_in_bytes(state: Any) -> int:
    if isinstance(state, torch.Tensor):
        return state.nbytes
    if isinstance(state, dict):
        return sum(map(size_in_bytes, state.values()))
    if isinstance(state, list | tuple):
        return sum(map(size_in_bytes, state))
    if isinstance(state, str):
        return len(state.encode())
    return 0 if state is None else 8
