"""The RDMA device of an Ethernet VF."""

from collections.abc import Mapping
from dataclasses import dataclass

from agent.host.base import Host
from agent.host.pci import DEVICES

CONNECTION_MANAGER = "/dev/infiniband/rdma_cm"
_NO_GUID = "0000:0000:0000:0000"


@dataclass(frozen=True, slots=True, kw_only=True)
class Rdma:
    name: str
    nodes: Mapping[str, str]  # By kind: uverbs, and umad and issm if there are any.
    guid: str = ""  # Empty while it is hidden.

    @property
    def has_guid(self) -> bool:
        return self.guid != _NO_GUID


def read(host: Host, address: str) -> Rdma | None:
    """In exclusive mode a pod's RDMA device is hidden from the host. Its character devices are not, so go by those."""
    path = f"{DEVICES}/{address}"
    verbs = host.entries(f"{path}/infiniband_verbs")
    if not verbs:
        return None
    name = host.read(f"{path}/infiniband_verbs/{verbs[0]}/ibdev")
    found = [*verbs, *(host.entries(f"{path}/infiniband_mad") or ())]
    return Rdma(
        name=name,
        nodes={node.rstrip("0123456789"): f"/dev/infiniband/{node}" for node in reversed(found)},
        guid=host.read_optional(f"{path}/infiniband/{name}/node_guid") or "",
    )
