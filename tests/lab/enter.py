"""Runs a command in the lab's private namespaces: python -m tests.lab.enter COMMAND...

Inside, the machine's network is out of reach and its devices are read-only. Nothing outlives the command.
"""

import os
import signal
import subprocess
import sys
from pathlib import Path

from tests.lab import programs

# Lives on the lab's own /run, so that a stray environment variable cannot pass for the lab.
PRIVATE = Path("/run/rootport-lab")

# Kubelet sets these unless they already read so. It gets plain files in their place.
KUBELET_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}


def require_lab():
    if os.environ.get("ROOTPORT_IN_LAB") != "1" or not PRIVATE.is_dir():
        raise RuntimeError("this would change the machine; run it under python -m tests.lab.enter")


def mount(*arguments):
    subprocess.run(["mount", "--no-mtab", *arguments], check=True)


def isolate():
    for directory in ("/run", "/var/lib", "/var/log"):
        mount("-t", "tmpfs", "-o", "mode=755", "tmpfs", directory)
    PRIVATE.mkdir()
    mount("--bind", "/proc/sys", "/proc/sys")
    for line in Path("/proc/self/mounts").read_text().splitlines():
        target = Path(line.split()[1])
        if target.is_relative_to("/sys") or target.is_relative_to("/proc/sys"):
            mount("-o", "remount,bind,ro", target)
    for name, value in KUBELET_SYSCTLS.items():
        stand_in = PRIVATE / name.replace("/", ".")
        stand_in.write_text(f"{value}\n")
        mount("--bind", stand_in, f"/proc/sys/{name}")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def exit_status(code):
    return 128 - code if code < 0 else code


def init(command):
    """Process 1 of the lab. When it returns, the kernel kills whatever is left."""
    os.environ.update(PATH=programs.search_path(os.environ["PATH"]), ROOTPORT_IN_LAB="1")
    isolate()
    try:
        child = subprocess.Popen(command)
    except OSError as error:
        raise SystemExit(f"cannot run {command[0]}: {error.strerror}") from None
    while True:
        pid, status = os.wait()
        if pid == child.pid:
            return exit_status(os.waitstatus_to_exitcode(status))


def main(command):
    if not command:
        raise SystemExit(__doc__)
    # Ctrl-C reaches the command directly, and it should get to report before the lab goes.
    signal.signal(signal.SIGINT, lambda *_: None)
    if command[0] == "--init" and os.getpid() == 1:
        return init(command[1:])
    if reason := programs.missing("cluster"):
        raise SystemExit(reason)
    return exit_status(subprocess.call([*programs.UNSHARE, sys.executable, "-m", __spec__.name, "--init", *command]))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
