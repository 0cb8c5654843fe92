"""Tell whether a folder is on a network file system, where SQLite's write-ahead log is unsafe."""

from pathlib import Path

_SHARED = ("nfs", "nfs4", "cifs", "smb3", "afs", "lustre", "gpfs", "beegfs", "ceph", "panfs")
_SHARED_THROUGH_FUSE = ("fuse.sshfs", "fuse.glusterfs", "fuse.ceph-fuse")


def network_type(folder: Path) -> str | None:
    """Return the type of the folder's file system if several machines can share it, or None."""
    import psutil

    folder = folder.resolve()
    mounts = {Path(each.mountpoint): each.fstype for each in psutil.disk_partitions(all=True)}
    kind = next((mounts[path] for path in (folder, *folder.parents) if path in mounts), None)
    return kind if kind in (*_SHARED, *_SHARED_THROUGH_FUSE) else None
