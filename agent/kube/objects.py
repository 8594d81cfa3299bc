"""Nodes and node states, cut down to what the controller reads."""

from typing import Generic, TypeVar

import msgspec

from agent.core.meta import Model, Object
from agent.core.state import Progress

Inventory = TypeVar("Inventory", bound=Progress)


class NodeCondition(Model, frozen=True, kw_only=True):
    type: str
    status: str


READY = (NodeCondition(type="Ready", status="True"),)


class Resources(Model, frozen=True, kw_only=True):
    allocatable: dict[str, str] = {}
    conditions: tuple[NodeCondition, ...] = ()


class Taint(Model, frozen=True, kw_only=True):
    key: str
    value: str = ""
    effect: str = ""


class Scheduling(Model, frozen=True, kw_only=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class Node(Object, frozen=True, kw_only=True):
    spec: Scheduling = Scheduling()
    status: Resources = Resources()

    @property
    def ready(self) -> bool:
        return READY[0] in self.status.conditions

    def allocatable(self, resource: str) -> int:
        return count_of(self.status.allocatable.get(resource, "0"))


def count_of(quantity: str) -> int:
    digits = quantity.rstrip("kKMi")  # Kubernetes writes 1000 as 1k.
    scale = {"k": 10**3, "M": 10**6, "Ki": 2**10, "Mi": 2**20}.get(quantity[len(digits) :], 1)
    return int(digits) * scale if digits.isdecimal() else 0


class State(Object, Generic[Inventory], frozen=True, kw_only=True):
    spec: msgspec.Raw = msgspec.Raw(b"{}")  # A fraction of the size of the decoded form.
    status: Inventory | None = None

    @property
    def answered(self) -> bool:
        """The status is about this very spec."""
        return any(
            each.type == "Ready" and each.observed_generation == self.metadata.generation and each.reason != "Planning"
            for each in (self.status.conditions if self.status else ())
        )
