"""The devices that a device plugin's config.json selects."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from agent.host.base import Host
from agent.host.pci import DEVICES
from agent.sriov.api import parse_range
from agent.sriov.node import functions, offload, rdma
from agent.sriov.node.nic import Candidate, Pf, Vf
from agent.sriov.plugin_config import Filter, PluginResource

_LINK_TYPES = {"ETH": "ether", "IB": "infiniband"}
_MEMBERSHIP = 0x8000


def candidates(host: Host, pf: Pf, *, accelerator: bool) -> tuple[Candidate, ...]:
    """A PF counts only while it has no VFs, and is not the host's own."""
    found, has_parent = pf.vfs, not pf.virtual
    if not found:
        itself = functions.read_vf(host, 0, pf.address, ())
        itself = functions.with_host_use(itself, functions.host_uses(host, [itself.link] if itself.link else []))
        found, has_parent = (itself,), False
    ddp = offload.ddp_profile(host, pf.address) if pf.driver == "ice" else ""
    listed = (
        Candidate(
            type="accelerator" if accelerator else "netDevice",
            function=each,
            has_parent=has_parent,
            acpi_index=host.read_optional(f"{DEVICES}/{each.address}/acpi_index") or "",
            ddp_profile=ddp,
            partition_key=_partition_key(host, each) if pf.link_type == "IB" else None,
        )
        for each in found
        if each.driver and (has_parent or not (each.link and each.link.host_use))
    )
    return (*listed, *_subfunctions(host, pf))


def _partition_key(host: Host, function: Vf) -> int | None:
    with suppress(FileNotFoundError):
        if function.rdma:
            return functions.number(
                host, f"{DEVICES}/{function.address}/infiniband/{function.rdma.name}/ports/1/pkeys/0"
            )
    return None


def _subfunctions(host: Host, pf: Pf) -> Iterator[Candidate]:
    for name in host.entries(f"{DEVICES}/{pf.address}") or ():
        if re.fullmatch(r"\w+\.sf\.[0-9]+", name, re.ASCII):
            link = functions.read_link(host, place := f"{pf.address}/{name}")
            function = Vf(
                index=functions.number(host, f"{DEVICES}/{place}/sfnum"),
                address=name,
                device_id=pf.device_id,
                driver=pf.driver,
                link=link,
                rdma=rdma.read(host, place),
            )
            if link:
                function = functions.with_host_use(function, functions.host_uses(host, [link]))
            yield Candidate(type="auxNetDevice", function=replace(function, in_pod=link is None), has_parent=True)


def select(pf: Pf, resources: Sequence[PluginResource]) -> Iterator[tuple[Candidate, PluginResource, Filter]]:
    """Each goes to the first resource that matches it."""
    for each in pf.candidates:
        offers = ((r, f) for r in resources if r.device_type == each.type for f in r.selectors if _matches(pf, each, f))
        if first := next(offers, None):
            yield each, *first


def _matches(pf: Pf, candidate: Candidate, wanted: Filter) -> bool:
    function, kind = candidate.function, candidate.type
    values = [(wanted.vendors, pf.vendor), (wanted.devices, function.device_id), (wanted.drivers, function.driver)]
    values += [(wanted.pci_addresses, function.address)] * (kind != "auxNetDevice")
    values += [(wanted.link_types, _LINK_TYPES.get(pf.link_type, "ether"))] * (kind != "accelerator")
    if kind == "netDevice":
        values += [(wanted.acpi_indexes, candidate.acpi_index), (wanted.ddp_profiles, candidate.ddp_profile)]
        if wanted.p_keys and not any(_same_key(key, candidate.partition_key) for key in wanted.p_keys):
            return False
        if wanted.vdpa_type and wanted.vdpa_type != (function.vdpa and function.vdpa.type):
            return False
    if any(listed and value not in listed for listed, value in values):
        return False
    return kind == "accelerator" or (
        (function.rdma is not None or not wanted.is_rdma)
        and _under(wanted.pf_names, pf.link.name.lower(), candidate)
        and _under(wanted.root_devices, pf.address, candidate)
    )


def _same_key(text: str, key: int | None) -> bool:
    with suppress(ValueError):
        return key is not None and int(text, 16) | _MEMBERSHIP == key | _MEMBERSHIP
    return False


def _under(entries: Sequence[str], parent: str, candidate: Candidate) -> bool:
    """Only the first entry that names the parent counts."""
    for name, _, numbers in (entry.partition("#") for entry in entries):
        if name == parent and candidate.has_parent:
            spans = (parse_range(each if "-" in each else f"{each}-{each}") or () for each in numbers.split(","))
            return not numbers or any(candidate.function.index in span for span in spans)
    return not entries
