"""Network interfaces over netlink, always by index: udev may hand a name to another device at any moment."""

import errno
import socket
import struct
import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from pyroute2.netlink import (
    CTRL_CMD_GETFAMILY,
    GENL_ID_CTRL,
    NETLINK_GENERIC,
    NETLINK_ROUTE,
    NLM_F_ACK,
    NLM_F_DUMP,
    NLM_F_REQUEST,
    ctrlmsg,
    genlmsg,
    rtnl,
)
from pyroute2.netlink.rtnl.ifaddrmsg import ifaddrmsg
from pyroute2.netlink.rtnl.ifinfmsg import IFF_UP, ifinfmsg
from pyroute2.netlink.rtnl.rtmsg import rtmsg

from agent.host.base import Host

NO_MAC = "00:00:00:00:00:00"
DEVLINK_ESWITCH_GET = 29
# With statistics, the VF list outgrows its 16-bit length field near 222 VFs.
VFS_WITHOUT_STATISTICS = 1 | 8
VFS_WITH_STATISTICS = 1
IFLA_VF_STATS = 8
VF_COUNTERS = {0: "receive_packets", 1: "transmit_packets", 2: "receive_bytes", 3: "transmit_bytes"}
VF_COUNTERS |= {7: "receive_dropped", 8: "transmit_dropped"}
_IFLA_VFINFO_LIST, _IFLA_PROP_LIST, _IFLA_VF_MAC = 22, 52, 1
_ATTRIBUTE = struct.Struct("=HH")
_LINK_HEADERS = 32
_SCOPE_LINK, _TABLE_LOCAL, _PROTOCOL_KERNEL = 253, 255, 2


class DevlinkMessage(genlmsg):  # type: ignore[misc]
    nla_map = ((1, "BUS_NAME", "asciiz"), (2, "DEV_NAME", "asciiz"), (25, "ESWITCH_MODE", "uint16"))


@dataclass(frozen=True, slots=True, kw_only=True)
class LinkDetails:
    alt_names: tuple[str, ...] = ()
    vf_macs: Mapping[int, str] = field(default_factory=dict)  # Drivers leave out some VFs, or all.


def encode(message_class: Any, kind: int, flags: int, attributes: Mapping[str, object], /, **fields: object) -> bytes:
    message = message_class()
    message.update(fields)
    message["header"].update(type=kind, flags=flags)
    message["attrs"] = [[name, value] for name, value in attributes.items()]
    message.encode()
    return bytes(message.data)


def decode(message_class: Any, data: bytes) -> Any:
    if len(data) < 16 or struct.unpack_from("=I", data)[0] > len(data):
        raise _cut_short()
    message = message_class(data)
    try:
        message.decode()
    except Exception as error:  # pyroute2 passes on whatever its field parsers raise.
        raise _cut_short() from error
    return message


def _cut_short() -> OSError:
    return OSError(errno.EBADMSG, "the kernel's netlink reply was cut short")


def _attributes(data: bytes, start: int, end: int) -> Iterator[tuple[int, int, int]]:
    """Each one's type, and where its value starts and ends."""
    while start < end:
        length, kind = _ATTRIBUTE.unpack_from(data, start) if start + 4 <= end else (0, 0)
        if length < 4 or start + length > end:
            raise _cut_short()
        yield kind & 0x3FFF, start + 4, start + length
        start += (length + 3) & ~3


def _link_parts(host: Host, index: int, mask: int) -> tuple[list[str], list[dict[int, bytes]]]:
    """A link's alternative names, and each VF's attributes.

    Walked by hand: pyroute2 is slow over hundreds of VFs, and hands over a list that is cut short as if it were whole.
    """
    request = encode(ifinfmsg, rtnl.RTM_GETLINK, NLM_F_REQUEST, {"IFLA_EXT_MASK": mask}, index=index)
    names: list[str] = []
    vfs: list[dict[int, bytes]] = []
    for data in host.netlink(NETLINK_ROUTE, request)[:1]:
        if len(data) < _LINK_HEADERS or struct.unpack_from("=I", data)[0] > len(data):
            raise _cut_short()
        for kind, start, end in _attributes(data, _LINK_HEADERS, len(data)):
            if kind == _IFLA_PROP_LIST:
                names += (data[a:b].rstrip(b"\0").decode(errors="replace") for _, a, b in _attributes(data, start, end))
            elif kind == _IFLA_VFINFO_LIST:
                vfs += (
                    {k: data[a:b] for k, a, b in _attributes(data, *vf[1:])} for vf in _attributes(data, start, end)
                )
    return names, vfs


