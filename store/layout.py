"""Where the files of a store are. This needs no database, so it works for a damaged store too."""

import math
import os
import re
import shutil
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_data_path

# SQLite's write-ahead log needs all processes to map one file, and so to be on its machine.
_SHARED = (
    *("nfs", "nfs4", "cifs", "smb3", "smbfs", "afs", "afpfs", "webdav"),
    *("lustre", "gpfs", "beegfs", "ceph", "panfs", "wekafs", "pvfs2", "ocfs2", "gfs2"),
    # A host's folder, as WSL, a virtual machine or Docker Desktop sees it.
    *("9p", "drvfs", "virtiofs", "vboxsf", "vmhgfs", "prl_fs", "fakeowner"),
    *("fuse", "macfuse", "osxfuse"),
)
_LOCAL_FUSE = ("fuse.fuse-overlayfs", "fuse.gocryptfs", "fuse.encfs")
_MANY_RUNS = 1000


class Layout:
    """The paths under `home`, which defaults to NGIL_HOME or else the user's data folder."""

    def __init__(self, home: Path | None = None) -> None:
        chosen = home or os.environ.get("NGIL_HOME") or user_data_path("ngil")
        self.home = Path(os.path.expanduser(chosen)).absolute()
        self.path = self.home / "ngil.db"
        self.locks, self.logs = self.home / "locks", self.home / "logs"
        self.checkpoints, self.backups = self.home / "checkpoints", self.home / "backups"
        self.tracking = self.home / "tracking"
        self.journals = [self.home / f"ngil.db-{ending}" for ending in ("wal", "journal")]
        self.database_files = [self.path, *self.journals, self.home / "ngil.db-shm"]

    def make_folders(self) -> None:
        """Create the folders for locks, logs and checkpoints."""
        for folder in (self.locks, self.logs, self.checkpoints):
            private_folder(folder)

    def lock_path(self, name: str) -> Path:
        """Return the path of the lock file called `name`."""
        return self.locks / f"{name}.lock"

    def log_path(self, run_id: int) -> Path:
        """Return the path of a run's log."""
        return self.logs / f"run{run_id}.log"

    def checkpoint_folder(self, run_id: int) -> Path:
        """Return the folder of a run's checkpoints."""
        return self.checkpoints / f"run{run_id}"

    def tracker_folder(self, tracker: str, run_id: int) -> Path:
        """Return the folder in which a tracker keeps its files of a run."""
        return self.tracking / tracker / f"run{run_id}"

    def erasing_marker(self, run_id: int) -> Path:
        """Return the path of the file that shows that a prune has begun to erase a run."""
        return self.log_path(run_id).with_suffix(".del")

    def being_erased(self) -> list[int]:
        """Return the ids of the runs that have an `erasing_marker`."""
        return _run_ids(self.logs.glob("run*.del"))

    def delete_files_of(self, run_ids: Collection[int]) -> None:
        """Delete the logs, the checkpoints and the trackers' files of runs."""
        # For a large grid, one look at the folders is quicker than a try for each run.
        highest = self.highest_id_on_disk() if len(run_ids) > _MANY_RUNS else math.inf
        for run_id in (run_id for run_id in run_ids if run_id <= highest):
            self.log_path(run_id).unlink(missing_ok=True)
            with suppress(FileNotFoundError):
                shutil.rmtree(self.checkpoint_folder(run_id))
        self.delete_tracked(run_ids)

    def delete_tracked(self, run_ids: Collection[int]) -> None:
        """Delete the trackers' files of runs."""
        for tracker in self.tracking.glob("*/"):
            for run_id in run_ids:
                with suppress(FileNotFoundError):
                    shutil.rmtree(self.tracker_folder(tracker.name, run_id))

    def highest_id_on_disk(self) -> int:
        """Return the highest id of a run that has a log or checkpoints, or 0 if none has."""
        return max(_run_ids([*self.logs.glob("run*"), *self.checkpoints.glob("run*")]), default=0)


def private_folder(folder: Path) -> Path:
    """Return `folder`. If it or any parent is missing, create that for its owner alone."""
    if not folder.parent.exists():
        private_folder(folder.parent)
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def private_file(path: Path) -> Path:
    """Return `path`. If there is no such file, create an empty one for its owner alone."""
    # A file that exists is not opened: closing it would drop this process's SQLite locks on it.
    with suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)
    return path


def _run_ids(paths: Iterable[Path]) -> list[int]:
    numbers = (re.fullmatch("run([0-9]{1,18})", path.stem) for path in paths)
    return sorted(int(number[1]) for number in numbers if number)


def network_type(folder: Path) -> str | None:
    """Return the type of the folder's file system if several machines can share it, or None."""
    import psutil

    folder = folder.resolve()
    mounts = {Path(each.mountpoint): each.fstype for each in psutil.disk_partitions(all=True)}
    kind = next((mounts[path] for path in (folder, *folder.parents) if path in mounts), "")
    return kind if kind.partition(".")[0] in _SHARED and kind not in _LOCAL_FUSE else None
