"""Mellanox firmware settings, through mstconfig. They take effect at the next boot, and no card is ever reset."""

import errno
import re
import threading
from collections.abc import Mapping

from agent.core.errors import DeviceError
from agent.host.base import Host

MELLANOX = "15b3"
ENABLED, COUNT = "SRIOV_EN", "NUM_OF_VFS"
LINK_TYPES = {"IB": 1, "ETH": 2}
MOST_VFS = 128
_one_at_a_time = threading.Lock()  # A card's two ports share their settings.


def link_setting(address: str) -> str:
    return f"LINK_TYPE_P{int(address[-1]) + 1}"


def _query(host: Host, address: str) -> dict[str, tuple[int, int]]:
    """Each setting's value now, and after the next boot."""
    value = r"(?:\S*\()?([0-9]+)\)?"
    output = host.run(["mstconfig", "-e", "-d", address, "q"])
    rows = re.finditer(rf"(?m)^\W*(?:RO\s+)?(\w+)[ \t]+\S+[ \t]+{value}[ \t]+{value}\s*$", output)
    return {row[1]: (int(row[2]), int(row[3])) for row in rows}


def stage(host: Host, address: str, wanted: Mapping[str, int]) -> None:
    """The VF count is only ever raised."""
    if re.search(r"\[(integrity|confidentiality)\]", host.outer().read_optional("/sys/kernel/security/lockdown") or ""):
        remedy = "turn off Secure Boot, or make the change in the machine's firmware setup"
        raise DeviceError(address, "change its firmware", "the kernel is locked down", remedy=remedy)
    with _one_at_a_time:
        found = _query(host, address)
        if missing := wanted.keys() - found.keys():
            raise OSError(errno.EOPNOTSUPP, f"the card has no setting {min(missing)}")
        if (
            found.get("INTERNAL_CPU_MODEL", (0, 0))[0] == 1
            and found.get("INTERNAL_CPU_ESWITCH_MANAGER", (0, 0))[0] == 0
        ):
            raise DeviceError(address, "change its firmware", "it is in DPU mode", remedy="make the change on the DPU")

        def unmet(found: Mapping[str, tuple[int, int]]) -> list[str]:
            coming = {key: found[key][1] for key in wanted}
            return [f"{k}={v}" for k, v in wanted.items() if (coming[k] < v if k == COUNT else coming[k] != v)]

        if changes := unmet(found):
            host.run(["mstconfig", "-d", address, "-y", "set", *changes])
            if left := unmet(_query(host, address)):
                raise OSError(errno.EIO, f"mstconfig did not keep {left[0]}")
