"""Pauses the GPU operator's monitors on a node while a card is re-sliced or unbound, as its MIG manager does."""

from typing import Any

from agent.core.meta import Json
from agent.gpu.api import API
from agent.gpu.control.labels import MONITORS, PAUSED, PAUSED_BY_US, resumption
from agent.kube.objects import Node, State
from agent.kube.queue import WorkQueue
from agent.kube.services import Cluster, Service


class Monitors(Service):
    def __init__(self, cluster: Cluster) -> None:
        self._nodes, self._states = cluster.nodes, cluster.states[API.name]
        self._queue = WorkQueue[str]()
        self._nodes.listen(self._on_node)
        self._states.listen(self._on_state)

    async def run(self) -> None:
        await self._queue.run(self._reconcile, workers=1)

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if new and PAUSED_BY_US in new.metadata.annotations:
            self._queue.add(new.metadata.name)

    def _on_state(self, old: State[Any] | None, new: State[Any] | None) -> None:
        if _asks(old) != _asks(new) and (state := new or old):
            self._queue.add(state.metadata.name)

    async def _reconcile(self, name: str) -> None:
        if (node := self._nodes.items.get(name)) is None:
            return
        ours = node.metadata.annotations.get(PAUSED_BY_US)
        patch: Json = {}
        if not _asks(self._states.items.get(name)):
            patch = {} if ours is None else resumption(node.metadata)
        elif running := [key for key in MONITORS if node.metadata.labels.get(key) == "true"]:
            record = ",".join(sorted({*running, *filter(None, (ours or "").split(","))}))
            patch = {"labels": dict.fromkeys(running, PAUSED), "annotations": {PAUSED_BY_US: record}}
        if patch:
            await self._nodes.patch(name, {"metadata": patch | {"resourceVersion": node.metadata.resource_version}})


def _asks(state: State[Any] | None) -> bool:
    return bool(state and state.status and any(change.pause_monitors for change in state.status.changes))
