"""Everything that the controller watches, cut down to what it reads."""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import msgspec
from msgspec.structs import replace

from agent.controller.inputs import InputCaches
from agent.core.family import ControlFamily
from agent.core.meta import Model, Object
from agent.core.settings import PAUSED, SETTINGS_KINDS
from agent.core.state import Progress
from agent.kube.cache import Cache
from agent.kube.client import NODES, Client

Inventory = TypeVar("Inventory", bound=Progress)


class _NodeStatus(Model, frozen=True, kw_only=True):
    allocatable: dict[str, str] = {}


class Node(Object, frozen=True, kw_only=True):
    status: _NodeStatus = _NodeStatus()

    def allocatable(self, resource: str) -> int:
        quantity = self.status.allocatable.get(resource, "0")
        digits = quantity.rstrip("kKMi")  # Kubernetes writes 1000 as 1k.
        scale = {"k": 10**3, "M": 10**6, "Ki": 2**10, "Mi": 2**20}.get(quantity[len(digits) :], 1)
        return int(digits) * scale if digits.isdecimal() else 0


class State(Object, Generic[Inventory], frozen=True, kw_only=True):
    spec: msgspec.Raw = msgspec.Raw(b"{}")  # A fraction of the size of the decoded form.
    status: Inventory | None = None


def _trim_node(node: Node) -> Node:
    annotations = {key: value for key, value in node.metadata.annotations.items() if key == PAUSED}
    extended = {name: count for name, count in node.status.allocatable.items() if "/" in name}
    return Node(metadata=replace(node.metadata, annotations=annotations), status=_NodeStatus(allocatable=extended))


def _trim_state(state: State[Any]) -> State[Any]:
    return replace(state, spec=state.spec.copy())  # Or it would keep the whole response alive.


class Caches:
    def __init__(self, client: Client, namespace: str, families: Sequence[ControlFamily]) -> None:
        self.nodes = Cache(client, NODES, Node, trim=_trim_node)
        self.inputs = InputCaches(client, namespace, (*SETTINGS_KINDS, *(family.api.policy for family in families)))
        self.states: dict[str, Cache[State[Any]]] = {
            family.api.name: Cache(
                client,
                family.api.state,
                State[family.inventory_type],  # type: ignore[name-defined]
                namespace=namespace,
                trim=_trim_state,
            )
            for family in families
        }

    def all(self) -> list[Cache[Any]]:
        return [self.nodes, *self.inputs.caches.values(), *self.states.values()]

    def managed(self, name: str) -> Node | None:
        node = self.nodes.items.get(name)
        return node if node and self.inputs.inputs.manages(node.metadata.labels) else None
