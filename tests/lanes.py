"""Runs the test lanes that this machine can: python -m tests.lanes [LANE...] [-- PYTEST ARGUMENTS]

With ROOTPORT_ALL_LANES=1, a lane that cannot run is a failure.
"""

import compileall
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.lab import programs

LANES = ("cluster", "unit", "guest")
# Lanes mostly wait, so two share even a small machine well.
AT_ONCE = 2
NO_TESTS_SELECTED = 5


def run_lane(lane, extra, *, alone):
    """Whether it passed, and a line that says so."""
    if reason := lane != "unit" and programs.missing(lane):
        return os.environ.get("ROOTPORT_ALL_LANES") != "1", f"{lane} lane: LEFT OUT, because {reason}"
    print(f"{lane} lane: running", flush=True)
    enter = [] if lane == "unit" else [sys.executable, "-m", "tests.lab.enter"]
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        argv = [*enter, sys.executable, "-m", "pytest", f"tests/{lane}", *extra]
        status = subprocess.call(argv, stdout=None if alone else output, stderr=subprocess.STDOUT)
        output.seek(0)
        print(output.read(), end="", flush=True)
    passed = status == 0 or (status == NO_TESTS_SELECTED and bool(extra))
    return passed, f"{lane} lane: {'passed' if passed else 'FAILED'}"


def main(arguments):
    split = arguments.index("--") if "--" in arguments else len(arguments)
    lanes, extra = arguments[:split] or LANES, arguments[split + 1 :]
    if unknown := set(lanes) - set(LANES):
        return f"there is no lane {unknown.pop()}; choose from {', '.join(LANES)}"
    # Tests start hundreds of processes, some under emulation; none should have to compile.
    compileall.compile_dir("agent", quiet=1)
    if set(lanes) != {"unit"} and os.geteuid() == 0 and Path("/etc/debian_version").exists():
        # If this fails, the lanes say what they lack.
        subprocess.call([sys.executable, "-m", "tests.lab.install", "guest" if "guest" in lanes else "cluster"])
    with ThreadPoolExecutor(AT_ONCE) as threads:
        results = list(threads.map(lambda lane: run_lane(lane, extra, alone=len(lanes) == 1), lanes))
    print("\n".join(line for _, line in results))
    return int(not all(passed for passed, _ in results))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
