"""A PF's udev rules. They live in /run, so a reboot removes them together with the VFs."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from agent.host.base import Host
from agent.host.pci import DEVICES

_ANY_CHANGE = 'SUBSYSTEM=="net", ACTION!="remove"'
_LONGEST_NAME = 15


@dataclass(frozen=True, slots=True, kw_only=True)
class Rules:
    text: str  # Ours.
    unmanaged: bool  # sriov-network-operator's own rule does that already.
    named: bool  # Likewise.


def _path(address: str) -> str:
    return f"/run/udev/rules.d/70-rootport-{address}.rules"


def read(host: Host, address: str) -> Rules | None:
    """None on a host with no udev."""
    if not host.exists("/run/udev"):
        return None
    unmanaged, named = (
        host.exists(f"/etc/udev/rules.d/{n}-{address}.rules") for n in ("10-nm-disable", "20-switchdev")
    )
    return Rules(text="".join(host.lines(_path(address))), unmanaged=unmanaged, named=named)


def render(found: Rules, address: str, pooled: Iterable[int], name: str, representors: int) -> str:
    """Only VFs in a pool are kept from NetworkManager: the host may need another of the same PF to come up."""
    lines = [
        f'{_ANY_CHANGE}, TEST=="{DEVICES}/{address}/virtfn{index}/net/%k", ENV{{NM_UNMANAGED}}="1"'
        for index in (() if found.unmanaged else sorted(pooled))
    ]
    if representors and not found.named and re.fullmatch(r"[-.\w]+", name, re.ASCII):
        # Entering switchdev can make the PF's interface anew.
        ports = {"p[0-9]*": name} | {f"pf*vf{i}|c?pf*vf{i}": f"{name}_{i}" for i in range(representors)}
        lines += (
            f'SUBSYSTEM=="net", ACTION=="add", KERNELS=="{address}", ATTR{{phys_port_name}}=="{port}", NAME="{new}"'
            for port, new in ports.items()
            if len(new) <= _LONGEST_NAME
        )
    return "".join(f"{line}\n" for line in lines)


def write(host: Host, address: str, text: str) -> None:
    outer = host.outer()
    outer.put_file(_path(address), text or None)
    with suppress(OSError):  # udev also looks by itself, though only every few seconds.
        host.run(["chroot", outer.locate("/"), "udevadm", "control", "--reload"])
