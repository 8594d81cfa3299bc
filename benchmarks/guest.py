"""Applying a policy on a real kernel, against a shell script that makes the same writes."""

import json
import statistics
import time
from datetime import datetime

from benchmarks.common import report
from tests.guest.nic import Nic
from tests.lab.control_plane import ControlPlane
from tests.lab.guest import Guest
from tests.lab.wait import until
from tests.support.manifests import policy, vfio

SCRIPT = """
set -e; pf={path}; date +%s.%N
ip link set {name} mtu 4000
echo 7 > $pf/sriov_numvfs
for i in 0 1 2 3 4 5 6; do
  for link in $pf/virtfn$i/net/*; do read mac < $link/address; done
  [ $i -gt 3 ] || ip link set ${{link##*/}} mtu 4000
  ip link set {name} vf $i mac $mac
  [ $i -gt 3 ] || continue
  cd -P $pf/virtfn$i; vf=${{PWD##*/}}
  echo vfio-pci > driver_override; echo $vf > driver/unbind; echo $vf > /sys/bus/pci/drivers/vfio-pci/bind
done
date +%s.%N
"""


def by_script(guest, nic):
    start, end = map(float, guest.run(SCRIPT.format(path=nic.path, name=nic.name)).stdout.split())
    nic.set_count(0)
    guest.run(["ip", "link", "set", nic.name, "mtu", "1500"])
    return end - start


def by_agent(guest, nic, agent):
    """From the file's appearing to the change's being verified and saved, by the guest's own clock."""
    done = agent.log().count(": applied")
    guest.write(
        "/tmp/next.json", json.dumps([policy("a", f"{nic.name}#0-3", 7, mtu=4000), vfio("b", f"{nic.name}#4-6", 7)])
    )
    start = float(guest.run("date +%s.%N; mv /tmp/next.json /tmp/policies/a.json").stdout)
    until(lambda: agent.log().count(": applied") > done, 120)
    line = [each for each in agent.log().splitlines() if ": applied" in each][-1]
    guest.run(["rm", "/tmp/policies/a.json"])
    until(lambda: agent.log().count(": restored") > done, 120)
    return datetime.strptime(f"{line[:23]}+0000", "%Y-%m-%d %H:%M:%S,%f%z").timestamp() - start


def main(place):
    with ControlPlane(place / "lab", bare=True) as plane, Guest(plane, nics=1) as guest:
        nic = Nic(guest, 0)
        guest.run("mkdir /tmp/policies; modprobe vfio-pci")
        by_script(guest, nic)  # Loads the VF driver.
        scripted = [by_script(guest, nic) for _ in range(5)]
        agent = guest.spawn(
            ["rootport", "agent", "--config-dir", "/tmp/policies", "--families", "sriov"], {"TZ": "UTC"}
        )
        until(lambda: "no valid manifest" in agent.log(), 180)
        time.sleep(3)
        ours = [by_agent(guest, nic, agent) for _ in range(5)]
        report("the script", statistics.median(scripted), "s")
        report("the agent", statistics.median(ours) / statistics.median(scripted), "times that", 1.3)
