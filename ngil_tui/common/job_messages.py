"""What a command tells the dashboard that started it, besides its usual output.

The dashboard sets `WIDTH` in the command's environment. The command then prints in colour, and adds
lines that start with `MARK` and hold JSON: `live`, a text that replaces the last such text, or
`runs` and `new`, the ids of the runs that it uses and of those that it queued.
"""

import json
import os
import sys
from functools import cache
from typing import Any

WIDTH = "NGIL_JOB_WIDTH"
MARK = "\x1e"


@cache
def width() -> int | None:
    """Return the columns that the dashboard has for this command, or None if it is not a job."""
    # It is removed, because the processes that the command starts are not jobs.
    return int(os.environ.pop(WIDTH, 0)) or None


def send(**message: Any) -> None:
    """Send `message` to the dashboard, if this command is a job."""
    if width():
        print(MARK + json.dumps(message), file=sys.stderr, flush=True)
