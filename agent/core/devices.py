"""Devices and pools, free of any one kubelet API."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True, kw_only=True)
class PciFunction:
    """A function's identity, which can be read even while its driver is stuck."""

    address: str
    vendor: str
    device: str
    pci_class: str  # Six hex digits; the first two are the base class.


@dataclass(frozen=True, slots=True, kw_only=True)
class DeviceNode:
    path: str
    host_path: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Device:
    """One thing that a container can be given."""

    id: str  # The same after a reboot: kubelet stores it.
    resource: str
    card: str
    policy: str
    terms: Hashable = None  # What its holder was promised. A change to this disturbs the device.
    problem: str = ""  # Why it is unhealthy.
    may_vanish: bool = False  # Someone else decides whether it exists. Otherwise its absence is a fault.
    numa_node: int | None = None
    nodes: tuple[DeviceNode, ...] = ()
    details: Mapping[str, Any] = field(default_factory=dict)  # For its family's `environment`.
    network_info: Mapping[str, Any] | None = None  # The device-info file that Multus reads.


def pack(free: Sequence[Device], required: Sequence[Device], size: int) -> list[Device]:
    """Choose devices from as few cards, then NUMA nodes, as possible, leaving whole cards for larger requests."""
    chosen = list(required)
    taken = {device.id for device in required}
    cards: dict[str, list[Device]] = {}
    for device in sorted(free, key=lambda device: device.id):
        if device.id not in taken:
            cards.setdefault(device.card, []).append(device)

    def rank(card: str) -> tuple[bool, bool, bool, int, str]:
        spare = len(cards[card]) - (size - len(chosen))
        same_card = any(device.card == card for device in chosen)
        same_numa = any(device.numa_node == cards[card][0].numa_node for device in chosen)
        return not same_card, not same_numa, spare < 0, abs(spare), card

    while cards and len(chosen) < size:
        chosen += cards.pop(min(cards, key=rank))[: size - len(chosen)]
    return chosen


@dataclass(frozen=True, slots=True, kw_only=True)
class Pool:
    resource: str
    devices: Mapping[str, Device]
    cdi_kind: str
    environment: Callable[[Sequence[Device]], dict[str, str]] = field(compare=False)
    prefer: Callable[[Sequence[Device], Sequence[Device], int], list[Device]] = pack
