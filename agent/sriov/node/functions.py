"""Reads one PCI function's interface, driver and nodes. A `place` is a directory below the PCI bus."""

import errno
import re
from collections.abc import Collection
from dataclasses import replace

from agent.host import links, pci
from agent.host.base import Host
from agent.host.pci import DEVICES, USERSPACE_DRIVERS, VFIO
from agent.sriov.node import rdma, vdpa
from agent.sriov.node.nic import Link, Vf

IN_OVS = "carries the host interface ovs-system"
_LINK_TYPES = {"1": "ETH", "32": "IB"}


def number(host: Host, path: str) -> int:
    text = host.read(path)
    try:
        return int(text, 0)
    except ValueError:
        raise OSError(errno.EBADMSG, f"{text[:20]!r} is not a number", path) from None


def if_known(host: Host, path: str) -> str:
    """For attributes that drivers refuse to show while the link is down, or at all."""
    try:
        return host.read(path)
    except OSError as error:
        if error.errno in (errno.EINVAL, errno.EOPNOTSUPP) or (
            error.errno == errno.ENOENT and host.exists(path.rpartition("/")[0])
        ):
            return ""
        raise


def net_place(host: Host, address: str, driver: str) -> str:
    """virtio puts a device of its own between a function and its interface."""
    entries = host.entries(f"{DEVICES}/{address}") or () if driver == "virtio-pci" else ()
    return next((f"{address}/{entry}" for entry in entries if entry.startswith("virtio")), address)


def ports(host: Host, place: str) -> dict[str, str]:
    """Each interface's name, and its port's. In switchdev mode, representors share the directory with the uplink."""
    names = host.entries(f"{DEVICES}/{place}/net") or []
    return {n: if_known(host, f"{DEVICES}/{place}/net/{n}/phys_port_name") if len(names) > 1 else "" for n in names}


def read_link(host: Host, place: str) -> Link | None:
    """Read below the function's own directory, where a rename gives an error and never another device's values."""
    if not (found := ports(host, place)):
        return None
    name = next((name for name, port in found.items() if re.fullmatch(r"p[0-9]+", port)), min(found))
    path = f"{DEVICES}/{place}/net/{name}"
    upper = next((e.removeprefix("upper_") for e in host.entries(path) or () if e.startswith("upper_")), None)
    return Link(
        name=name,
        index=number(host, f"{path}/ifindex"),
        mac=host.read(f"{path}/address"),
        mtu=number(host, f"{path}/mtu"),
        up=bool(number(host, f"{path}/flags") & links.UP),
        host_use=f"carries the host interface {upper}" if upper else "",
    )


def link_type(host: Host, place: str, link: Link) -> str:
    return _LINK_TYPES.get(host.read(f"{DEVICES}/{place}/net/{link.name}/type"), "")


def read_vf(host: Host, index: int, address: str, vdpas: Collection[str]) -> Vf:
    driver, group = pci.driver(host, address), pci.iommu_group(host, address)
    userspace, place = driver in USERSPACE_DRIVERS, net_place(host, address, driver)
    link, device = read_link(host, place), vdpa.read(host, address, vdpas)
    in_pod = link is None and bool(driver) and not userspace and host.exists(f"{DEVICES}/{place}/net")
    return Vf(
        index=index,
        address=address,
        device_id=pci.read_id(host, address, "device"),
        driver=driver,
        override=pci.override(host, address),
        link=link,
        in_pod=in_pod or bool(device and device.net and host.entries(f"{DEVICES}/{device.net}/net") == []),
        iommu_group=group,
        group_mates=pci.group_mates(host, address) if group else (),
        group_node=pci.vfio_group_node(host, address, group) if group and driver == VFIO else "",
        other_nodes=pci.userspace_nodes(host, address) if userspace else (),
        rdma=rdma.read(host, address),
        vdpa=device,
    )


def host_uses(host: Host, found: Collection[Link]) -> dict[int, str]:
    """How the host's own network depends on each of these interfaces, by index."""
    addresses, uses = links.addresses(host, {link.index for link in found}), {}
    for link in found:
        if link.index in addresses:
            uses[link.index] = f"carries the host address {addresses[link.index]}"
        elif link.up and not link.host_use and (destination := links.route(host, link.index)):
            uses[link.index] = f"carries the host route {destination}"
    return uses


def with_host_use(vf: Vf, uses: dict[int, str]) -> Vf:
    if vf.link and vf.link.index in uses:
        return replace(vf, link=replace(vf.link, host_use=uses[vf.link.index]))
    return vf
