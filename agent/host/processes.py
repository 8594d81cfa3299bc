"""What running processes have open. Sees only this PID namespace, so the agent needs the host's."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path


def _pids() -> Iterator[str]:
    return (name for name in os.listdir("/proc") if name.isdigit())


def openers(paths: Collection[str]) -> dict[str, str]:
    """For each path that is open, one process that has it.

    Links are compared as text: stat would hang on any process's dead NFS mount, and psutil lists only regular files.
    """
    found: dict[str, str] = {}
    for pid in _pids() if paths else ():
        with suppress(OSError):  # It ended, or is not ours to see.
            for descriptor in os.listdir(f"/proc/{pid}/fd"):
                with suppress(FileNotFoundError):
                    target = os.readlink(f"/proc/{pid}/fd/{descriptor}").removesuffix(" (deleted)")
                    if target in paths and target not in found:
                        name = Path(f"/proc/{pid}/comm").read_text(errors="replace").strip()
                        found[target] = f"process {pid} ({name})"
    return found


def running_pods(uids: Collection[str]) -> set[str]:
    """Those of the pods that still have a process. Kubelet mounts files from a pod's directory into its containers."""
    found: set[str] = set()
    for pid in _pids() if uids else ():
        with suppress(OSError):
            # A mount's fourth field is the path inside its file system. The fifth, the mount point, would
            # also match the host's own processes, which see every pod's volumes.
            lines = Path(f"/proc/{pid}/mountinfo").read_text(errors="replace").splitlines()
            for root, point in (line.split()[3:5] for line in lines):
                found.update(uid for uid in uids if f"/{uid}/" in root and uid not in point)
    return found
