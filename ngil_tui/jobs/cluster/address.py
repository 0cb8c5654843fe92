"""Check and normalise the scheduler address that a user typed."""

import re

from ngil_tui.jobs.cluster import ClusterError

_DEFAULT_PORT = 8786
_ADDRESS = re.compile(
    r"((?P<scheme>tcp|tls)://)?(?P<host>[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*|\[[0-9a-f:.]+\])"
    r"(:(?P<port>[0-9]{1,5}))?/?"
)


def clean_address(text: str) -> str:
    """Return the address with a port. No scheme is added, as Dask's settings may choose TLS."""
    found = _ADDRESS.fullmatch(text.strip().lower())
    if not found or not 0 < (port := int(found["port"] or _DEFAULT_PORT)) < 2**16:
        raise ClusterError(
            f"{text!r} is not a scheduler's address. Give the one that `dask scheduler` prints "
            "after 'Scheduler at', as in tcp://node7:8786 or tls://node7:8786."
        )
    return f"{found[1] or ''}{found['host']}:{port}"
