"""Runs the test lanes that this machine can: python -m tests.lanes [LANE...] [-- PYTEST ARGUMENTS]

With ROOTPORT_ALL_LANES=1, a lane that cannot run is a failure.
"""

import compileall
import os
import subprocess
import sys
from pathlib import Path

from tests.lab import programs

LANES = ("unit", "cluster", "guest")
NO_TESTS_SELECTED = 5


def main(arguments):
    split = arguments.index("--") if "--" in arguments else len(arguments)
    lanes, extra = arguments[:split] or LANES, arguments[split + 1 :]
    if unknown := set(lanes) - set(LANES):
        return f"there is no lane {unknown.pop()}; choose from {', '.join(LANES)}"
    # Tests start hundreds of processes, some under emulation; none should have to compile.
    compileall.compile_dir("agent", quiet=1)
    if (
        (in_lab := [lane for lane in lanes if lane != "unit"])
        and os.geteuid() == 0
        and Path("/etc/debian_version").exists()
    ):
        subprocess.run(
            [sys.executable, "-m", "tests.lab.install", in_lab[-1] if len(in_lab) == 1 else "guest"], check=False
        )

    failed, summary = False, []
    for lane in lanes:
        if reason := lane != "unit" and programs.missing(lane):
            failed |= os.environ.get("ROOTPORT_ALL_LANES") == "1"
            summary.append(f"{lane} lane: LEFT OUT, because {reason}")
            continue
        enter = [] if lane == "unit" else [sys.executable, "-m", "tests.lab.enter"]
        status = subprocess.call([*enter, sys.executable, "-m", "pytest", f"tests/{lane}", *extra])
        passed = status == 0 or (status == NO_TESTS_SELECTED and extra)
        failed |= not passed
        summary.append(f"{lane} lane: {'passed' if passed else 'FAILED'}")
    print("\n".join(summary))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
