"""From a PF as it is, its spec and the record of our own changes, to steps. Pure."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from agent.core.errors import Refusal
from agent.core.family import Plan, Step
from agent.core.meta import Model
from agent.host.links import NO_MAC
from agent.host.pci import USERSPACE_DRIVERS, VFIO
from agent.sriov.api import Interface, VfGroup
from agent.sriov.node import refusals
from agent.sriov.node.inventory import ETHERNET_MTU, Link, Pf, Vf
from agent.sriov.node.steps import BindVf, ClearMac, LoadModule, PinMac, SetLinkState, SetMtu, SetVfCount, UnbindVf

_KERNEL = "kernel"
_ANY = "any"  # What a VF of our own making started on: the kernel's choice, which is none if its driver is blacklisted.


class VfOriginals(Model, frozen=True, kw_only=True):
    driver: str | None = None  # A userspace driver, "kernel", "any", or "" for none.
    mtu: int | None = None
    no_admin_mac: bool = False


class Originals(Model, frozen=True, kw_only=True):
    """What each setting was before we changed it. None or False: we have not."""

    num_vfs: int | None = None
    mtu: int | None = None
    our_mtus: tuple[int, ...] = ()  # A PF whose MTU is none of these was set by someone else, and is not lowered.
    down: bool = False
    vfs: dict[int, VfOriginals] = {}


def plan(pf: Pf, spec: Interface | None, record: Originals | None) -> Plan[Originals]:
    if spec:
        refusals.check(pf, spec)
    old = record or Originals()
    groups = spec.groups_by_vf() if spec else {}
    every_vf = frozenset(vf.address for vf in pf.vfs)
    count, original_count = _vf_count(pf, spec, old)
    mtu, original_mtu = _pf_mtu(pf, spec, old)
    resize = count != pf.num_vfs
    # The PF may have become the host's own since we brought it up.
    lower_link = spec is None and old.down and pf.link.up and not pf.link.host_use and not _host_vfs(pf)
    if resize and (used := _host_vfs(pf)):
        raise _host_network(used[0], "destroy", spec)

    steps: list[Step] = list(_modules(pf, spec))
    if spec and not pf.link.up:
        steps.append(SetLinkState(pf=pf.address, up=True))
    if resize and pf.num_vfs:  # The kernel refuses to go from one non-zero count to another.
        steps.append(SetVfCount(pf=pf.address, count=0, disturbs=every_vf))
    # A PF's MTU bounds its VFs', and changing it resets them; so change it while there are none, if possible.
    pf_mtu = [SetMtu(pf=pf.address, vf=None, mtu=mtu, disturbs=every_vf)] if mtu != pf.link.mtu else []
    mtu_first = resize or mtu > pf.link.mtu
    steps += pf_mtu if mtu_first else []
    if resize and count:
        steps.append(SetVfCount(pf=pf.address, count=count, disturbs=every_vf))

    known = _before_resize(pf, old) if resize else old.vfs
    # VFs that a resize took away come back with the original count. Until it is done, a rollback needs the rest too.
    vf_originals = {i: each for i, each in known.items() if resize or count <= i < (original_count or 0)}
    for vf in [_new_vf(pf, index) for index in range(count)] if resize else pf.vfs:
        disturbs = every_vf if resize else frozenset({vf.address})
        vf_steps, originals = _plan_vf(pf, vf, groups.get(vf.index), known.get(vf.index), spec, new=resize)
        steps += (replace(step, disturbs=disturbs) for step in vf_steps)
        if originals != VfOriginals():
            vf_originals[vf.index] = _merged(vf_originals.get(vf.index, originals), originals)
    steps += [] if mtu_first else pf_mtu
    if lower_link:
        steps.append(SetLinkState(pf=pf.address, up=False, disturbs=every_vf))

    new = Originals(
        num_vfs=original_count,
        mtu=original_mtu,
        our_mtus=() if original_mtu is None else tuple(sorted({mtu, *({pf.link.mtu} & {*old.our_mtus})})),
        down=(old.down or not pf.link.up) if spec else lower_link,
        vfs=vf_originals,
    )
    pools = Counter(spec.resource(group) for group in groups.values()) if spec else {}
    return Plan(steps=tuple(steps), record=None if new == Originals() else new, pools=pools)


def _vf_count(pf: Pf, spec: Interface | None, old: Originals) -> tuple[int, int | None]:
    """The count to have, and the original to remember."""
    if spec and spec.externally_managed:
        return pf.num_vfs, None  # Handed over as it is.
    original = pf.num_vfs if old.num_vfs is None else old.num_vfs
    count = spec.num_vfs if spec else original
    return count, None if count == original == pf.num_vfs else original


def _pf_mtu(pf: Pf, spec: Interface | None, old: Originals) -> tuple[int, int | None]:
    """The MTU to have, which is never below the host's own choice, and the original to remember."""
    if spec and spec.externally_managed:
        return pf.link.mtu, None
    original = old.mtu if old.mtu is not None and pf.link.mtu in old.our_mtus else pf.link.mtu
    mtu = max(original, spec.mtu if spec else 0)
    return mtu, None if mtu == original == pf.link.mtu else original


def _modules(pf: Pf, spec: Interface | None) -> Iterator[Step]:
    groups = spec.vf_groups if spec else ()
    needed = {
        "vfio-pci": any(group.device_type == VFIO for group in groups),
        "vhost_net": any(group.need_vhost_net for group in groups),
        "rdma_ucm": any(group.is_rdma for group in groups),
    }
    return (
        LoadModule(pf=pf.address, name=name)
        for name, is_needed in needed.items()
        if is_needed and name not in pf.modules
    )


