import gc
from types import SimpleNamespace

import psutil
import pytest

from store.layout import network_type


@pytest.fixture
def mount(monkeypatch):
    """Simulate the mount table, with a local root."""

    def simulate(*mounts):
        table = [SimpleNamespace(mountpoint=str(at), fstype=kind) for at, kind in mounts]
        root = SimpleNamespace(mountpoint="/", fstype="ext4")
        monkeypatch.setattr(psutil, "disk_partitions", lambda all: [root, *table])

    return simulate


def journal(ngil):
    findings = ngil("doctor", "--json", code=None).json
    return next(finding for finding in findings if finding["check"] == "journal")


def test_the_innermost_and_latest_mount_counts(tmp_path, mount):
    mount((tmp_path, "autofs"), (tmp_path, "nfs4"), (tmp_path / "scratch", "xfs"))
    (tmp_path / "scratch").mkdir()
    (tmp_path / "scratch" / "link").symlink_to(tmp_path)
    assert network_type(tmp_path / "home") == "nfs4"
    assert network_type(tmp_path / "scratch" / "home") is None
    assert network_type(tmp_path / "scratch" / "link") == "nfs4"


@pytest.mark.parametrize("kind", ["smbfs", "9p", "virtiofs", "fuse.sshfs", "fuse.drive", "fuse"])
def test_a_folder_of_another_machine_counts_as_shared(tmp_path, mount, kind):
    mount((tmp_path, kind), (tmp_path / "a", "fuseblk"), (tmp_path / "b", "fuse.fuse-overlayfs"))
    assert [network_type(tmp_path / name) for name in "abc"] == [None, None, kind]


def test_a_new_store_on_nfs_has_no_write_ahead_log(ngil, tmp_path, mount):
    mount((tmp_path, "nfs"))
    assert journal(ngil)["text"] == "delete, on nfs"


def test_doctor_reports_a_write_ahead_log_on_nfs(ngil, tmp_path, mount, monkeypatch):
    mount()
    assert journal(ngil)["text"] == "wal, on a local disk"
    mount((tmp_path, "nfs"))
    assert not journal(ngil)["ok"] and "NGIL_JOURNAL=delete" in journal(ngil)["text"]


def test_a_store_that_was_moved_to_nfs_writes_only_without_its_log(
    ngil, tmp_path, mount, monkeypatch
):
    mount()
    ngil("queue", "pause")
    mount((tmp_path, "nfs"))
    ngil("list")
    assert "NGIL_JOURNAL=delete" in ngil("queue", "pause", code=3).err
    # These commands share a process, and the mode changes only once their connections are closed.
    gc.collect()
    monkeypatch.setenv("NGIL_JOURNAL", "delete")
    ngil("list")
    monkeypatch.delenv("NGIL_JOURNAL")
    ngil("queue", "pause")
