"""The GUIDs of InfiniBand VFs: from sriov-network-operator's file if there is one, else from the PF's own."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from agent.core.meta import Model
from agent.host.base import Host

FILE = "/etc/sriov-operator/infiniband/guids"


class _Range(Model, frozen=True, kw_only=True):
    start: str
    end: str


class _Entry(Model, frozen=True, kw_only=True):
    pci_address: str = ""
    pf_guid: str = ""
    guids: tuple[str, ...] = ()
    guids_range: _Range | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Guids:
    seed: str = ""
    listed: Sequence[int] | None = None  # None if there is no file.
    error: str = ""

    def of(self, index: int) -> int:
        if self.listed is not None:
            return self.listed[index]
        # The same after a reboot, which the subnet manager's partitions rely on. 02 marks it as locally made.
        return int.from_bytes(b"\x02" + hashlib.sha256(f"{self.seed}/{index}".encode()).digest()[:7])


def parse(text: str) -> int:
    digits = re.sub(r"[-:.]", "", text)
    if not re.fullmatch(r"[0-9a-fA-F]{16}", digits):
        raise ValueError(f"{text[:30]!r} is not a GUID")
    return int(digits, 16)


def read(host: Host, address: str, own: str) -> Guids:
    try:
        if not host.exists(FILE):
            return Guids(seed=own or host.boot_id() + address)
        for entry in msgspec.json.decode("".join(host.lines(FILE)).lstrip("\ufeff"), type=list[_Entry]):
            if entry.pci_address.lower() == address or (own and entry.pf_guid and parse(entry.pf_guid) == parse(own)):
                span = entry.guids_range
                listed = (
                    range(parse(span.start), parse(span.end) + 1)[:65536] if span else tuple(map(parse, entry.guids))
                )
                if 0 in listed or len(set(listed)) < len(listed):
                    raise ValueError("a GUID is zero, or is given twice")
                return Guids(listed=listed)
    except (OSError, ValueError) as error:
        return Guids(error=f"{FILE} cannot be read: {error}")
    return Guids(error=f"{FILE} has no entry for {address}")
