"""How long after a real kubelet's socket appears all pools are registered again."""

from datetime import datetime
from pathlib import Path

from benchmarks.common import eight_pools, report_times
from tests.lab.control_plane import ControlPlane
from tests.lab.node import LocalNode
from tests.lab.wait import until
from tests.support.machine import SimulatedHost
from tests.support.manifests import write
from tests.support.programs import Daemons

POOLS, RESTARTS = 8, 20
SOCKET = Path("/var/lib/kubelet/device-plugins/kubelet.sock")


def registrations(agent):
    lines = (line for line in agent.log().splitlines() if " registered " in line)
    return [datetime.strptime(line[:23], "%Y-%m-%d %H:%M:%S,%f").timestamp() for line in lines]


def measure(place):
    (place / "policies").mkdir()
    write(place / "policies/all.json", *eight_pools())
    with ControlPlane(place / "lab") as plane, LocalNode(plane) as node, Daemons(place, quiet=True) as daemons:
        agent = daemons.start("agent", *SimulatedHost(place / "host").arguments, "--config-dir", place / "policies")
        until(lambda: len(registrations(agent)) == POOLS)
        for _ in range(RESTARTS):
            before = len(registrations(agent))
            node.restart_kubelet()
            until(lambda before=before: len(registrations(agent)) >= before + POOLS)
            yield registrations(agent)[-1] - SOCKET.stat().st_mtime


def main(place):
    report_times(f"kubelet's socket, to {POOLS} pools registered", list(measure(place)), 500)