def details(host: Host, index: int) -> LinkDetails:
    names, vfs = _link_parts(host, index, VFS_WITHOUT_STATISTICS)
    macs = (vf[_IFLA_VF_MAC] for vf in vfs if _IFLA_VF_MAC in vf)
    return LinkDetails(alt_names=tuple(names), vf_macs={_number(mac[:4]): mac[4:10].hex(":") for mac in macs})


def traffic(host: Host, index: int) -> dict[int, dict[str, int]]:
    """Each VF's counters, which the PF keeps wherever the VF is. With too many VFs, the reply is cut short."""
    return {
        _number(vf[_IFLA_VF_MAC][:4]): {
            VF_COUNTERS[kind]: _number(data[a:b])
            for kind, a, b in _attributes(data, 0, len(data))
            if kind in VF_COUNTERS
        }
        for vf in _link_parts(host, index, VFS_WITH_STATISTICS)[1]
        if (data := vf.get(IFLA_VF_STATS)) and _IFLA_VF_MAC in vf
    }


def _number(data: bytes) -> int:
    return int.from_bytes(data, sys.byteorder)


def _set(host: Host, index: int, attributes: Mapping[str, object], **fields: object) -> None:
    request = encode(ifinfmsg, rtnl.RTM_SETLINK, NLM_F_REQUEST | NLM_F_ACK, attributes, index=index, **fields)
    host.netlink(NETLINK_ROUTE, request)


def set_mtu(host: Host, index: int, mtu: int) -> None:
    _set(host, index, {"IFLA_MTU": mtu})


def set_up(host: Host, index: int, *, up: bool) -> None:
    _set(host, index, {}, flags=IFF_UP if up else 0, change=IFF_UP)


def set_vf_mac(host: Host, index: int, vf: int, mac: str) -> None:
    info = {"attrs": [["IFLA_VF_MAC", {"vf": vf, "mac": mac}]]}
    _set(host, index, {"IFLA_VFINFO_LIST": {"attrs": [["IFLA_VF_INFO", info]]}})


def addresses(host: Host, indexes: Collection[int]) -> dict[int, str]:
    """One address of each of these interfaces that has any, other than the link-local one that IPv6 makes up."""
    found: dict[int, str] = {}
    for reply in host.netlink(NETLINK_ROUTE, encode(ifaddrmsg, rtnl.RTM_GETADDR, NLM_F_REQUEST | NLM_F_DUMP, {})):
        # kube-proxy may have thousands of addresses, so look at the header before decoding.
        family, prefix, _, scope, index = struct.unpack_from("=BBBBI", reply, 16)
        if index in indexes and (family, scope) != (socket.AF_INET6, _SCOPE_LINK):
            found.setdefault(index, f"{decode(ifaddrmsg, reply).get_attr('IFA_ADDRESS')}/{prefix}")
    return found


def route(host: Host, index: int) -> str | None:
    """The destination of one route through the interface, other than those that the kernel adds by itself."""
    for family in (socket.AF_INET, socket.AF_INET6):
        request = encode(rtmsg, rtnl.RTM_GETROUTE, NLM_F_REQUEST | NLM_F_DUMP, {"RTA_OIF": index}, family=family)
        for reply in host.netlink(NETLINK_ROUTE, request):
            found = decode(rtmsg, reply)
            hops = [found.get_attr("RTA_OIF"), *(hop["oif"] for hop in found.get_attr("RTA_MULTIPATH") or ())]
            if index in hops and found["table"] != _TABLE_LOCAL and found["proto"] != _PROTOCOL_KERNEL:
                return f"{found.get_attr('RTA_DST')}/{found['dst_len']}" if found["dst_len"] else "default"
    return None


def is_switchdev(host: Host, address: str) -> bool:
    try:
        name = {"CTRL_ATTR_FAMILY_NAME": "devlink"}
        request = encode(ctrlmsg, GENL_ID_CTRL, NLM_F_REQUEST, name, cmd=CTRL_CMD_GETFAMILY, version=1)
        for reply in host.netlink(NETLINK_GENERIC, request):
            family = decode(ctrlmsg, reply).get_attr("CTRL_ATTR_FAMILY_ID")
            device = {"BUS_NAME": "pci", "DEV_NAME": address}
            request = encode(DevlinkMessage, family, NLM_F_REQUEST, device, cmd=DEVLINK_ESWITCH_GET, version=1)
            return any(
                decode(DevlinkMessage, r).get_attr("ESWITCH_MODE") for r in host.netlink(NETLINK_GENERIC, request)
            )
    except OSError as error:
        # No devlink, no devlink device, no eswitch; or an unprivileged `discover`.
        if error.errno not in (errno.ENOENT, errno.ENODEV, errno.EOPNOTSUPP, errno.EPERM, errno.EINVAL):
            raise
    return False
