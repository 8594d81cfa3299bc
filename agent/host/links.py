"""Network interfaces over netlink, always by index: udev may hand a name to another device at any moment."""

import errno
import socket
import struct
from collections.abc import Collection, Mapping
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


def details(host: Host, index: int) -> LinkDetails:
    attributes = {"IFLA_EXT_MASK": VFS_WITHOUT_STATISTICS}
    replies = host.netlink(NETLINK_ROUTE, encode(ifinfmsg, rtnl.RTM_GETLINK, NLM_F_REQUEST, attributes, index=index))
    if not replies:
        return LinkDetails()
    link, end = decode(ifinfmsg, replies[0]), _LINK_HEADERS
    # pyroute2 hands over an attribute that runs past the end as raw bytes, or with entries missing.
    while end + 4 <= len(replies[0]):
        end += max(4, (struct.unpack_from("=H", replies[0], end)[0] + 3) & ~3)
    if end != len(replies[0]):
        raise _cut_short()
    vfs, names = link.get_attr("IFLA_VFINFO_LIST"), link.get_attr("IFLA_PROP_LIST")
    macs = [vf.get_attr("IFLA_VF_MAC") for vf in vfs.get_attrs("IFLA_VF_INFO")] if vfs is not None else []
    return LinkDetails(
        alt_names=tuple(names.get_attrs("IFLA_ALT_IFNAME")) if names is not None else (),
        vf_macs={mac["vf"]: mac["mac"] for mac in macs if mac},
    )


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
