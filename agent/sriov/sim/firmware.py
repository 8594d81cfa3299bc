"""A Mellanox card's settings, and mstconfig. Both ports of a card share them."""

import errno
from collections.abc import Sequence

from agent.sim.machine import Machine
from agent.sriov.sim.description import Nic

_NEXT, _CURRENT = "/sim/firmware", "/sim/volatile/firmware"
_SPELT = {"SRIOV_EN": ("False(0)", "True(1)"), "LINK_TYPE": ("", "IB(1)", "ETH(2)"), "INTERNAL_": ("ECPF(0)", "CPU(1)")}


def _defaults(nic: Nic) -> dict[str, int]:
    link_type = 1 if nic.link_type == "IB" else 2
    dpu = {"INTERNAL_CPU_MODEL": 1, "INTERNAL_CPU_ESWITCH_MANAGER": 0} if nic.dpu else {}
    counts = {"SRIOV_EN": int(nic.total_vfs > 0), "NUM_OF_VFS": nic.total_vfs}
    return counts | {"LINK_TYPE_P1": link_type, "LINK_TYPE_P2": link_type} | dpu


def _read(machine: Machine, nic: Nic, where: str) -> dict[str, int]:
    place = f"{where}/{nic.pci_address[:-2]}"
    return _defaults(nic) | {key: int(machine.read(f"{place}/{key}")) for key in machine.entries(place) or ()}


def load(machine: Machine, nic: Nic) -> dict[str, int]:
    """Those in force, which are read once in each boot."""
    if nic.vendor != "15b3":
        return _defaults(nic)
    if not machine.exists(place := f"{_CURRENT}/{nic.pci_address[:-2]}"):
        machine.put(place, **_read(machine, nic, _NEXT))
    return _read(machine, nic, _CURRENT)


def is_infiniband(machine: Machine, nic: Nic) -> bool:
    return load(machine, nic).get(f"LINK_TYPE_P{int(nic.pci_address[-1]) + 1}", 1 + (nic.link_type != "IB")) == 1


def mstconfig(machine: Machine, argv: Sequence[str]) -> str:
    nic = machine.card(argv[argv.index("-d") + 1])
    if not isinstance(nic, Nic) or nic.vendor != "15b3":
        raise OSError(errno.EIO, "-E- Failed to open the device")
    columns = (_defaults(nic), load(machine, nic), _read(machine, nic, _NEXT))
    if "set" in argv:
        changes = dict(each.split("=") for each in argv[argv.index("set") + 1 :])
        if changes.keys() - columns[0].keys() or int(changes.get("NUM_OF_VFS", 0)) > 127:
            raise OSError(errno.EIO, "-E- The value is out of range")
        machine.put(f"{_NEXT}/{nic.pci_address[:-2]}", **changes)
        return ""
    lines = ["Configurations:   Default   Current   Next Boot"]
    for key in columns[0]:
        values, names = [each[key] for each in columns], _SPELT.get(key[:9])
        mark = "*" if len(set(values)) > 1 else " "
        lines.append(f"{mark}       {key:40}" + "".join(f"{names[v] if names else v!s:20}" for v in values))
    return "\n".join(lines)
