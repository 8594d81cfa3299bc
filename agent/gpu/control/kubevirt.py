"""Keeps KubeVirt's permittedHostDevices in step with the pools for virtual machines."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec

from agent.core.meta import Json, Object, Resource
from agent.gpu.api import API
from agent.kube.cache import Cache
from agent.kube.objects import State
from agent.kube.queue import WorkQueue
from agent.kube.services import Cluster, Service

KUBEVIRTS = Resource(api_version="kubevirt.io/v1", name="KubeVirt", plural="kubevirts")
OURS = "rootport.dev/host-devices"  # The entries that we wrote.
_MADE = "rootport.dev/made-host-devices"  # The field was absent before that.
_LISTS = {"pci": ("pciHostDevices", "pciVendorSelector"), "mdev": ("mediatedDevices", "mdevNameSelector")}
_DEBOUNCE_SECONDS = 1


class _KubeVirt(Object, frozen=True, kw_only=True):
    spec: Json = {}


def _offered(state: State[Any] | None) -> set[tuple[str, str]]:
    pools = state.status.pools if state and state.status else ()
    return {(pool.resource, each) for pool in pools for each in pool.host_devices}


class HostDevices(Service):
    def __init__(self, cluster: Cluster) -> None:
        self._states = cluster.states[API.name]
        self._cache = Cache(cluster.client, KUBEVIRTS, _KubeVirt, optional=True)
        self._queue = WorkQueue[str]()
        self.caches = (self._cache,)
        self._cache.listen(lambda old, new: self._add_all(0))
        self._states.listen(
            lambda old, new: self._add_all(_DEBOUNCE_SECONDS) if _offered(old) != _offered(new) else None
        )

    async def run(self) -> None:
        self._add_all(0)
        await self._queue.run(self._reconcile, workers=1)

    def _add_all(self, delay: float) -> None:
        for key in self._cache.items:
            self._queue.add_after(key, delay)

    async def _reconcile(self, key: str) -> None:
        item = self._cache.items.get(key)
        offered = sorted(set().union(*map(_offered, self._states.items.values())))
        if item and (patch := _patch(item, offered)):
            await self._cache.patch(key, patch)


def _patch(item: _KubeVirt, offered: Iterable[tuple[str, str]]) -> Json:
    """An entry that somebody has edited has become theirs, and a resource that has one of theirs gets none of ours."""
    written: list[Json] = []
    with suppress(msgspec.DecodeError):
        written = msgspec.json.decode(item.metadata.annotations.get(OURS, "[]"), type=list[Json])
    field = (item.spec.get("configuration") or {}).get("permittedHostDevices")
    permitted = field or {}
    old = {name: permitted.get(name) or [] for name, _ in _LISTS.values()}
    theirs = {each.get("resourceName") for entries in old.values() for each in entries if each not in written}
    ours: dict[str, list[Json]] = {name: [] for name in old}
    for resource, device in offered:
        kind, _, selector = device.partition(":")
        if resource not in theirs and kind in _LISTS:
            name, key = _LISTS[kind]
            ours[name].append({key: selector, "resourceName": resource, "externalResourceProvider": True})
    changes = {}
    for name, entries in old.items():
        kept = [each for each in entries if each not in written or each in ours[name]]
        if (new := kept + [each for each in ours[name] if each not in kept]) != entries:
            changes[name] = new or None
    record = [each for entries in ours.values() for each in entries]
    if not changes and record == written:
        return {}
    annotation = msgspec.json.encode(record).decode() if record else None
    # To KubeVirt, an empty field permits nothing, and an absent one everything.
    made = field is None or _MADE in item.metadata.annotations
    emptied = made and not record and not any((permitted | changes).values())
    annotations = {OURS: annotation, _MADE: "true" if made and record else None}
    metadata = {"resourceVersion": item.metadata.resource_version, "annotations": annotations}
    spec = {"configuration": {"permittedHostDevices": None if emptied else changes}}
    return {"metadata": metadata} | ({"spec": spec} if changes else {})
