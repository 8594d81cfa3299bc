"""AMD's and Intel's drivers on a simulated machine: DRM nodes, kfd and compute partitions."""

import errno

from agent.gpu.api import PARTITIONS
from agent.gpu.sim.description import Card
from agent.host.pci import DEVICES
from agent.sim.machine import Machine
from agent.sim.tree import refuse

_TOPOLOGY = "/sys/class/kfd/kfd/topology/nodes"
_MODES = ("SPX", "DPX", "QPX", "CPX")
_XCPS = 7


class Drm:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine

    def attach(self, address: str) -> None:
        for name in self._add_nodes(f"{DEVICES}/{address}"):
            link = f"/dev/dri/by-path/pci-{address}-{'card' if 'card' in name else 'render'}"
            self._machine.symlink(link, f"/dev/dri/{name}")

    def detach(self, address: str) -> None:
        machine = self._machine
        for name in machine.entries(f"{DEVICES}/{address}/drm") or ():
            machine.remove(f"/dev/dri/{name}")
        for path in (f"{DEVICES}/{address}/drm", *(f"/dev/dri/by-path/pci-{address}-{n}" for n in ("card", "render"))):
            machine.remove(path)

    def _add_nodes(self, device: str) -> tuple[str, str]:
        number = next(n for n in range(1024) if not self._machine.exists(f"/dev/dri/card{n}"))
        for name in (names := (f"card{number}", f"renderD{128 + number}")):
            self._machine.put(f"{device}/drm/{name}")
            self._machine.device_node(f"/dev/dri/{name}")
        return names

    def _xcps(self, card: Card, index: int) -> list[str]:
        return [f"/sys/devices/platform/amdgpu_xcp{card.xcp_separator}{index * _XCPS + n}" for n in range(_XCPS)]

    def attach_amd(self, card: Card, index: int) -> None:
        machine = self._machine
        if not machine.exists("/dev/kfd"):
            machine.device_node("/dev/kfd")
        machine.put(f"{_TOPOLOGY}/0", properties="cpu_cores_count 64\nlocation_id 0\ndomain 0\ndrm_render_minor 0")
        files = {"available_compute_partition": ", ".join(_MODES), "current_memory_partition": "NPS1"}
        machine.put(f"{DEVICES}/{card.pci_address}", **files)
        for path in self._xcps(card, index):
            if not machine.exists(path):
                self._add_nodes(path)
        self.partition(card, index, "SPX")

    def partition(self, card: Card, index: int, mode: str | None) -> None:
        machine, path = self._machine, f"{DEVICES}/{card.pci_address}"
        if mode and mode not in _MODES:
            raise refuse(errno.EINVAL)
        domain, bus, slot = (int(part, 16) for part in card.pci_address[:-2].split(":"))
        for n, device in enumerate([path, *self._xcps(card, index)]):
            machine.remove(node := f"{_TOPOLOGY}/{1 + index * 8 + n}")
            if mode and n < PARTITIONS[mode]:
                minor = (machine.entries(f"{device}/drm") or [""])[-1].removeprefix("renderD")
                machine.put(
                    node,
                    properties=f"location_id {bus << 8 | slot << 3 | n}\ndomain {domain}\ndrm_render_minor {minor}",
                )
        machine.put(path, current_compute_partition=mode or "")
        machine.emit(card.pci_address)
