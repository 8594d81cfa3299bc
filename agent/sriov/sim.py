"""Simulated NICs: their network interfaces in sysfs, and the kernel's answers about them over netlink."""

import errno
import ipaddress
import re
import socket
import struct
from typing import Annotated, Any, ClassVar

from msgspec import Meta, field
from msgspec.structs import replace
from pyroute2.netlink import GENL_ID_CTRL, NETLINK_GENERIC, NETLINK_ROUTE, ctrlmsg, rtnl
from pyroute2.netlink.rtnl.ifaddrmsg import ifaddrmsg
from pyroute2.netlink.rtnl.ifinfmsg import IFF_UP, ifinfmsg
from pyroute2.netlink.rtnl.rtmsg import rtmsg

from agent.core.errors import InputError
from agent.core.meta import Model
from agent.core.pci import pci_address, pci_id
from agent.host import pci
from agent.host.links import NO_MAC, DevlinkMessage, decode, encode
from agent.host.pci import DEVICES
from agent.sim.bus import Function
from agent.sim.faults import before_write
from agent.sim.machine import Hardware
from agent.sim.tree import refuse

_NET = "/sys/class/net"
_INDEXES = "/sim/volatile/ifindex"
_DEVLINK_FAMILY = 21
_MIN_MTU, _MAX_MTU = 68, 9702
_STATIC = 4


class Nic(Model, frozen=True, kw_only=True):
    name: str
    pci_address: str
    vendor: str = "8086"
    device_id: str = field(default="158b", name="deviceID")
    vf_device_id: str = field(default="154c", name="vfDeviceID")
    driver: str = "i40e"
    vf_driver: str = "iavf"
    total_vfs: Annotated[int, Meta(ge=0, le=256)] = 64
    num_vfs: Annotated[int, Meta(ge=0)] = 0
    numa_node: Annotated[int, Meta(ge=-1)] = 0
    mtu: Annotated[int, Meta(ge=_MIN_MTU, le=_MAX_MTU)] = 1500
    up: bool = True
    alt_names: tuple[str, ...] = ()
    acs: bool = True
    admin_macs: bool = True
    rdma: bool = False
    switchdev: bool = False


