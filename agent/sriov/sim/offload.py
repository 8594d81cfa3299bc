"""The eswitch, its representors, and vDPA. It refuses each driver's wrong order."""

import errno
import struct

from agent.host import pci
from agent.host.netlink import attribute, nested, number, text
from agent.host.pci import DEVICES
from agent.sim.faults import before_write
from agent.sim.machine import Machine
from agent.sim.tree import refuse
from agent.sriov.sim import interfaces
from agent.sriov.sim.description import Nic

VDPA = "/sys/bus/vdpa"


def is_switchdev(machine: Machine, address: str) -> bool:
    return machine.read_optional(f"{DEVICES}/{address}/sim_switchdev") == "1"


def keep_representors(machine: Machine, nic: Nic) -> None:
    address, port = nic.pci_address, nic.pci_address[-1]
    indexes = pci.virtual_functions(machine, address) if is_switchdev(machine, address) else {}
    wanted = {f"{nic.name}_{index}": index for index in indexes}
    present = set(machine.entries(f"{DEVICES}/{address}/net") or ()) - {nic.name}
    for name in present - wanted.keys():
        interfaces.remove(machine, name)
    for name in wanted.keys() - present:
        interfaces.add(machine, address, name, phys_port_name=f"pf{port}vf{wanted[name]}")


def devlink(machine: Machine, command: int, given: dict[int, bytes]) -> bytes | None:
    nic = machine.card(address := text(given[2]))
    if not isinstance(nic, Nic):
        raise refuse(errno.ENODEV)
    if command == 51:
        return nested(101, attribute(103, "fw.app.name"), attribute(104, nic.ddp_profile))
    if not nic.eswitch:
        raise refuse(errno.EOPNOTSUPP)
    if command == 29:
        return attribute(25, struct.pack("=H", is_switchdev(machine, address)))
    if command == 39:
        before_write(machine, f"devlink {address} {text(given[81])} {text(given[86])}")
        if nic.driver != "mlx5_core" or is_switchdev(machine, address):
            raise refuse(errno.EOPNOTSUPP if nic.driver == "mlx5_core" else errno.EINVAL)
        return None
    before_write(machine, f"devlink {address} mode {'switchdev' if number(given[25]) else 'legacy'}")
    with machine.locked():
        vfs = pci.virtual_functions(machine, address).values()
        if any(nic.driver == "ice" or pci.driver(machine, vf) for vf in vfs):
            raise refuse(errno.EOPNOTSUPP if nic.driver == "ice" else errno.EBUSY)
        machine.put(f"{DEVICES}/{address}", sim_switchdev=number(given[25]))
        keep_representors(machine, nic)
        machine.emit(address)
    return None


def vdpa(machine: Machine, command: int, given: dict[int, bytes]) -> None:
    before_write(machine, f"vdpa {'add' if command == 3 else 'del'} {(name := text(given[4]))}")
    with machine.locked():
        if command != 3:
            remove_vdpa(machine, _parent(machine, name))
            return
        nic = machine.card(pci.parent(machine, address := text(given[2])) or "")
        if not (nic and nic.vdpa and pci.driver(machine, address) == nic.vf_driver):
            raise refuse(errno.ENODEV)
        if machine.exists(f"{VDPA}/devices/{name}"):
            raise refuse(errno.EEXIST)
        machine.put(path := f"{DEVICES}/{address}/{name}", sim_function=address)
        machine.symlink(f"{VDPA}/devices/{name}", path)
        for driver in (machine.entries(f"{VDPA}/drivers") or [])[:1]:  # Any that is loaded takes it at once.
            bind_vdpa(machine, name, driver)


def _parent(machine: Machine, name: str) -> str:
    if (address := machine.read_optional(f"{VDPA}/devices/{name}/sim_function")) is None:
        raise refuse(errno.ENODEV)
    return address


def bind_vdpa(machine: Machine, name: str, driver: str) -> None:
    place, serial = f"{_parent(machine, name)}/{name}", machine.next_number("vdpa")
    if machine.link(f"{DEVICES}/{place}/driver"):
        raise refuse(errno.EBUSY)
    machine.symlink(f"{DEVICES}/{place}/driver", f"{VDPA}/drivers/{driver}")
    if driver == "vhost_vdpa":
        machine.put(f"{DEVICES}/{place}/vhost-vdpa-{serial}")
        machine.device_node(f"/dev/vhost-vdpa-{serial}")
    else:
        interfaces.add(machine, f"{place}/virtio{serial}", f"vdpa{serial}")
    machine.emit(place.partition("/")[0])


def unbind_vdpa(machine: Machine, name: str) -> None:
    place = f"{_parent(machine, name)}/{name}"
    for entry in set(machine.entries(f"{DEVICES}/{place}") or ()) - {"sim_function"}:
        if entry.startswith("virtio"):
            interfaces.remove_all(machine, f"{place}/{entry}")
        machine.remove(f"{DEVICES}/{place}/{entry}")
        machine.remove(f"/dev/{entry}")
    machine.emit(place.partition("/")[0])


def remove_vdpa(machine: Machine, address: str) -> None:
    for name in machine.entries(f"{VDPA}/devices") or ():
        if _parent(machine, name) == address:
            unbind_vdpa(machine, name)
            machine.remove(f"{VDPA}/devices/{name}")
            machine.remove(f"{DEVICES}/{address}/{name}")
