"""The connection to a Dask scheduler. Every call through it has a timeout."""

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
CALL_SECONDS = 120
"""The timeout of one call, which may wait for a worker to import torch from a busy file server."""
_SCHEDULER_SECONDS = 20
# This is looked up with the standard library, so that any version of ngil can answer.
_VERSION = "ngil_tui:__version__"


class WorkerLost(Exception):
    """A worker has died or cannot be reached."""


class WorkerUnfit(Exception):
    """A worker cannot take runs, for the reason given."""


@dataclass(frozen=True)
class WorkerInfo:
    """A worker as the scheduler lists it."""

    address: str
    name: str
    threads: int


@dataclass(frozen=True)
class Survey:
    """The names of the workers that can take runs, and a message for each that cannot."""

    fit: list[str]
    refusals: list[str]


class Link:
    """A Dask client that is connected to the scheduler at `address`."""

    def __init__(self, client: Any, address: str) -> None:
        self.client, self.address = client, address

    @property
    def is_up(self) -> bool:
        """Return whether the client is still connected."""
        return self.client.status == "running"

    def lost_error(self) -> ClusterError:
        """Return the error to report when the scheduler no longer answers."""
        return ClusterError(f"The scheduler at {self.address} has stopped answering.")

    async def workers(self) -> list[WorkerInfo]:
        """Return the scheduler's workers. Raise `ClusterError` if it does not answer."""
        with suppress(OSError):
            if self.is_up:
                async with asyncio.timeout(_SCHEDULER_SECONDS):
                    listed = (await self.client.scheduler.identity(n_workers=-1))["workers"]
                return [
                    WorkerInfo(address, str(about["name"]).rpartition("://")[2], about["nthreads"])
                    for address, about in listed.items()
                ]
        raise self.lost_error()

    async def call(
        self, worker: WorkerInfo, function: Callable[..., Any], *arguments: Any, seconds: float = 0
    ) -> Any:
        """Call `function` on a worker and return its result, waiting at most `seconds`.

        Raise `WorkerLost` if no answer comes, and `WorkerUnfit` if the function raises.
        """
        if not self.is_up:
            raise WorkerLost
        try:
            async with asyncio.timeout(seconds or CALL_SECONDS):
                replies = await self.client.run(
                    function, *arguments, workers=[worker.address], on_error="return"
                )
        except Exception as error:
            raise WorkerLost from error
        reply = replies[worker.address]
        # Dask reports a broken connection as an OSError without an errno.
        if isinstance(reply, OSError) and (not reply.errno or isinstance(reply, ConnectionError)):
            raise WorkerLost from reply
        if isinstance(reply, Exception):
            raise WorkerUnfit(getattr(reply, "strerror", None) or str(reply))
        return reply

    async def check_version(self, worker: WorkerInfo, seconds: float = 0) -> None:
        """Raise `WorkerUnfit` unless the worker has this version of ngil."""
        try:
            version = await self.call(worker, resolve_name, _VERSION, seconds=seconds)
        except WorkerUnfit as error:
            raise WorkerUnfit(f"it has no ngil ({error})") from None
        if version != __version__:
            raise WorkerUnfit(f"it has ngil {version}, and this is {__version__}")


def refusal(worker: WorkerInfo, reason: Exception) -> str:
    """Return the message that tells the user why a worker gets no runs."""
    return f"The worker {worker.name} is refused: {reason}."


@asynccontextmanager
async def connect(address: str) -> AsyncIterator[Link]:
    """Yield a link to the scheduler at `address`, or raise `ClusterError`."""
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
    """Check that the scheduler can import ngil, as it imports the function of each task."""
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
    """Check each worker's version. One that is slow to answer is in neither list."""
    found = Survey([], [])

    async def ask(worker: WorkerInfo) -> None:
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