def _before_resize(pf: Pf, old: Originals) -> dict[int, VfOriginals]:
    """The originals so far, and whatever the host had set on the VFs that are about to go."""
    known = dict(old.vfs)
    for vf in pf.vfs:
        found = VfOriginals(
            driver=vf.driver if vf.driver in USERSPACE_DRIVERS else None,
            mtu=vf.link.mtu if vf.link and vf.link.mtu != ETHERNET_MTU else None,
        )
        if found != VfOriginals():
            known[vf.index] = _merged(known.get(vf.index, found), found)
    return known


def _merged(first: VfOriginals, later: VfOriginals) -> VfOriginals:
    driver = later.driver if first.driver is None else first.driver
    return VfOriginals(driver=driver, mtu=first.mtu or later.mtu, no_admin_mac=first.no_admin_mac)


def _new_vf(pf: Pf, index: int) -> Vf:
    """A VF as the kernel is expected to create it. Verification catches any difference."""
    if not pf.autoprobe:
        return Vf(index=index, address="")
    link = Link(name="", index=0, mac="", mtu=ETHERNET_MTU, up=False)
    return Vf(index=index, address="", driver=_KERNEL, link=link, admin_mac=NO_MAC)


def _plan_vf(
    pf: Pf, vf: Vf, group: VfGroup | None, record: VfOriginals | None, spec: Interface | None, *, new: bool
) -> tuple[list[Step], VfOriginals]:
    old = record or VfOriginals()
    driver = _KERNEL if vf.on_kernel_driver else vf.driver
    original_driver = old.driver if old.driver is not None else _ANY if new else driver
    restored = original_driver
    if original_driver == _ANY:
        restored = _KERNEL if driver and pf.autoprobe else ""
    wanted = (VFIO if group.device_type == VFIO else _KERNEL) if group else restored
    rebind = wanted != driver
    if vf.link and vf.link.host_use:
        if rebind:
            raise _host_network(vf, "rebind", spec)
        return [], old

    steps: list[Step] = []
    # An override that an interrupted change left behind would decide the next bind.
    stray_override = vf.override in USERSPACE_DRIVERS and vf.override != wanted and (group or old.driver is not None)
    if wanted == _KERNEL and (rebind or stray_override):
        steps.append(BindVf(pf=pf.address, vf=vf.index, driver=None, needed=group is not None))

    # Several drivers report a VF's own MAC as if it were pinned, and forget it on unbind; so always pin before one.
    has_link = vf.link is not None or (rebind and wanted == _KERNEL)
    unpinned = vf.admin_mac == NO_MAC
    pin = group is not None and has_link and vf.admin_mac is not None and (unpinned or (rebind and wanted != _KERNEL))
    clear = group is None and old.no_admin_mac and not unpinned
    pinning: list[Step] = [PinMac(pf=pf.address, vf=vf.index)] if pin else []
    # A VF's RDMA GUID is made from its admin MAC, when its driver binds.
    new_guid = group and group.is_rdma and has_link and (not vf.rdma.has_guid if vf.rdma else pin)
    if new_guid:
        steps += [*pinning, UnbindVf(pf=pf.address, vf=vf.index), BindVf(pf=pf.address, vf=vf.index, driver=None)]

    # Binding makes a new interface, with the default MTU. In a pod, the MTU cannot be seen or set.
    mtu = vf.link.mtu if vf.link else ETHERNET_MTU if rebind and wanted == _KERNEL else None
    original_mtu = old.mtu or mtu
    wanted_mtu = (group.mtu if group else 0) or original_mtu
    if wanted == _KERNEL and mtu and wanted_mtu and wanted_mtu != (ETHERNET_MTU if new_guid else mtu):
        steps.append(SetMtu(pf=pf.address, vf=vf.index, mtu=wanted_mtu))
    steps += [] if new_guid else pinning  # Pinning resets the VF on some drivers, so it goes after the MTU.
    if wanted != _KERNEL and (rebind or stray_override):
        steps.append(
            BindVf(pf=pf.address, vf=vf.index, driver=wanted) if wanted else UnbindVf(pf=pf.address, vf=vf.index)
        )
    if clear:
        steps.append(ClearMac(pf=pf.address, vf=vf.index))

    if wanted == _KERNEL:
        mtu_as_found = original_mtu == mtu == wanted_mtu and not new_guid
    else:
        mtu_as_found = original_mtu in (None, ETHERNET_MTU)
    return steps, VfOriginals(
        driver=original_driver if rebind or new_guid or stray_override or restored != driver else None,
        mtu=None if mtu_as_found else original_mtu,
        # Only where clearing is known to undo a pin: VFs of our own making go with their count.
        no_admin_mac=not new and ((pin and unpinned) or (old.no_admin_mac and not unpinned)),
    )


def _host_vfs(pf: Pf) -> list[Vf]:
    return [vf for vf in pf.vfs if vf.link and vf.link.host_use]


def _host_network(vf: Vf, verb: str, spec: Interface | None) -> Refusal:
    assert vf.link
    return Refusal(
        f"the change would {verb} {vf.link.name} ({vf.address}), which {vf.link.host_use}",
        remedy="move the host's network off that VF, or leave the VF count and that VF's driver as they are",
        policies=tuple(group.policy_name for group in spec.vf_groups) if spec else (),
    )
