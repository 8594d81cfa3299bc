"""Why a PF cannot be given what its spec asks for. All of it is checked before the first write."""

from collections.abc import Iterable

from agent.core.errors import Refusal
from agent.core.names import is_resource_prefix
from agent.host.pci import VFIO
from agent.sriov.api import DEFAULT_PREFIX, Interface, VfGroup, is_resource_name
from agent.sriov.node.inventory import Pf

_MIN_MTU = 68


def check(pf: Pf, spec: Interface) -> None:
    _check_supported(pf, spec)
    name = f"{pf.link.name} ({pf.address})"
    if spec.num_vfs > pf.total_vfs:
        reason = f"{spec.num_vfs} VFs are more than the {pf.total_vfs} that {name} can have"
        remedy = f"ask for {pf.total_vfs} or fewer, or raise the limit in the NIC's firmware and reboot"
        culprits = [group for group in spec.vf_groups if group.indexes.stop > pf.total_vfs]
        raise _refusal(spec, culprits, "numVfs", reason, remedy)
    if spec.externally_managed and spec.num_vfs > pf.num_vfs:
        reason = f"{name} is externally managed and has {pf.num_vfs} VFs, not {spec.num_vfs}"
        raise _refusal(spec, (), "numVfs", reason, "create the VFs on the host, or drop externallyManaged")
    if spec.externally_managed and spec.mtu > pf.link.mtu:
        reason = f"{name} is externally managed and has MTU {pf.link.mtu}, below {spec.mtu}"
        raise _refusal(spec, (), "mtu", reason, "raise the PF's MTU on the host, or drop externallyManaged")
    for group in spec.vf_groups:
        # A spec is normally the controller's, but these become file names, and anyone with access can write one.
        if not (is_resource_name(group.resource_name) and is_resource_prefix(spec.resource_prefix or DEFAULT_PREFIX)):
            raise _refusal(spec, [group], "resourceName", f"{spec.resource(group)!r} is not a resource", "rename it")
        if 0 < group.mtu < _MIN_MTU:
            raise _refusal(spec, [group], "mtu", f"{group.mtu} is below Ethernet's minimum", f"use {_MIN_MTU} or more")
        if group.is_rdma and not pf.has_rdma:
            raise _refusal(
                spec, [group], "isRdma", f"{name} has no RDMA device", "load its RDMA driver, or drop isRdma"
            )
        stuck = (vf for vf in pf.vfs if vf.rdma and not vf.rdma.has_guid and vf.admin_mac is None)
        if group.is_rdma and any(vf.index in group.indexes for vf in stuck):
            reason = f"the VFs of {name} have no RDMA GUID, and no admin MAC to make one from"
            raise _refusal(
                spec, [group], "isRdma", reason, "set their MACs where the NIC is managed, such as on its DPU"
            )
        if group.device_type == VFIO:
            _check_vfio(pf, spec, group, name)
        elif not pf.autoprobe:
            reason = f"{name} has sriov_drivers_autoprobe off, so no kernel driver may take its VFs"
            raise _refusal(spec, [group], "deviceType", reason, "write 1 to that file, or use vfio-pci")


def _check_vfio(pf: Pf, spec: Interface, group: VfGroup, name: str) -> None:
    if not pf.has_iommu:
        raise Refusal(
            f"vfio-pci needs an IOMMU, and {name} is in no IOMMU group",
            remedy="turn on VT-d or AMD-Vi in the firmware, boot with intel_iommu=on on Intel, and reboot the node",
            policies=(group.policy_name,),
            field="spec.deviceType",
            reboot=True,
        )
    for vf in pf.vfs:
        if vf.index in group.indexes and vf.group_mates:
            reason = f"VF {vf.index} of {name} shares IOMMU group {vf.iommu_group} with {vf.group_mates[0]}"
            raise _refusal(
                spec, [group], "deviceType", reason, "turn on ACS, move the NIC to a slot with it, or use netdevice"
            )


def _check_supported(pf: Pf, spec: Interface) -> None:
    """Doing part of what a policy asks would hand pods devices that do not work."""
    vdpa = [group for group in spec.vf_groups if group.vdpa_type]
    unknown = [group for group in spec.vf_groups if group.device_type not in ("", "netdevice", VFIO)]
    for asked, groups, field, what in (
        (pf.link_type != "ETH" or spec.link_type.upper() == "IB", [], "linkType", "InfiniBand"),
        (vdpa, vdpa, "vdpaType", "vDPA"),
        (pf.switchdev or spec.e_switch_mode == "switchdev", [], "eSwitchMode", "switchdev mode"),
        (unknown, unknown, "deviceType", "that device type"),
    ):
        if asked:
            reason = f"this version of rootport does not manage {what}, which {pf.link.name} ({pf.address}) would need"
            raise _refusal(spec, groups, field, reason, "leave this NIC out of the policy, or do without the feature")


def _refusal(spec: Interface, groups: Iterable[VfGroup], field: str, reason: str, remedy: str) -> Refusal:
    policies = tuple(group.policy_name for group in groups or spec.vf_groups)
    return Refusal(reason, remedy=remedy, policies=policies, field=f"spec.{field}")
