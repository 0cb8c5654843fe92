"""Choose a run's device, and seed only the random generators that it uses."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from engine.errors import UsageError
from engine.nn.dense import CPU

GIB = 2**30
_EVER_FREE = 0.9
"""The share of a GPU's memory that a run can hope for. CUDA and a display hold the rest."""
_FULL = "out of memory"
"""What CUDA says of a GPU that works, but has no room even for this process's context."""
_worker: int | None = None


def become_worker(number: int) -> None:
    """Make this process one of several, numbered from 0, which take the GPUs in turn."""
    global _worker
    _worker = number


def choose_device(name: str, notify: Callable[[str], object]) -> torch.device:
    """Return a working device that `name` stands for. Unless it is `cpu`, this may start CUDA."""
    if name == "cpu" or (name == "auto" and not torch.cuda.device_count()):
        return CPU
    faults = []
    for gpu in _gpus(name):
        if not (fault := gpu_fault(gpu)) or _FULL in fault:
            return gpu
        faults.append(f"torch cannot use {gpu}: {fault}")
    if name != "auto":
        raise UsageError(f"{faults[0]} Use --device cpu or --device auto.")
    notify(f"The run trains on the CPU, as {faults[0]}")
    return CPU


def _gpus(name: str) -> list[torch.device]:
    """Return the GPUs that `name` allows, beginning with this process's own."""
    name, count = "cuda" if name == "auto" else name, torch.cuda.device_count()
    check_gpu(name, count)
    if name != "cuda":
        return [torch.device(name)]
    own = _worker or (torch.cuda.current_device() if torch.cuda.is_initialized() else 0)
    return [torch.device("cuda", (own + place) % count) for place in range(count)]


def gpu_fault(gpu: torch.device) -> str | None:
    """Return why torch cannot compute on `gpu`, or None if it can.

    `device_count` asks NVML, which also counts GPUs whose driver or chip is too old for this torch.
    """
    try:
        torch.cuda.init()
        torch.ones(1, device=gpu).item()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        return str(error).partition("\n")[0].rstrip(".") + "."
    return None


def with_free_memory(name: str, needed: int, wait: Callable[[str], None]) -> torch.device:
    """Return a GPU that `name` allows and that has `needed` bytes free.

    If there is none, a worker calls `wait` with the reason and looks again, since failing would
    fail every later run of its grid. Any other process raises a `UsageError`.
    """
    while True:
        release_gpu_memory()
        memory = []
        for gpu in _gpus(name):
            if not (fault := gpu_fault(gpu)):
                memory.append(torch.cuda.mem_get_info(gpu))
                if memory[-1][0] >= needed:
                    return gpu
            elif _FULL in fault:
                memory.append((0, torch.cuda.get_device_properties(gpu).total_memory))
        free, total = map(max, zip((0, 0), *memory, strict=True))
        reason = (
            f"This run needs about {needed / GIB:.1f} GiB on a GPU, and {free / GIB:.1f} are free."
        )
        if _worker is None or needed > _EVER_FREE * total:
            raise UsageError(f"{reason} Resume it once more is free, or with --device cpu.")
        wait(reason)


def release_gpu_memory() -> None:
    """Give back the GPU memory that torch keeps from this process's earlier runs."""
    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()


def check_gpu(name: str, gpus: int) -> None:
    """Raise a `UsageError` unless the CUDA device `name` is one of so many GPUs."""
    if (torch.device(name).index or 0) >= gpus:
        raise UsageError(
            f"There is no device {name}: torch {torch.__version__} finds {gpus} GPUs. Use "
            "--device cpu or --device auto."
        )


def seed_generators(seed: int, device: torch.device) -> None:
    """Seed the generators of the CPU and of `device`. `torch.manual_seed` seeds every GPU's."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


@contextmanager
def seeded(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Seed the generators of the CPU and of `device`, and restore the caller's afterwards.

    Meanwhile a GPU is torch's current one, so that a method's plain `.cuda()` goes there too.
    """
    gpus = [device] if device.type == "cuda" else []
    with torch.cuda.device(device if gpus else -1), torch.random.fork_rng(devices=gpus):
        seed_generators(seed, device)
        yield


@contextmanager
def repeatable(*, is_needed: bool) -> Iterator[None]:
    """Have torch take its deterministic kernels if `is_needed`, and warn where it has none.

    PyG's layers sum in no fixed order on a GPU. The built-in ones need no slower kernels.
    """
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode(before or int(is_needed))
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(before)
