"""Start the supervisor as a daemon: `python -m ngil_tui.jobs.launcher HOME`.

The command returns as soon as the supervisor holds its lock. The caller therefore starts no second
supervisor while this one is importing, and has no child process to wait for.
"""

import os
import sys
from pathlib import Path

from store import locks
from store.layout import Layout


def main(home: Path) -> None:
    """Fork and supervise the store in `home`, unless it already has a supervisor."""
    with locks.exclusive_if_free(Layout(home).lock_path("supervisor")) as held:
        if not held:
            return
        if os.fork():
            os._exit(0)

        from ngil_tui.jobs.control import ensure_supervisor
        from ngil_tui.jobs.supervisor import Supervisor

        supervisor = Supervisor(home)
        supervisor.serve()
    # Check again: a command that added a run while the lock was held started no supervisor.
    ensure_supervisor(supervisor.store)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
