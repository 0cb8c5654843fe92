"""The connection to a scheduler. No call through it waits for ever."""

import asyncio
import logging
import warnings
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from distributed import Client
from distributed.versions import VersionMismatchWarning

from ngil_tui import __version__
from ngil_tui.jobs.cluster import ClusterError

CONNECT_SECONDS = 5
PATIENCE_SECONDS = 120
"""For one call, which may wait for a worker to import torch from a busy file server."""
_SCHEDULER_SECONDS = 20
# Asked for through the standard library, so that any version can answer.
_VERSION = "ngil_tui:__version__"


class WorkerLost(Exception):
    """A worker, or the way to it, is gone."""


class WorkerUnfit(Exception):
    """A worker cannot take runs, for the reason given."""


@dataclass(frozen=True)
class Listed:
    address: str
    name: str
    threads: int


@dataclass(frozen=True)
class Survey:
    fit: list[str]
    refusals: list[str]


class Link:
    def __init__(self, client: Any, address: str) -> None:
        self.client, self.address = client, address

    @property
    def is_up(self) -> bool:
        return self.client.status == "running"

    def gone(self) -> ClusterError:
        return ClusterError(f"The scheduler at {self.address} has stopped answering.")

    async def workers(self) -> list[Listed]:
        """Raises `ClusterError` if the scheduler has gone."""
        with suppress(OSError):
            if self.is_up:
                async with asyncio.timeout(_SCHEDULER_SECONDS):
                    listed = (await self.client.scheduler.identity(n_workers=-1))["workers"]
                return [
                    Listed(address, str(about["name"]).rpartition("://")[2], about["nthreads"])
                    for address, about in listed.items()
                ]
        raise self.gone()

    async def call(
        self, worker: Listed, function: Callable[..., Any], *arguments: Any, seconds: float = 0
    ) -> Any:
        if not self.is_up:
            raise WorkerLost
        try:
            async with asyncio.timeout(seconds or PATIENCE_SECONDS):
                replies = await self.client.run(
                    function, *arguments, workers=[worker.address], on_error="return"
                )
        except Exception as error:
            raise WorkerLost from error
        reply = replies[worker.address]
        # Dask words a broken connection as an OSError, and only a real one has a number.
        if isinstance(reply, OSError) and (not reply.errno or isinstance(reply, ConnectionError)):
            raise WorkerLost from reply
        if isinstance(reply, Exception):
            raise WorkerUnfit(getattr(reply, "strerror", None) or str(reply))
        return reply

    async def check_version(self, worker: Listed, seconds: float = 0) -> None:
        try:
            version = await self.call(worker, resolve_name, _VERSION, seconds=seconds)
        except WorkerUnfit as error:
            raise WorkerUnfit(f"it has no ngil ({error})") from None
        if version != __version__:
            raise WorkerUnfit(f"it has ngil {version}, and this is {__version__}")


def refusal(worker: Listed, reason: Exception) -> str:
    return f"The worker {worker.name} is refused: {reason}."


@asynccontextmanager
async def connect(address: str) -> AsyncIterator[Link]:
    # Dask compares the versions of its own libraries, and logs the failures that we report.
    warnings.simplefilter("ignore", VersionMismatchWarning)
    for name in ("distributed", "distributed.client"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    client = None
    try:
        try:
            async with asyncio.timeout(CONNECT_SECONDS + 1):
                client = Client(
                    address,
                    name="ngil",
                    asynchronous=True,
                    set_as_default=False,
                    timeout=CONNECT_SECONDS,
                )
                await client
        except Exception as error:
            raise _unreachable(address, error) from None
        await _check_scheduler(client, address)
        yield Link(client, address)
    finally:
        if client:
            with suppress(Exception):
                await asyncio.wait_for(client.close(), 1)


def _unreachable(address: str, error: Exception) -> ClusterError:
    if isinstance(error, TimeoutError) or str(error).startswith("Timed out"):
        return ClusterError(
            f"No scheduler answers at {address}. Check that `dask scheduler` runs there, that "
            "this is its port and not its dashboard's, and whether it needs tls://."
        )
    return ClusterError(
        f"Cannot connect to the scheduler at {address}: {error}. Check the address and Dask's "
        "TLS settings."
    )


async def _check_scheduler(client: Any, address: str) -> None:
    """Dask's scheduler imports the function of each task that it is given."""
    try:
        async with asyncio.timeout(_SCHEDULER_SECONDS):
            await client.run_on_scheduler(resolve_name, f"{__package__}.worker_agent:GPU")
    except (ImportError, AttributeError) as error:
        raise ClusterError(
            f"The scheduler at {address} cannot import ngil ({error}). Start it in an "
            f"environment with ngil {__version__}."
        ) from None
    except OSError as error:
        raise _unreachable(address, error) from None


async def survey(address: str) -> Survey:
    """A worker that is slow to answer is in neither list. The supervisor asks it again."""
    found = Survey([], [])

    async def ask(worker: Listed) -> None:
        try:
            await link.check_version(worker, CONNECT_SECONDS)
            found.fit.append(worker.name)
        except WorkerUnfit as reason:
            found.refusals.append(refusal(worker, reason))
        except WorkerLost:
            pass

    async with connect(address) as link:
        await asyncio.gather(*map(ask, await link.workers()))
    return found
