"""The controller against a real API server, with invented nodes of two 64-VF NICs, and eight policies."""

import asyncio
import json
import re
import ssl
import statistics
import time
from pathlib import Path

import aiohttp
import psutil

from benchmarks.common import eight_pools, report, report_times
from tests.lab.control_plane import ControlPlane
from tests.support.cluster import POLICY, Cluster, install_crds
from tests.support.manifests import PF0, PF1, policy
from tests.support.programs import Daemons

MERGE = {"Content-Type": "application/merge-patch+json"}
METADATA_ONLY = {"Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"}


def status(number, with_vfs):
    def vf(port, index):
        return {
            "pciAddress": f"0000:3b:{2 + port * 8 + index // 8:02x}.{index % 8}",
            "vfID": index,
            "name": f"ens1f{port}v{index}",
            "mac": f"02:00:{number >> 8:02x}:{number & 255:02x}:{port:02x}:{index:02x}",
            "driver": "iavf",
            "vendor": "8086",
            "deviceID": "154c",
            "mtu": 1500,
        }

    same = {"vendor": "8086", "deviceID": "158b", "driver": "i40e", "totalvfs": 64, "mtu": 1500, "linkType": "ETH"}
    interfaces = [
        {"pciAddress": pf, "name": f"ens1f{port}", **same, "Vfs": [vf(port, i) for i in range(64 * with_vfs)]}
        for port, pf in enumerate((PF0, PF1))
    ]
    return {"status": {"interfaces": interfaces}}


class Fleet:
    def __init__(self, cluster, session, count, with_vfs):
        self.cluster, self.session, self.with_vfs = cluster, session, with_vfs
        self.names = [f"n{index}" for index in range(count)]
        self.states = f"/apis/sriovnetwork.openshift.io/v1/namespaces/{cluster.namespace}/sriovnetworknodestates"
        self.generations = {}
        self.heard = asyncio.Event()

    async def send(self, method, path, body):
        async with self.session.request(method, path, json=body, headers=MERGE if method == "PATCH" else {}) as reply:
            assert reply.ok, await reply.text()
            await reply.read()

    async def each(self, request):
        """Over four connections. Returns the time taken."""
        names, started = iter(self.names), time.perf_counter()

        async def work():
            for name in names:
                await request(name)

        await asyncio.gather(*(work() for _ in range(4)))
        return time.perf_counter() - started

    async def watch(self):
        while True:
            async with self.session.get(self.states, params={"watch": "true"}, headers=METADATA_ONLY) as reply:
                pending = b""
                async for chunk in reply.content.iter_any():
                    *lines, pending = (pending + chunk).split(b"\n")
                    for found in filter(None, (re.search(rb'"name":"([^"]+)".*?"generation":(\d+)', x) for x in lines)):
                        self.generations[found[1].decode()] = int(found[2])
                    self.heard.set()

    async def reached(self, wanted):
        for name, generation in wanted.items():
            while self.generations.get(name, 0) < generation:
                self.heard.clear()
                await asyncio.wait_for(self.heard.wait(), 120)

    async def timed(self, names, change):
        """From just before a change until every one of those nodes has a new spec."""
        wanted, started = {name: self.generations[name] + 1 for name in names}, time.perf_counter()
        await change
        await self.reached(wanted)
        return time.perf_counter() - started

    async def add_node(self, name):
        await self.send("POST", "/api/v1/nodes", {"metadata": {"name": name, "labels": {"kubernetes.io/os": "linux"}}})

    async def report_cards(self, name):
        await self.send("PATCH", f"{self.states}/{name}/status", status(int(name[1:]), self.with_vfs))

    def mark(self, value):
        return lambda name: self.send("PATCH", f"{self.states}/{name}", {"metadata": {"labels": {"floor": value}}})


def peak(process):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


async def at_rest(*processes):
    def used():
        return sum(sum(each.cpu_times()[:2]) for each in processes)

    while True:
        before = used()
        await asyncio.sleep(1.5)
        if used() - before < 0.25:
            return


