"""Carries out one step. Everything is looked up when it is needed, because earlier steps remake the VFs."""

import errno
import time
from collections.abc import Callable
from contextlib import suppress

from agent.core.errors import DeviceError
from agent.host import links, pci
from agent.host.base import Host
from agent.host.pci import DEVICES
from agent.sriov.node import firmware, offload, ovsdb, steps, system, udev, vdpa
from agent.sriov.node.functions import net_place, read_link
from agent.sriov.node.inventory import NO_IOMMU
from agent.sriov.node.nic import Link
from agent.sriov.node.steps import (
    BindVf,
    ClearMac,
    LoadModule,
    NicStep,
    PinMac,
    SetLinkState,
    SetMtu,
    SetVfCount,
    UnbindVf,
)

_LINK_SECONDS = 30  # Some VF drivers make their interface only once the PF has answered them.
_BUSY_SECONDS = 5  # A VF that is resetting refuses changes for a moment.
_REMEDIES: dict[tuple[type, int | None], str] = {
    (
        SetVfCount,
        errno.ENOMEM,
    ): "turn on SR-IOV in the machine's firmware, or boot with pci=realloc; both need a reboot",
    (SetMtu, errno.EINVAL): "use an MTU that the NIC's driver supports",
    (LoadModule, errno.EIO): "install the module for the running kernel",
    (LoadModule, errno.ENOENT): "install kmod, or load the module at boot",
    (steps.SetVdpa, errno.ENODEV): "use a NIC that has vDPA, and load its vDPA driver",
    (steps.SetFirmware, errno.ENOENT): "install mstflint",
    (steps.SetFirmware, errno.EOPNOTSUPP): "ask only for what the card can do",
    (steps.SetRdmaMode, errno.EROFS): "set ib_core.netns_mode on the kernel's command line",
}


def apply(host: Host, step: NicStep) -> None:
    try:
        _apply(host, step)
    except OSError as error:
        raise DeviceError.of(
            step.pf or "the node", str(step), error, _REMEDIES.get((type(step), error.errno), "")
        ) from error


def _apply(host: Host, step: NicStep) -> None:
    match step:
        case LoadModule():
            host.run(["modprobe", "--", step.name])
        case SetLinkState():
            links.set_up(host, _link(host, step.pf).index, up=step.up)
        case SetVfCount():
            host.write(f"{DEVICES}/{step.pf}/sriov_numvfs", str(step.count))
            if step.count:
                pci.load_driver(host, _vf(host, step.pf, 0))
        case SetMtu():
            address = step.pf if step.vf is None else _vf(host, step.pf, step.vf)
            _while_busy(lambda: links.set_mtu(host, _link(host, address).index, step.mtu))
        case PinMac():
            address = _vf(host, step.pf, step.vf)
            # Hosts that use only vfio often blacklist the VF driver; then there is no MAC to keep.
            if pci.driver(host, address):
                _set_mac(host, step.pf, step.vf, _link(host, address).mac)
        case ClearMac():
            _set_mac(host, step.pf, step.vf, links.NO_MAC)
        case BindVf():
            _bind(host, _vf(host, step.pf, step.vf), step)
        case UnbindVf():
            pci.unbind(host, _vf(host, step.pf, step.vf))
        case steps.SetGuid():
            links.set_vf_guid(host, _link(host, step.pf).index, step.vf, step.guid)
        case steps.SetMode():
            if step.switchdev:
                offload.prepare_switchdev(host, step.pf, _link(host, step.pf).index)
            _while_busy(lambda: offload.set_mode(host, step.pf, switchdev=step.switchdev))
            _link(host, step.pf)
        case steps.SetVdpa():
            vdpa.set_type(host, _vf(host, step.pf, step.vf), step.type)
        case steps.SetRules():
            udev.write(host, step.pf, step.text)
        case steps.AllowNoIommu():
            host.write(NO_IOMMU, "Y")
        case steps.KeepBridge():
            ovsdb.keep(host.outer(), _link(host, step.pf).name, step.wanted, step.earlier)
        case steps.DetachUplink():
            ovsdb.detach(host.outer(), step.pf, _link(host, step.pf).name)
        case steps.RemoveBridge():
            ovsdb.remove(host.outer(), step.pf)
        case steps.SetFirmware():
            firmware.stage(host, step.pf, dict(step.settings))
        case steps.SetRdmaMode():
            system.set_mode(host, step.mode)


def _bind(host: Host, address: str, step: BindVf) -> None:
    pci.bind(host, address, step.driver)
    if step.driver is None:
        pci.load_driver(host, address)
        if step.needed or pci.driver(host, address):
            _link(host, address)


def _set_mac(host: Host, pf: str, vf: int, mac: str) -> None:
    index = _link(host, pf).index
    try:
        _while_busy(lambda: links.set_vf_mac(host, index, vf, mac))
    except OSError as error:
        # Some drivers have no admin MACs, and a DPU keeps them to itself; neither reports any.
        if error.errno not in (errno.EOPNOTSUPP, errno.EPERM) or vf in links.details(host, index).vf_macs:
            raise


def _vf(host: Host, pf: str, index: int) -> str:
    address = host.link(f"{DEVICES}/{pf}/virtfn{index}")
    if address is None and not host.exists(f"{DEVICES}/{pf}/sriov_numvfs"):
        return pf  # A virtual machine's NIC.
    if address is None:
        raise OSError(errno.ENODEV, f"VF {index} does not exist")
    return address


def _link(host: Host, address: str) -> Link:
    deadline = time.monotonic() + _LINK_SECONDS
    while True:
        if not (driver := pci.driver(host, address)):
            raise DeviceError(
                address, "use the function", "no kernel driver takes it", remedy="install and allow its driver"
            )
        with suppress(FileNotFoundError):  # Renamed between two reads.
            if (link := read_link(host, net_place(host, address, driver))) and link.mac != links.NO_MAC:
                return link
        if time.monotonic() > deadline:
            raise OSError(errno.ETIMEDOUT, f"{address} has no network interface after {_LINK_SECONDS} s")
        time.sleep(0.02)


def _while_busy(change: Callable[[], None]) -> None:
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            return change()
        except OSError as error:
            if error.errno not in (errno.EBUSY, errno.EAGAIN) or time.monotonic() > deadline:
                raise
        time.sleep(0.1)
