"""Which VFs are in which pool, how they are, and what a container gets with them. Pure."""

import json
from collections.abc import Callable, Sequence

from agent.core.devices import Device, DeviceNode, Pool
from agent.core.family import Use
from agent.core.names import variable_for
from agent.host.pci import VFIO
from agent.sriov.api import Interface, VfGroup
from agent.sriov.node.inventory import ETHERNET_MTU, Pf, Vf
from agent.sriov.node.rdma import CONNECTION_MANAGER

_CONTROL, _VHOST, _TUN = "/dev/vfio/vfio", "/dev/vhost-net", "/dev/net/tun"


def devices(pf: Pf, spec: Interface, locate: Callable[[str], str]) -> list[Device]:
    groups = spec.groups_by_vf()
    return [_device(pf, vf, groups[vf.index], spec, locate) for vf in pf.vfs if vf.index in groups]


def _device(pf: Pf, vf: Vf, group: VfGroup, spec: Interface, locate: Callable[[str], str]) -> Device:
    nodes: dict[str, str] = {}
    details: dict[str, dict[str, str]] = {"generic": {"deviceID": vf.address}}
    if group.device_type == VFIO and vf.group_node:
        inside = f"/dev/vfio/{vf.iommu_group}"
        nodes |= {_CONTROL: _CONTROL, inside: vf.group_node}
        details["vfio"] = {"dev-mount": inside, "mount": _CONTROL}
    if group.need_vhost_net:
        nodes |= {_VHOST: _VHOST, _TUN: _TUN}
        details["vhost"] = {"net-mount": _VHOST, "tun-mount": _TUN}
    info = {"pci-address": vf.address, "pf-pci-address": pf.address}
    if group.is_rdma and vf.rdma:
        rdma_nodes = {**vf.rdma.nodes, "rdma_cm": CONNECTION_MANAGER}
        nodes |= {path: path for path in rdma_nodes.values()}
        details["rdma"] = rdma_nodes | {"rdma_dev": vf.rdma.name}
        info["rdma-device"] = vf.rdma.name
    return Device(
        id=vf.address,
        resource=spec.resource(group),
        card=pf.address,
        policy=group.policy_name,
        # Inside a pod the MTU cannot be seen, so no step would tell that it is to change.
        terms=(group.mtu or ETHERNET_MTU) if vf.in_pod else None,
        problem=_problem(pf, vf, group),
        may_vanish=spec.externally_managed,
        numa_node=None if group.exclude_topology else pf.numa_node,
        nodes=tuple(DeviceNode(path=path, host_path=locate(outside)) for path, outside in nodes.items()),
        details=details,
        network_info={"type": "pci", "version": "1.1.0", "pci": info},
    )


def _problem(pf: Pf, vf: Vf, group: VfGroup) -> str:
    if vf.link and vf.link.host_use:
        return f"{vf.link.name} {vf.link.host_use}"
    if not (vf.group_node if group.device_type == VFIO else vf.on_kernel_driver):
        return f"a VF of {pf.link.name} is on {vf.driver or 'no driver'}"
    if group.device_type != VFIO and not vf.link and not vf.in_pod:
        return f"a VF of {pf.link.name} has no network interface"
    if vf.link and group.mtu not in (0, vf.link.mtu):
        return f"a VF of {pf.link.name} has MTU {vf.link.mtu}"
    if group.need_vhost_net and "vhost_net" not in pf.modules:
        return "kernel module vhost_net is not loaded"
    if group.is_rdma and not (vf.rdma and vf.rdma.has_guid and "rdma_ucm" in pf.modules):
        return f"a VF of {pf.link.name} has no usable RDMA device"
    if not pf.link.up:
        return f"{pf.link.name} is down"
    return "" if pf.carrier or group.ignore_carrier else f"{pf.link.name} has no carrier"


def uses(pf: Pf) -> dict[str, Use]:
    return {
        vf.address: Use(
            nodes=(*filter(None, [vf.group_node]), *vf.other_nodes, *(vf.rdma.nodes.values() if vf.rdma else ())),
            sign="another network namespace" if vf.in_pod else "",
        )
        for vf in pf.vfs
    }


def pool(resource: str, members: Sequence[Device]) -> Pool:
    variable = variable_for("PCIDEVICE", resource)

    def environment(given: Sequence[Device]) -> dict[str, str]:
        info = json.dumps({device.id: device.details for device in given}, separators=(",", ":"), sort_keys=True)
        return {variable: ",".join(device.id for device in given), f"{variable}_INFO": info}

    return Pool(
        resource=resource,
        devices={device.id: device for device in members},
        cdi_kind=f"{resource.partition('/')[0]}/net-pci",
        environment=environment,
    )
