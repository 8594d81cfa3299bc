"""NVIDIA's vGPU host driver on a simulated machine: mediated devices on a T4, a type on each VF of an L40S."""

import errno
import re

from agent.gpu.sim.description import Card
from agent.host import pci
from agent.host.pci import DEVICES
from agent.sim.machine import Machine
from agent.sim.tree import refuse

_MDEVS = "/sys/bus/mdev/devices"
# Id, name, and how many fit.
_MEDIATED = {"nvidia-222": ("GRID T4-1Q", 16), "nvidia-233": ("GRID T4-8Q", 2)}
_PER_VF = {"1152": ("NVIDIA L40S-12Q", 4), "1154": ("NVIDIA L40S-24Q", 2)}


class Vgpus:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine

    def refresh(self, card: Card) -> None:
        """A card takes one type at a time."""
        machine, path = self._machine, f"{DEVICES}/{card.pci_address}"
        machine.bus.load_module("vfio-pci")
        if not card.board.total_vfs:
            made = [machine.link(f"{path}/{name}/mdev_type") for name in machine.entries(path) or () if len(name) == 36]
            for kind, (name, most) in _MEDIATED.items():
                left = most - len(made) if set(made) <= {kind} else 0
                files = {"name": name, "description": f"max_instance={most}", "available_instances": left, "create": ""}
                machine.put(f"{path}/mdev_supported_types/{kind}", **files)
        vfs = pci.virtual_functions(machine, card.pci_address).values()
        types = {vf: machine.read_optional(f"{DEVICES}/{vf}/nvidia/current_vgpu_type") or "0" for vf in vfs}
        used = [kind for kind in types.values() if kind != "0"]
        fitting = [
            f"{kind}  : {name}" for kind, (name, most) in _PER_VF.items() if set(used) <= {kind} and len(used) < most
        ]
        for vf, kind in types.items():
            listed = "\n".join(["ID    : vGPU Name", *(fitting if kind == "0" else ())])
            machine.put(f"{DEVICES}/{vf}/nvidia", current_vgpu_type=kind, creatable_vgpu_types=listed)

    def write(self, path: str, value: str) -> bool:
        machine = self._machine
        if not machine.exists(path):
            return False
        if found := re.fullmatch(rf"({DEVICES}/([^/]+))/mdev_supported_types/([^/]+)/create", path):
            if machine.read(f"{path.removesuffix('create')}available_instances") == "0":
                raise refuse(errno.ENOSPC)
            if not re.fullmatch(r"[-0-9a-f]{36}", value) or machine.exists(f"{_MDEVS}/{value}"):
                raise refuse(errno.EINVAL)
            address, place, group = found[2], f"{found[1]}/{value}", machine.next_number("iommu_group")
            machine.put(place, remove="", sim_parent=address)
            machine.symlink(f"{place}/mdev_type", path.removesuffix("/create"))
            machine.symlink(f"{place}/iommu_group", f"/sys/kernel/iommu_groups/{group}")
            machine.symlink(f"{_MDEVS}/{value}", place)
            machine.device_node(f"/dev/vfio/{group}")
        elif found := re.fullmatch(rf"{_MDEVS}/([^/]+)/remove", path):
            address = machine.read(f"{_MDEVS}/{found[1]}/sim_parent")
            machine.remove(f"/dev/vfio/{machine.link(f'{_MDEVS}/{found[1]}/iommu_group')}")
            machine.remove(f"{_MDEVS}/{found[1]}")
            machine.remove(f"{DEVICES}/{address}/{found[1]}")
        elif found := re.fullmatch(rf"({DEVICES}/([^/]+)/nvidia)/current_vgpu_type", path):
            if value != "0" and f"\n{value} " not in machine.read(f"{found[1]}/creatable_vgpu_types"):
                raise refuse(errno.EINVAL)
            address, node = pci.parent(machine, found[2]) or "", f"/dev/vfio/{pci.iommu_group(machine, found[2])}"
            machine.put(found[1], current_vgpu_type=value)
            (machine.remove if value == "0" else machine.device_node)(node)
        else:
            return False
        self.refresh(machine.card(address))
        machine.emit(address)
        return True
