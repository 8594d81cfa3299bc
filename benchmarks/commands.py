"""How quickly the command line answers."""

import time

from benchmarks.common import report_times
from tests.support.programs import run


def main(place):
    seconds = []
    for _ in range(20):
        started = time.perf_counter()
        run("--help")
        seconds.append(time.perf_counter() - started)
    report_times("rootport --help", seconds, 300)
