"""Choose a run's device, and seed only the random generators that it uses."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from engine.errors import UsageError

CPU = torch.device("cpu")


def choose_device(name: str) -> torch.device:
    """Return the device that `name` stands for. This may initialise CUDA, unless it is `cpu`."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name != "cpu":
        check_gpu(name, torch.cuda.device_count())
    return torch.device(name)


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
    """Seed the generators of the CPU and of `device`, and restore the caller's afterwards."""
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        seed_generators(seed, device)
        yield
