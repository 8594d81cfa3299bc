"""Reads one NIC from sysfs and netlink."""

import errno
import re
from dataclasses import dataclass, replace

from pyroute2.netlink.rtnl.ifinfmsg import IFF_UP

from agent.core.devices import PciFunction
from agent.core.errors import DeviceError
from agent.host import links, pci
from agent.host.base import Host
from agent.host.pci import BUS, DEVICES, USERSPACE_DRIVERS, VFIO
from agent.sriov.node import rdma
from agent.sriov.node.rdma import Rdma

ETHERNET_MTU = 1500
# Those that VFs may need, and what shows that each is loaded.
MODULES = {
    VFIO: f"{BUS}/drivers/{VFIO}",
    "vhost_net": "/sys/class/misc/vhost-net",
    "rdma_ucm": "/sys/class/misc/rdma_cm",
}
_LINK_TYPES = {"1": "ETH", "32": "IB"}


@dataclass(frozen=True, slots=True, kw_only=True)
class Link:
    name: str
    index: int
    mac: str
    mtu: int
    up: bool
    host_use: str = ""  # How the host's own network depends on it.


@dataclass(frozen=True, slots=True, kw_only=True)
class Vf:
    index: int
    address: str
    device_id: str = ""
    driver: str = ""
    override: str = ""
    link: Link | None = None
    in_pod: bool = False  # Its interface is in another network namespace.
    admin_mac: str | None = None  # None if the PF's driver does not say.
    iommu_group: str | None = None
    group_mates: tuple[str, ...] = ()
    group_node: str = ""
    other_nodes: tuple[str, ...] = ()
    rdma: Rdma | None = None

    @property
    def on_kernel_driver(self) -> bool:
        return bool(self.driver) and self.driver not in USERSPACE_DRIVERS


@dataclass(frozen=True, slots=True, kw_only=True)
class Pf:
    address: str
    vendor: str
    device_id: str
    driver: str
    link: Link
    link_type: str
    alt_names: tuple[str, ...]
    carrier: bool
    speed: int | None
    switchdev: bool
    numa_node: int | None
    total_vfs: int
    num_vfs: int
    vfs: tuple[Vf, ...]
    autoprobe: bool
    has_iommu: bool
    has_rdma: bool
    modules: frozenset[str]  # Those that VFs may need and that are loaded.


def observe(host: Host, function: PciFunction) -> Pf:
    return pci.read_steadily(host, function.address, "NIC", lambda: _read_pf(host, function.address))


def read_link(host: Host, address: str) -> Link | None:
    """Read below the function's own directory, where a rename gives an error and never another device's values."""
    names = host.entries(f"{DEVICES}/{address}/net") or []
    if not names:
        return None
    # In switchdev mode, representors share the directory with the uplink, whose port is p0, p1...
    name = next((n for n in names if len(names) > 1 and _is_uplink(host, f"{DEVICES}/{address}/net/{n}")), names[0])
    path = f"{DEVICES}/{address}/net/{name}"
    upper = next((e.removeprefix("upper_") for e in host.entries(path) or () if e.startswith("upper_")), None)
    return Link(
        name=name,
        index=_number(host, f"{path}/ifindex"),
        mac=host.read(f"{path}/address"),
        mtu=_number(host, f"{path}/mtu"),
        up=bool(_number(host, f"{path}/flags") & IFF_UP),
        host_use=f"carries the host interface {upper}" if upper else "",
    )


def _number(host: Host, path: str) -> int:
    text = host.read(path)
    try:
        return int(text, 0)
    except ValueError:
        raise OSError(errno.EBADMSG, f"{text[:20]!r} is not a number", path) from None


def _if_known(host: Host, path: str) -> str:
    """For attributes that drivers refuse to show while the link is down, or at all."""
    try:
        return host.read(path)
    except OSError as error:
        if error.errno in (errno.EINVAL, errno.EOPNOTSUPP) or (
            error.errno == errno.ENOENT and host.exists(path.rpartition("/")[0])
        ):
            return ""
        raise


def _is_uplink(host: Host, path: str) -> bool:
    return re.fullmatch(r"p[0-9]+", _if_known(host, f"{path}/phys_port_name")) is not None


def _read_pf(host: Host, address: str) -> Pf:
    path = f"{DEVICES}/{address}"
    vendor, device_id, _ = (pci.read_id(host, address, name) for name in ("vendor", "device", "class"))
    total_vfs = _number(host, f"{path}/sriov_totalvfs")
    driver, link = pci.driver(host, address), read_link(host, address)
    if not driver:
        raise DeviceError(address, "use the NIC", "it has no driver", remedy="load its kernel driver")
    if link is None:
        reason = f"it is on {driver} with no interface in the host's network namespace"
        raise DeviceError(address, "use the NIC", reason, remedy="give it back to its kernel driver and to the host")
    details = links.details(host, link.index)
    vfs = [_read_vf(host, i, vf, details.vf_macs.get(i)) for i, vf in pci.virtual_functions(host, address).items()]
    addresses = links.addresses(host, {link.index, *(vf.link.index for vf in vfs if vf.link)})
    speed = _if_known(host, f"{path}/net/{link.name}/speed")
    return Pf(
        address=address,
        vendor=vendor,
        device_id=device_id,
        driver=driver,
        link=_with_host_use(host, link, addresses),
        link_type=_LINK_TYPES.get(host.read(f"{path}/net/{link.name}/type"), ""),
        alt_names=details.alt_names,
        carrier=_if_known(host, f"{path}/net/{link.name}/carrier") == "1",
        speed=int(speed) if speed.isdecimal() else None,
        switchdev=links.is_switchdev(host, address),
        numa_node=pci.numa_node(host, address),
        total_vfs=total_vfs,
        num_vfs=_number(host, f"{path}/sriov_numvfs"),
        vfs=tuple(replace(vf, link=_with_host_use(host, vf.link, addresses)) if vf.link else vf for vf in vfs),
        autoprobe=host.read_optional(f"{path}/sriov_drivers_autoprobe") != "0",
        # Whether the IOMMU works shows in its groups, however the kernel's arguments are spelt.
        has_iommu=pci.iommu_group(host, address) is not None
        or host.read_optional("/sys/module/vfio/parameters/enable_unsafe_noiommu_mode") == "Y",
        has_rdma=host.exists(f"{path}/infiniband"),
        modules=frozenset(name for name, sign in MODULES.items() if host.exists(sign)),
    )


def _read_vf(host: Host, index: int, address: str, admin_mac: str | None) -> Vf:
    driver, link, group = pci.driver(host, address), read_link(host, address), pci.iommu_group(host, address)
    userspace = driver in USERSPACE_DRIVERS
    return Vf(
        index=index,
        address=address,
        device_id=pci.read_id(host, address, "device"),
        driver=driver,
        override=pci.override(host, address),
        link=link,
        in_pod=link is None and bool(driver) and not userspace and host.exists(f"{DEVICES}/{address}/net"),
        admin_mac=admin_mac,
        iommu_group=group,
        group_mates=pci.group_mates(host, address) if group else (),
        group_node=pci.vfio_group_node(host, address, group) if group and driver == VFIO else "",
        other_nodes=pci.userspace_nodes(host, address) if userspace else (),
        rdma=rdma.read(host, address),
    )


def _with_host_use(host: Host, link: Link, addresses: dict[int, str]) -> Link:
    if link.index in addresses:
        return replace(link, host_use=f"carries the host address {addresses[link.index]}")
    if link.up and not link.host_use and (destination := links.route(host, link.index)):
        return replace(link, host_use=f"carries the host route {destination}")
    return link
