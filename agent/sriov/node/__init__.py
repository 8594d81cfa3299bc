"""The node half: reads NICs, plans and makes changes, and turns VFs into pools."""

from collections.abc import Mapping, Sequence

from agent.core.devices import Device, PciFunction, Pool
from agent.core.family import NodeFamily, Plan, Traffic, Use
from agent.core.meta import Json, convert, plain
from agent.host import links
from agent.host.base import Host
from agent.host.pci import DEVICES
from agent.sriov.api import API, Interface, InterfaceStatus, Spec
from agent.sriov.node import apply, inventory, plan, pools, status
from agent.sriov.node.inventory import Pf
from agent.sriov.node.plan import Originals
from agent.sriov.node.steps import NicStep

_NETWORK_CLASS = "02"


class SriovNode(NodeFamily[Pf, Interface, Originals]):
    api = API
    spec_type = Interface
    record_type = Originals

    def __init__(self, host: Host) -> None:
        self._host = host

    def claims(self, function: PciFunction) -> bool:
        path = f"{DEVICES}/{function.address}"
        is_nic = function.pci_class[:2] == _NETWORK_CLASS if function.pci_class else self._host.exists(f"{path}/net")
        return is_nic and self._host.exists(f"{path}/sriov_totalvfs")

    def observe(self, function: PciFunction) -> Pf:
        return inventory.observe(self._host, function)

    def describe(self, card: Pf, spec: Interface | None) -> Json:
        entry: Json = plain(status.describe(card, externally_managed=bool(spec and spec.externally_managed)))
        return entry

    def recall(self, entry: Json) -> Pf:
        return status.recall(convert(entry, InterfaceStatus, "status.interfaces"))

    def signals(self, card: Pf) -> frozenset[str | int]:
        links = (card.link, *(vf.link for vf in card.vfs))
        return frozenset((*(vf.address for vf in card.vfs), *(link.index for link in links if link)))

    def plan(self, card: Pf, spec: Interface | None, record: Originals | None) -> Plan[Originals]:
        return plan.plan(card, spec, record)

    def apply(self, step: NicStep) -> None:
        apply.apply(self._host, step)

    def after_reboot(self, record: Originals) -> None:
        """Nothing that we set on a NIC outlasts a reboot."""

    def devices(self, card: Pf, spec: Interface) -> list[Device]:
        return pools.devices(card, spec, self._host.locate)

    def uses(self, card: Pf) -> Mapping[str, Use]:
        return pools.uses(card)

    def pool(self, resource: str, devices: Sequence[Device]) -> Pool:
        return pools.pool(resource, devices)

    def traffic(self, card: Pf) -> list[Traffic]:
        found = links.traffic(self._host, card.link.index)
        return [
            Traffic(device=vf.address, pf=card.link.name, vf=vf.index, counters=found[vf.index])
            for vf in card.vfs
            if vf.index in found
        ]

    def system(self, spec: Spec | None) -> tuple[Json, list[str]]:
        shared = self._host.read_optional("/sys/module/ib_core/parameters/netns_mode")
        if shared is None:
            return {}, []
        mode = "shared" if shared == "Y" else "exclusive"
        wanted = spec and spec.system and spec.system.rdma_mode
        warning = f"rdmaMode is {mode}, not {wanted}; boot the node with ib_core.netns_mode={int(wanted == 'shared')}"
        return {"system": {"rdmaMode": mode}}, [warning] if wanted and wanted != mode else []
