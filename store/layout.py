"""The paths of a store's files. They need no database, so they work for a damaged store too."""

import os
import re
from pathlib import Path

from platformdirs import user_data_path


class Layout:
    """The paths under `home`, which defaults to NGIL_HOME or else the user's data folder."""

    def __init__(self, home: Path | None = None) -> None:
        chosen = home or os.environ.get("NGIL_HOME") or user_data_path("ngil")
        self.home = Path(os.path.expanduser(chosen)).absolute()
        self.path = self.home / "ngil.db"
        self.locks, self.logs = self.home / "locks", self.home / "logs"
        self.checkpoints, self.backups = self.home / "checkpoints", self.home / "backups"
        self.journals = [self.home / f"ngil.db-{ending}" for ending in ("wal", "journal")]
        self.database_files = [self.path, *self.journals, self.home / "ngil.db-shm"]

    def make_folders(self) -> None:
        """Create the folders for locks, logs and checkpoints."""
        for folder in (self.locks, self.logs, self.checkpoints):
            folder.mkdir(parents=True, exist_ok=True)

    def lock_path(self, name: str) -> Path:
        """Return the path of the lock file called `name`."""
        return self.locks / f"{name}.lock"

    def log_path(self, run_id: int) -> Path:
        """Return the path of a run's log."""
        return self.logs / f"run{run_id}.log"

    def highest_id_on_disk(self) -> int:
        """Return the highest id of a run that has a log or checkpoints, or 0 if none has."""
        paths = [*self.logs.glob("run*.log"), *self.checkpoints.glob("run*")]
        numbers = (re.fullmatch("run([0-9]{1,18})", path.stem) for path in paths)
        return max((int(number[1]) for number in numbers if number), default=0)
