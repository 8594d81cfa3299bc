"""What running processes have open. Sees only this PID namespace, so the agent needs the host's."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


def _pids() -> Iterator[str]:
    return (name for name in os.listdir("/proc") if name.isdigit())


class Process(NamedTuple):
    pid: int
    name: str  # As the kernel keeps it: at most 15 characters.

    def __str__(self) -> str:
        return f"process {self.pid} ({self.name})" if self.name else f"process {self.pid}"


def process(pid: int | str) -> Process:
    try:
        return Process(int(pid), Path(f"/proc/{pid}/comm").read_text(errors="replace").strip())
    except OSError:
        return Process(int(pid), "")


def is_running(name: str) -> bool:
    return any(process(pid).name == name[:15] for pid in _pids())


def openers(
    paths: Collection[str], but_pods: Collection[str] = (), *, children: bool = False
) -> list[tuple[str, Process]]:
    """Each path with each process that has it open, other than our own children and the processes of those pods.

    Links are compared as text: stat would hang on any process's dead NFS mount, and psutil lists only regular files.
    """
    found = []
    for pid in _pids() if paths else ():
        with suppress(OSError):  # It ended, or is not ours to see.
            opened = set()
            for descriptor in os.listdir(f"/proc/{pid}/fd"):
                with suppress(FileNotFoundError):
                    opened.add(os.readlink(f"/proc/{pid}/fd/{descriptor}").removesuffix(" (deleted)"))
            if (
                (ours := opened.intersection(paths))
                and (children or _parent(pid) != os.getpid())
                and not _pods_of(pid, but_pods)
            ):
                found += [(path, process(pid)) for path in sorted(ours)]
    return found


def outside(pids: Iterable[int], uids: Collection[str]) -> Iterator[Process]:
    """Those that are in none of the pods, as far as can be seen."""
    for pid in pids:
        with suppress(OSError):
            if _pods_of(str(pid), uids):
                continue
        yield process(pid)


def in_a_pod(pid: int) -> bool:
    try:
        return bool(
            re.search(
                r"[0-9a-f-]{32,36}/etc-hosts /etc/hosts ", Path(f"/proc/{pid}/mountinfo").read_text(errors="replace")
            )
        )
    except OSError:
        return False


def _parent(pid: str) -> int:
    return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])


def running_pods(uids: Collection[str]) -> set[str]:
    """Those of the pods that still have a process."""
    found: set[str] = set()
    for pid in _pids() if uids else ():
        with suppress(OSError):
            found |= _pods_of(pid, uids)
    return found


def _pods_of(pid: str, uids: Collection[str]) -> set[str]:
    """Kubelet mounts files from a pod's directory into its containers."""
    lines = Path(f"/proc/{pid}/mountinfo").read_text(errors="replace").splitlines() if uids else ()
    # A mount's fourth field is the path inside its file system. The fifth, the mount point, would
    # also match the host's own processes, which see every pod's volumes.
    mounts = (line.split()[3:5] for line in lines)
    return {uid for root, point in mounts for uid in uids if f"/{uid}/" in root and uid not in point}
