"""Which VFs are in which pool, how they are, and what a container gets with them. Pure."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from agent.core.devices import Device, DeviceNode, Pool
from agent.core.family import Use
from agent.core.names import variable_for
from agent.host.pci import VFIO
from agent.sriov.api import Interface, VfGroup
from agent.sriov.node import selection
from agent.sriov.node.nic import ETHERNET_MTU, Pf, Vf
from agent.sriov.node.rdma import CONNECTION_MANAGER

_CONTROL, _VHOST, _TUN = "/dev/vfio/vfio", "/dev/vhost-net", "/dev/net/tun"
_CDI_CLASSES = {"netDevice": "net-pci", "accelerator": "net-accel", "auxNetDevice": "net-sf"}
Locate = Callable[[str], str]


def devices(pf: Pf, spec: Interface, locate: Locate) -> list[Device]:
    if spec.resource_list:
        return list(_selected(pf, spec, locate))
    groups, trouble = spec.groups_by_vf(), bridge_problem(pf, spec)
    return [
        _device(
            pf,
            vf,
            group,
            locate,
            resource=spec.resource(group),
            may_vanish=spec.externally_managed,
            # Inside a pod the MTU cannot be seen, so no step would tell that it is to change.
            terms=(group.mtu or ETHERNET_MTU) if vf.in_pod else None,
            problem=_problem(pf, vf, group) or trouble,
        )
        for vf in pf.vfs
        if (group := groups.get(vf.index))
    ]


def _selected(pf: Pf, spec: Interface, locate: Locate) -> Iterator[Device]:
    for candidate, resource, chosen in selection.select(pf, spec.resource_list):
        function, info = candidate.function, resource.additional_info
        group = VfGroup(
            device_type=function.driver,
            is_rdma=chosen.is_rdma,
            vdpa_type=chosen.vdpa_type,
            need_vhost_net=chosen.need_vhost_net,
            exclude_topology=resource.exclude_topology,
            policy_name="config.json",
        )
        problem = _host_use(function) or (_link_problem(pf, group) if candidate.has_parent else "")
        name = f"{resource.resource_prefix}/{resource.resource_name}"
        device = _device(pf, function, group, locate, resource=name, problem=problem, may_vanish=True)
        extra = info.get("*", {}) | info.get(function.address, {})
        yield replace(
            device,
            details={**device.details, **({"extra": extra} if extra else {})},
            network_info=device.network_info if candidate.type == "netDevice" else None,
            cdi_class=_CDI_CLASSES[candidate.type],
        )


def _device(pf: Pf, vf: Vf, group: VfGroup, locate: Locate, **fields: Any) -> Device:
    nodes: dict[str, str] = {}
    details: dict[str, dict[str, str]] = {"generic": {"deviceID": vf.address}}
    if group.device_type == VFIO and vf.group_node:
        inside = f"/dev/vfio/{vf.iommu_group}"
        nodes |= {_CONTROL: _CONTROL, inside: vf.group_node}
        details["vfio"] = {"dev-mount": inside, "mount": _CONTROL}
    elif group.device_type == vf.driver != VFIO and vf.other_nodes:
        nodes[vf.other_nodes[0]] = vf.other_nodes[0]
        details["uio"] = {"mount": vf.other_nodes[0]}
    if group.need_vhost_net:
        nodes |= {_VHOST: _VHOST, _TUN: _TUN}
        details["vhost"] = {"net-mount": _VHOST, "tun-mount": _TUN}
    kind, info = "pci", {"pci-address": vf.address}
    info |= {"pf-pci-address": pf.address} if vf.address != pf.address else {}
    info |= {"representor-device": vf.representor} if vf.representor else {}
    if group.is_rdma and vf.rdma:
        rdma_nodes = {**vf.rdma.nodes, "rdma_cm": CONNECTION_MANAGER}
        nodes |= {path: path for path in rdma_nodes.values()}
        details["rdma"] = rdma_nodes | {"rdma_dev": vf.rdma.name}
        info["rdma-device"] = vf.rdma.name
    if group.vdpa_type and vf.vdpa:
        kind, node = "vdpa", vf.vdpa.node
        info |= {"parent-device": vf.vdpa.name, "driver": vf.vdpa.type} | ({"path": node} if node else {})
        nodes |= {node: node} if node else {}
        details["vdpa"] = {"mount": node} if node else {}
    return Device(
        id=vf.address,
        card=pf.address,
        policy=group.policy_name,
        numa_node=None if group.exclude_topology else pf.numa_node,
        nodes=tuple(DeviceNode(path=path, host_path=locate(outside)) for path, outside in nodes.items()),
        details=details,
        network_info={"type": kind, "version": "1.1.0", kind: info},
        **fields,
    )


def _host_use(vf: Vf) -> str:
    return f"{vf.link.name} {vf.link.host_use}" if vf.link and vf.link.host_use else ""


def _problem(pf: Pf, vf: Vf, group: VfGroup) -> str:
    if use := _host_use(vf):
        return use
    if not (vf.driver == VFIO and vf.group_node if group.device_type == VFIO else vf.on_kernel_driver):
        return f"a VF of {pf.link.name} is on {vf.driver or 'no driver'}"
    if group.device_type != VFIO and not vf.link and not vf.in_pod:
        return f"a VF of {pf.link.name} has no network interface"
    if vf.link and group.mtu not in (0, vf.link.mtu):
        return f"a VF of {pf.link.name} has MTU {vf.link.mtu}"
    if group.need_vhost_net and "vhost_net" not in pf.modules:
        return "kernel module vhost_net is not loaded"
    if group.is_rdma and not (vf.rdma and vf.rdma.has_guid and "rdma_ucm" in pf.modules):
        return f"a VF of {pf.link.name} has no usable RDMA device"
    if group.vdpa_type and group.vdpa_type != (vf.vdpa and vf.vdpa.type):
        return f"a VF of {pf.link.name} has no {group.vdpa_type} vDPA device"
    return _link_problem(pf, group)


def _link_problem(pf: Pf, group: VfGroup) -> str:
    if not pf.link.up:
        return f"{pf.link.name} is down"
    return "" if pf.carrier or group.ignore_carrier else f"{pf.link.name} has no carrier"


def bridge_problem(pf: Pf, spec: Interface) -> str:
    if spec.e_switch_mode == "switchdev" and not pf.switchdev:
        return f"{pf.link.name} is not in switchdev mode"
    if spec.bridge is None or pf.switch.unreachable:
        return pf.switch.unreachable if spec.bridge else ""
    if not (pf.switch.bridge and pf.switch.bridge.uplinks):
        return f"{pf.link.name} is not in {spec.bridge.name}"
    return pf.switch.error and f"Open vSwitch cannot use {pf.link.name}: {pf.switch.error}"


def uses(pf: Pf) -> dict[str, Use]:
    return {
        vf.address: Use(
            nodes=(
                *filter(None, [vf.group_node, vf.vdpa.node if vf.vdpa else ""]),
                *vf.other_nodes,
                *(vf.rdma.nodes.values() if vf.rdma else ()),
            ),
            sign="another network namespace" if vf.in_pod else "",
        )
        for vf in (*pf.vfs, *(each.function for each in pf.candidates))
    }


def pool(resource: str, members: Sequence[Device]) -> Pool:
    variable = variable_for("PCIDEVICE", resource)

    def environment(given: Sequence[Device]) -> dict[str, str]:
        info = json.dumps({device.id: device.details for device in given}, separators=(",", ":"), sort_keys=True)
        return {variable: ",".join(device.id for device in given), f"{variable}_INFO": info}

    return Pool(
        resource=resource,
        devices={device.id: device for device in members},
        cdi_kind=f"{resource.partition('/')[0]}/{members[0].cdi_class or 'net-pci'}",
        environment=environment,
    )
