"""Send the queue's runs to a Dask cluster. Dask is an extra, and is imported only when used.

In the supervisor, `dispatcher` gives waiting runs to workers and `remote_run` follows each.
On a worker, `worker_agent` answers their calls, and `fork_server` starts a process for each run.
"""

import asyncio
import traceback
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ngil_tui.jobs.cluster.slurm_options import SlurmOptions
    from store.database import Store


class ClusterError(Exception):
    """The cluster cannot be used. The message is written for the user."""


def survey(address: str) -> tuple[int, list[str]]:
    """Return how many of the scheduler's workers can take runs, and why the others cannot."""
    _require_dask()
    from ngil_tui.jobs.cluster import link

    return asyncio.run(link.survey(address))


def check_slurm(store: "Store", options: "SlurmOptions") -> None:
    """Raise `ClusterError` unless SLURM would accept a job with these options."""
    _require_dask("dask_jobqueue", "cryptography")
    from ngil_tui.jobs.cluster import slurm

    slurm.check(store, options)


def dispatch(store: "Store", address: str) -> None:
    """Send runs to the scheduler until none is left. If that fails, pause the queue."""
    from store import queue

    failure = None
    try:
        _require_dask()
        from ngil_tui.jobs.cluster.dispatcher import serve

        asyncio.run(serve(store, address))
    except ClusterError as error:
        failure = str(error)
    except Exception as error:
        traceback.print_exc()
        failure = f"Sending runs to {address} failed: {error!r}. See logs/supervisor.log."
    with store.writing() as session:
        settings = queue.settings(session)
        if settings.scheduler == address:
            settings.cluster_workers = None
            if failure:
                settings.paused, settings.notices = True, [f"{failure} The runs stay queued."]


def _require_dask(*others: str) -> None:
    if missing := next((name for name in ("distributed", *others) if not find_spec(name)), None):
        raise ClusterError(
            f"A cluster needs {missing if missing in others else 'Dask'}, which is not installed. "
            "Install ngil with its cluster extra, as in `pip install '.[cluster]'`."
        )
