"""The agent's memory and idle CPU, in a cluster, with a real kubelet and its metrics on."""

import sys
import time

from benchmarks.common import family_of, report, resident
from tests.lab.control_plane import ControlPlane
from tests.lab.node import LocalNode
from tests.lab.process import Process
from tests.lab.wait import until
from tests.support.cluster import Cluster, install_crds
from tests.support.fpga import REGION, fpgas
from tests.support.machine import SimulatedHost
from tests.support.manifests import gpus, policy, vfio
from tests.support.programs import Daemons

IDLE_SECONDS = 300  # One whole period of the safety-net rescan.
# With the libraries that only a real host needs.
AGENT = [sys.executable, "-c", "import agent.host.linux, agent.cli; agent.cli.main()", "agent"]


def start(cluster, place, name, *arguments):
    host = SimulatedHost(place / name, name)
    more = ["--node-name", "node-a", "--metrics-address", "127.0.0.1:9747", *arguments]
    return Process([*AGENT, *cluster.arguments("agent"), *host.arguments, *more], place / f"{name}.log")


def idle(agent):
    def used():
        return sum(sum(each.cpu_times()[:4]) for each in family_of(agent))

    time.sleep(10)
    before = used()
    time.sleep(IDLE_SECONDS)
    return 100 * (used() - before) / IDLE_SECONDS


def main(place, changes="1000"):
    with ControlPlane(place / "lab") as plane, LocalNode(plane), Daemons(place, quiet=True) as daemons:
        install_crds(plane)
        cluster = Cluster(plane, daemons)
        cluster.start_controller()
        agent = start(cluster, place, "dense", "--families", "sriov")
        cluster.apply(policy("kernel", "ens1f0", 128), vfio("dpdk", "ens2f0", 128))
        cluster.expect_allocatable(timeout=120, kernel=128, dpdk=128)
        report("idle with 256 VFs", idle(agent), "% of a core", 0.1)
        report("resident with 256 VFs", resident(agent), "MiB", 100)
        sizes = {}
        for change in range(1, int(changes) + 1):
            if change % 2:  # Neither takes a slot, which would wait for kubelet's next report.
                cluster.apply(policy(f"c{change}", "ens3f0", 2, resourceName="churn"))
            else:
                cluster.delete(f"c{change - 1}")
            until(lambda change=change: (log := agent.log()).count(": applied c") + log.count(": restored") == change)
            sizes[change] = resident(agent)
        for change in list(sizes)[99::300]:
            report(f"resident after {change} changes", sizes[change], "MiB")
        report("growth after the first tenth", sizes[len(sizes)] - sizes[max(1, len(sizes) // 10)], "MiB", 2)
        report("growth over the second half", sizes[len(sizes)] - sizes[len(sizes) // 2], "MiB", 1)
        agent.stop()
        cluster.delete("kernel")
        cluster.delete("dpdk")

        agent = start(cluster, place, "mixed")
        cluster.apply(policy("both", ["ens1f0", "ens1f1"], 64), fpgas("regions", mode="region"))
        cluster.apply(gpus("whole", 0, 1, 2, 3), gpus("mig", 4, 5, 6, 7, mig={"1g.10gb": 7}))
        cluster.expect_allocatable(
            timeout=120, **{"both": 128, "nvidia.com/gpu": 4, "nvidia.com/mig-1g.10gb": 28, REGION: 2}
        )
        report("idle on mixed", idle(agent), "% of a core", 0.1)
        report(f"resident on mixed, in {len(family_of(agent))} processes", resident(agent), "MiB", 130)
        agent.stop()
