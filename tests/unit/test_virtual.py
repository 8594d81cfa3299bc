"""Virtual machines as nodes."""

import json
from pathlib import Path

import pytest

from agent.host import pci
from tests.support.machine import SimulatedHost, nic
from tests.support.manifests import PF0, policy, resource, vfio, write
from tests.support.programs import run

OTHER = "0000:3c:00.0"
VM = {
    "iommu": False,
    "sriov": [
        nic(name, address, deviceID="154c", driver="iavf", totalVfs=0, eswitch=False)
        for name, address in (("eth0", PF0), ("eth1", OTHER))
    ],
}


def give_drive(host):
    links = [
        {"id": f"tap{i}", "ethernet_mac_address": host.link(a, "address").upper()} for i, a in enumerate((PF0, OTHER))
    ]
    networks = [{"link": "tap0", "network_id": "host-net"}, {"link": "tap1", "network_id": "data-net"}]
    files = {
        "network_data.json": {"links": links, "networks": networks},
        "meta_data.json": {"devices": [{"mac": links[1]["ethernet_mac_address"], "address": "0000:99:00.0"}]},
    }
    host.machine.put("/var/config/openstack/2018-08-27", **{name: json.dumps(data) for name, data in files.items()})


@pytest.mark.parametrize("selector", [{"netFilter": "openstack/NetworkID:data-net"}, {"pfNames": ["eth1"]}])
def test_a_nic_stays_selected_while_it_is_on_vfio_with_no_iommu(make_site, selector):
    site = make_site(VM)
    give_drive(site.host)
    site.want(vfio("data", vfs=1, nicSelector=selector))
    site.start()
    site.kubelet.expect(resource("data"), [OTHER])
    writes = site.host.writes()
    site.restart()
    site.kubelet.expect(resource("data"), [OTHER])
    nodes = {d.container_path: Path(d.host_path) for d in site.kubelet.allocate(resource("data"), OTHER).devices}
    assert nodes[f"/dev/vfio/{site.host.group(OTHER)}"].name == f"noiommu-{site.host.group(OTHER)}"
    entry = site.host.inventory("sriov")[1]
    assert (entry["name"], entry["netFilter"], entry["totalvfs"]) == ("eth1", "openstack/NetworkID:data-net", 1)
    assert [vf["pciAddress"] for vf in entry["Vfs"]] == [OTHER] and site.host.writes() == writes
    assert site.host.driver(PF0) == "iavf"


def test_it_is_restored_and_the_machines_own_nic_is_protected(tmp_path):
    host = SimulatedHost(tmp_path, VM)
    host.nics.add_address("eth0", "192.0.2.5/24")

    def apply(*objects, status=0):
        return run("apply", *host.arguments, "-f", write(tmp_path / "p.json", *objects), status=status).stderr

    assert "would rebind eth0" in apply(vfio("a", "eth0", 1), status=2)
    assert "its own only VF" in apply(policy("a", "eth1", 2), status=2)
    apply(vfio("a", "eth1", 1))
    apply()
    assert host.driver(OTHER) == "iavf"


def test_a_nic_that_the_operator_left_on_vfio_still_has_its_network(tmp_path):
    host = SimulatedHost(tmp_path, VM | {"iommu": True})
    give_drive(host)
    seen = {"status": {"interfaces": [{"pciAddress": OTHER, "mac": host.link(OTHER, "address")}]}}
    host.machine.put("/tmp", **{"sno-initial-node-state.json": json.dumps(seen)})
    host.machine.run(["modprobe", "vfio-pci"])
    pci.bind(host.machine, OTHER, "vfio-pci")
    assert host.inventory("sriov")[1]["netFilter"] == "openstack/NetworkID:data-net"