class Nics(Hardware):
    card_type: ClassVar[type] = Nic

    @staticmethod
    def check(card: Nic, field: str) -> Nic:
        for key, name in (("name", card.name), ("driver", card.driver), ("vfDriver", card.vf_driver or "none")):
            if not re.fullmatch(r"[A-Za-z][-\w]{0,14}", name, re.ASCII):
                raise InputError(
                    f"{name!r} is not a name", field=f"{field}.{key}", remedy="use 1 to 15 letters and digits"
                )
        if card.num_vfs > card.total_vfs:
            raise InputError("it is more than totalVfs", field=f"{field}.numVfs", remedy="lower it")
        return replace(
            card,
            pci_address=pci_address(card.pci_address, f"{field}.pciAddress"),
            vendor=pci_id(card.vendor, f"{field}.vendor"),
            device_id=pci_id(card.device_id, f"{field}.deviceID"),
            vf_device_id=pci_id(card.vf_device_id, f"{field}.vfDeviceID"),
        )

    @staticmethod
    def function(card: Nic) -> Function:
        return Function(
            address=card.pci_address,
            vendor=card.vendor,
            device=card.device_id,
            pci_class="020000",
            driver=card.driver,
            numa_node=card.numa_node,
            total_vfs=card.total_vfs,
            vf_device=card.vf_device_id,
            vf_driver=card.vf_driver,
            isolates_vfs=card.acs,
        )

    @staticmethod
    def names(card: Nic) -> tuple[str, ...]:
        return (card.name,)

    def power_on(self, card: Nic) -> None:
        if card.num_vfs:
            self._machine.bus.write(f"{DEVICES}/{card.pci_address}/sriov_numvfs", str(card.num_vfs))

    def driver_changed(self, address: str, *, bound: bool) -> None:
        machine = self._machine
        if not bound:
            for name in machine.entries(f"{DEVICES}/{address}/net") or ():
                self._remove_link(name)
            for verbs in machine.entries(f"{DEVICES}/{address}/infiniband_verbs") or ():
                machine.remove(f"/dev/infiniband/{verbs}")
            for directory in ("net", "infiniband", "infiniband_verbs", "sim_in_pod"):
                machine.remove(f"{DEVICES}/{address}/{directory}")
            return
        if machine.card(pci.parent(machine, address) or address).rdma:
            self._add_rdma(address)
        if nic := machine.card(address):
            self._add_link(address, nic.name, mtu=nic.mtu, up=nic.up)
        else:
            self.return_to_host(address)

    def _add_rdma(self, address: str) -> None:
        machine, number, mac = (
            self._machine,
            self._machine.next_number("rdma"),
            self._admin_mac(address).replace(":", ""),
        )
        guid = f"{mac[:4]}:{mac[4:6]}00:00{mac[6:8]}:{mac[8:]}"
        machine.put(f"{DEVICES}/{address}/infiniband/rdma{number}", node_guid=guid)
        machine.put(f"{DEVICES}/{address}/infiniband_verbs/uverbs{number}", ibdev=f"rdma{number}")
        machine.device_node(f"/dev/infiniband/uverbs{number}")

    # Ways to tamper with a NIC.

    def set_carrier(self, name: str, *, present: bool) -> bool:
        if found := name in (self._machine.entries(_NET) or ()):
            self._update(name, cable=int(present))
        return found

    def add_address(self, name: str, address: str) -> None:
        with self._machine.locked():
            self._update(self._existing(name), sim_address=ipaddress.ip_interface(address))

    def add_route(self, name: str, destination: str) -> None:
        with self._machine.locked():
            self._update(self._existing(name), sim_route=ipaddress.ip_network(destination), flags="0x1003")

    def count_traffic(self, address: str, size: int) -> None:
        """One packet each way."""
        with self._machine.locked():
            self._machine.put(f"{DEVICES}/{address}", sim_bytes=size)

    def move_to_pod(self, address: str) -> None:
        """As a CNI plugin does: the interface and any RDMA device leave this namespace, and an empty net/ stays."""
        with self._machine.locked():
            self._rename(address, "infiniband", "sim_in_pod")
            for name in self._machine.entries(f"{DEVICES}/{address}/net") or ():
                self._remove_link(name)
            self._machine.emit(address)

    def return_to_host(self, address: str) -> None:
        with self._machine.locked():
            self._rename(address, "sim_in_pod", "infiniband")
            pf = self._machine.card(pci.parent(self._machine, address) or "")
            function = self.function(pf)
            index = next(i for i in range(pf.total_vfs) if function.vf_address(i) == address)
            self._add_link(address, f"{pf.name}v{index}", mtu=1500, up=False)

    def _rename(self, address: str, old: str, new: str) -> None:
        if self._machine.exists(f"{DEVICES}/{address}/{old}"):
            self._machine.move(f"{DEVICES}/{address}/{old}", f"{DEVICES}/{address}/{new}")

    def _existing(self, name: str) -> str:
        if name not in (self._machine.entries(_NET) or ()):
            raise refuse(errno.ENODEV)
        return name

    def _add_link(self, address: str, name: str, *, mtu: int, up: bool) -> None:
        machine, staging = self._machine, "/sim/volatile/link"
        index = machine.next_number("ifindex") + 1
        mac = self._admin_mac(address)
        if mac == NO_MAC:  # A VF with no admin MAC makes one up each time that its driver binds.
            mac = "02:00:" + ":".join(f"{byte:02x}" for byte in index.to_bytes(4))
        machine.put(staging, ifindex=index, address=mac, mtu=mtu, type=1, cable=1, flags="0x1003" if up else "0x1002")
        machine.put(staging, carrier=int(up), speed=25000 if up else -1, sim_function=address)
        machine.move(staging, f"{DEVICES}/{address}/net/{name}")
        machine.symlink(f"{_NET}/{name}", f"{DEVICES}/{address}/net/{name}")
        machine.put(_INDEXES, **{str(index): name})
        machine.emit(address)

    def _remove_link(self, name: str) -> None:
        machine = self._machine
        address, index = machine.read(f"{_NET}/{name}/sim_function"), machine.read(f"{_NET}/{name}/ifindex")
        for path in (f"{_INDEXES}/{index}", f"{_NET}/{name}", f"{DEVICES}/{address}/net/{name}"):
            machine.remove(path)

    def _update(self, name: str, **files: object) -> None:
        machine, path = self._machine, f"{_NET}/{name}"
        machine.put(path, **files)
        carrier = bool(int(machine.read(f"{path}/flags"), 16) & IFF_UP) and machine.read(f"{path}/cable") == "1"
        machine.put(path, carrier=int(carrier), speed=25000 if carrier else -1)
        machine.emit(int(machine.read(f"{path}/ifindex")))

    def _admin_mac(self, address: str) -> str:
        return self._machine.read_optional(f"{DEVICES}/{address}/sim_admin_mac") or NO_MAC

    # Netlink.

    def netlink(self, protocol: int, request: bytes) -> list[bytes] | None:
        kind = struct.unpack_from("=H", request, 4)[0]
        if protocol == NETLINK_GENERIC and kind == GENL_ID_CTRL:
            return [encode(ctrlmsg, kind, 0, {"CTRL_ATTR_FAMILY_ID": _DEVLINK_FAMILY})]
        if protocol == NETLINK_GENERIC and kind == _DEVLINK_FAMILY:
            nic = self._machine.card(decode(DevlinkMessage, request).get_attr("DEV_NAME"))
            if nic is None:
                raise refuse(errno.ENODEV)
            return [encode(DevlinkMessage, kind, 0, {"ESWITCH_MODE": int(nic.switchdev)})]
        if protocol != NETLINK_ROUTE:
            return None
        if kind == rtnl.RTM_GETLINK:
            return [self._get_link(decode(ifinfmsg, request))]
        if kind == rtnl.RTM_SETLINK:
            self._set_link(decode(ifinfmsg, request))
            return []
        if kind == rtnl.RTM_GETADDR:
            return self._addresses()
        return self._routes(decode(rtmsg, request)) if kind == rtnl.RTM_GETROUTE else None

    def _name(self, index: int) -> str:
        name = self._machine.read_optional(f"{_INDEXES}/{index}")
        if name is None:
            raise refuse(errno.ENODEV)
        return name

    def _get_link(self, request: Any) -> bytes:
        name = self._name(request["index"])
        address = self._machine.read(f"{_NET}/{name}/sim_function")
        nic, mask = self._machine.card(address), request.get_attr("IFLA_EXT_MASK") or 0
        body = struct.pack("=BxHiII", 0, 1, request["index"], 0, 0) + _attribute(3, f"{name}\0".encode())
        if nic and nic.admin_macs and mask & 1:
            vfs = pci.virtual_functions(self._machine, address).items()
            body += _attribute(22, b"".join(self._vf_info(*vf, statistics=not mask & 8) for vf in vfs))
        if nic and nic.alt_names:
            body += _attribute(52, b"".join(_attribute(53, f"{alt}\0".encode()) for alt in nic.alt_names))
        return struct.pack("=IHHII", 16 + len(body), rtnl.RTM_NEWLINK, 0, 0, 0) + body

    def _vf_info(self, index: int, address: str, *, statistics: bool) -> bytes:
        info = _attribute(1, struct.pack("=I32s", index, bytes.fromhex(self._admin_mac(address).replace(":", ""))))
        if statistics:
            size = int(self._machine.read_optional(f"{DEVICES}/{address}/sim_bytes") or 0)
            counts = (bool(size), bool(size), size, size)  # Packets, then bytes; each in, then out.
            info += _attribute(8, b"".join(_attribute(n, struct.pack("=Q", count)) for n, count in enumerate(counts)))
        return _attribute(1, info)

    def _set_link(self, request: Any) -> None:
        machine, name = self._machine, self._name(request["index"])
        if mtu := request.get_attr("IFLA_MTU"):
            before_write(machine, f"link {name} mtu {mtu}")
            if not _MIN_MTU <= mtu <= _MAX_MTU:
                raise refuse(errno.EINVAL)
            with machine.locked():
                self._update(name, mtu=mtu)
        if request["change"] & IFF_UP:
            up = request["flags"] & IFF_UP
            before_write(machine, f"link {name} {'up' if up else 'down'}")
            with machine.locked():
                self._update(name, flags=hex(0x1002 | up))
        if wanted := request.get_nested("IFLA_VFINFO_LIST", "IFLA_VF_INFO", "IFLA_VF_MAC"):
            before_write(machine, f"link {name} vf {wanted['vf']} mac {wanted['mac']}")
            with machine.locked():
                pf = machine.read(f"{_NET}/{name}/sim_function")
                if not (machine.card(pf) and machine.card(pf).admin_macs):
                    raise refuse(errno.EOPNOTSUPP)
                vf = machine.link(f"{DEVICES}/{pf}/virtfn{wanted['vf']}")
                if vf is None or int(wanted["mac"][:2], 16) & 1:
                    raise refuse(errno.EINVAL)
                machine.put(f"{DEVICES}/{vf}", sim_admin_mac=wanted["mac"])

    def _addresses(self) -> list[bytes]:
        replies = []
        for name in self._machine.entries(_NET) or ():
            if text := self._machine.read_optional(f"{_NET}/{name}/sim_address"):
                address = ipaddress.ip_interface(text)
                header = {
                    "family": socket.AF_INET if address.version == 4 else socket.AF_INET6,
                    "prefixlen": address.network.prefixlen,
                    "scope": 253 if address.is_link_local else 0,
                    "index": int(self._machine.read(f"{_NET}/{name}/ifindex")),
                }
                replies.append(encode(ifaddrmsg, rtnl.RTM_NEWADDR, 0, {"IFA_ADDRESS": str(address.ip)}, **header))
        return replies

    def _routes(self, request: Any) -> list[bytes]:
        index = request.get_attr("RTA_OIF")
        text = self._machine.read_optional(f"{_NET}/{self._name(index)}/sim_route")
        network = ipaddress.ip_network(text) if text else None
        if network is None or (network.version == 4) != (request["family"] == socket.AF_INET):
            return []
        attributes = {"RTA_OIF": index, "RTA_DST": str(network.network_address)}
        header = {"family": request["family"], "dst_len": network.prefixlen, "table": 254, "proto": _STATIC}
        return [encode(rtmsg, rtnl.RTM_NEWROUTE, 0, attributes, **header)]


def _attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("=HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)
