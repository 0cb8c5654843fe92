"""Save, restore and measure a method's state, with the same code for every method."""

import io
from itertools import chain
from pickle import UnpicklingError
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from engine.errors import DataError, EngineError, abbreviated
from engine.methods.base import Method
from engine.nn import growth

FORMAT = 1
_PLAIN = (torch.Tensor, torch.nn.Parameter, bool, int, float, str, type(None))


def save(method: Method, metadata: dict[str, Any] | None = None) -> bytes:
    """Return a checkpoint of `method`. `metadata` is the state of a `ModelMetadata`."""
    _check_loadable(method.memory, "self.memory")
    buffer = io.BytesIO()
    state = {"format": FORMAT, "model": method.model.state_dict(), "memory": method.memory}
    torch.save(state | _structure(method) | {"card": metadata}, buffer)
    return buffer.getvalue()


def _structure(method: Method) -> dict[str, Any]:
    """Return the calls that grew the model, by owner, and the names of its frozen parameters."""
    owners = {"method": method} | dict(method.model.named_modules(prefix="model"))
    calls = {path: found for path, owner in owners.items() if (found := growth.calls_of(owner))}
    for name, arguments, keywords in chain(*calls.values()):
        for argument in (*arguments, *keywords.values()):
            _check_loadable(argument, f"An argument of {name}")
    frozen = [name for name, p in method.model.named_parameters() if not p.requires_grad]
    return {key: part for key, part in {"growth": calls, "frozen": frozen}.items() if part}


def _check_loadable(state: Any, where: str) -> None:
    """Refuse values that need unpickling, so that the run fails now and not when it resumes."""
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
    """Return the state in a checkpoint. Only tensors and plain values are read."""
    try:
        state = torch.load(io.BytesIO(checkpoint), map_location="cpu", weights_only=True)
        written_in = state["format"]
    except (RuntimeError, UnpicklingError, EOFError, LookupError, TypeError):
        raise DataError(
            "The checkpoint was not written by ngil, and is not loaded. Restore the run's file, "
            "or train it again with `ngil rerun`."
        ) from None
    if written_in > FORMAT:
        raise DataError(
            f"The checkpoint has format {written_in}, and this version reads {FORMAT}. "
            "Upgrade ngil."
        )
    return state


def metadata_in(state: dict[str, Any]) -> dict[str, Any]:
    """Return the model's metadata from the result of `load`."""
    if not state.get("card"):
        raise DataError(
            "The checkpoint does not name its classes and features. Train the run again with "
            "`ngil rerun`."
        )
    return state["card"]


def restore(method: Method, checkpoint: bytes) -> None:
    """Load a checkpoint into `method`: the model onto its device, and the memory onto the CPU."""
    state = load(checkpoint)
    calls = state.get("growth", {})
    growth.repeat(method, calls.get("method", []))
    growth.repeat_in_modules(method.model, calls, "model")
    model, stored = method.model.to(method.device), state["model"]
    for name, tensor in model.state_dict(keep_vars=True).items():
        is_sized = torch.is_tensor(tensor) and not is_lazy(tensor)
        if is_sized and tensor.shape != stored.get(name, tensor).shape:
            tensor.data = tensor.new_empty(stored[name].shape)
    if differing := [*chain(*model.load_state_dict(stored, strict=False))]:
        raise EngineError(
            f"The model of {type(method).__name__} cannot be loaded from its checkpoint, as it "
            f"gained or lost {abbreviated(differing, 2)} while it learnt. Change the model in a "
            "function that is marked with @grows, from engine.nn.growth."
        )
    if "frozen" in state or calls:
        for name, parameter in model.named_parameters():
            parameter.requires_grad_(name not in state.get("frozen", ()))
    method.memory = state["memory"]
