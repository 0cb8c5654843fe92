"""A real SLURM controller and node, on 127.0.0.1 and under the present user."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.runs import eventually

PATH = f"{os.environ['PATH']}:/usr/sbin"
IS_INSTALLED = all(shutil.which(name, path=PATH) for name in ("slurmctld", "slurmd", "munged"))
CONFIG = """
ClusterName=local
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket={folder}/munge.socket
SlurmUser={user}
SlurmdUser={user}
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
KillWait=5
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=cpu Nodes=localhost Default=YES State=UP
"""


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.split()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def running_slurm(monkeypatch):
    """Start the daemons, and point SLURM's commands at them."""
    with ExitStack() as stack:
        # Not under pytest's folder, whose path may be too long for a socket.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm")))
        log = stack.enter_context((folder / "log").open("w"))
        values = {"folder": folder, "user": getpass.getuser(), "ports": [free_port(), free_port()]}
        (folder / "slurm.conf").write_text(CONFIG.format(**values))
        monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        (folder / "key").write_bytes(os.urandom(128))

        def start(name, *arguments):
            command = [shutil.which(name, path=PATH), *arguments]
            process = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            stack.callback(process.terminate)

        files = [f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed")]
        start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        eventually((folder / "munge.socket").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D", "-N", "localhost")
        eventually(lambda: output("sinfo", "--noheader", "--format=%T") == ["idle"])
        yield
        output("scancel", "--partition=cpu")
        eventually(lambda: not output("squeue", "--noheader"))