async def measure(fleet):
    cluster, count = fleet.cluster, len(fleet.names)
    cluster.apply(*eight_pools(), policy("extra", "ens1f0#0-15", 64, nodeSelector={"extra": "yes"}, priority=1))
    process = cluster.start_controller("--families", "sriov")
    controller, server = psutil.Process(process.pid), psutil.Process(cluster.control_plane.api_pid)
    await fleet.each(fleet.add_node)
    await fleet.reached(dict.fromkeys(fleet.names, 1))
    await fleet.timed(fleet.names, fleet.each(fleet.report_cards))

    floors, edits, spent, peaks = [], [], [], []
    for turn in range(3 if count <= 1000 else 1):
        await at_rest(controller, server)
        peaks.append(peak(process))
        process.stop()  # The floor has the machine to itself.
        floors.append(await fleet.each(fleet.mark(str(turn))))
        process = cluster.start_controller("--families", "sriov")
        controller = psutil.Process(process.pid)
        while "leading" not in process.log():
            await asyncio.sleep(0.2)
        await at_rest(controller, server)
        before, cpu = len(cluster.writes("controller")), sum(controller.cpu_times()[:2])
        path = f"{fleet.states.rpartition('/')[0]}/{POLICY.lower()[:-1]}ies/p0"
        edits.append(await fleet.timed(fleet.names, fleet.send("PATCH", path, {"spec": {"mtu": 2000 + turn}})))
        await at_rest(controller, server)
        spent.append(sum(controller.cpu_times()[:2]) - cpu)
        written = sum(each["resource"] == "sriovnetworknodestates" for each in cluster.writes("controller")[before:])
    report("the floor", statistics.median(floors), "s")
    report("one policy edit reaches every node", statistics.median(edits), "s")
    report("which is", statistics.median(e / f for e, f in zip(edits, floors, strict=True)), "times the floor", 1.5)
    report("spec writes for each node", written / count, most=1)
    report("the controller's CPU for each node", 1000 * statistics.median(spent) / count, "ms")

    report("the edit, for each node", 1000 * statistics.median(edits) / count, "ms")

    labelled, reported = [], []
    for index in range(10):
        name, label = fleet.names[index], {"metadata": {"labels": {"extra": "yes"}}}
        labelled.append(await fleet.timed([name], fleet.send("PATCH", f"/api/v1/nodes/{name}", label)))
        await fleet.add_node(name := f"n{count + index}")
        await fleet.reached({name: 1})
        await asyncio.sleep(0.3)
        reported.append(await fleet.timed([name], fleet.report_cards(name)))
        await asyncio.sleep(0.3)
    report_times("a label, to that node's spec", labelled, 100)
    report_times("a new node's report, to its spec", reported, 100)

    await at_rest(controller, server)
    before = len(cluster.writes("controller"))
    await asyncio.sleep(20)
    report("writes in 20 idle seconds, the lease aside", len(cluster.writes("controller")) - before, most=0)
    report("peak memory", max(*peaks, peak(process)), "MiB", 100 if count <= 500 else None)


async def run(cluster, count, with_vfs):
    plane = cluster.control_plane
    token = json.loads(plane.kubeconfig.read_text())["users"][0]["user"]["token"]
    async with aiohttp.ClientSession(
        plane.url,
        connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=plane.ca_file)),
        headers={"Authorization": f"Bearer {token}"},
        timeout=aiohttp.ClientTimeout(),
    ) as session:
        fleet = Fleet(cluster, session, count, with_vfs)
        watching = asyncio.create_task(fleet.watch())
        await measure(fleet)
        watching.cancel()


def main(place, count="500", vfs=""):
    # With nothing else that watches Nodes.
    with ControlPlane(place / "lab", bare=True) as plane, Daemons(place, quiet=True) as daemons:
        install_crds(plane)
        asyncio.run(run(Cluster(plane, daemons), int(count), vfs == "vfs"))
