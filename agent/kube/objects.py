"""Nodes and node states, cut down to what the controller reads."""

from typing import Generic, TypeVar

import msgspec

from agent.core.meta import Model, Object
from agent.core.state import Progress

Inventory = TypeVar("Inventory", bound=Progress)


class Resources(Model, frozen=True, kw_only=True):
    allocatable: dict[str, str] = {}


class Node(Object, frozen=True, kw_only=True):
    status: Resources = Resources()

    def allocatable(self, resource: str) -> int:
        return count_of(self.status.allocatable.get(resource, "0"))


def count_of(quantity: str) -> int:
    digits = quantity.rstrip("kKMi")  # Kubernetes writes 1000 as 1k.
    scale = {"k": 10**3, "M": 10**6, "Ki": 2**10, "Mi": 2**20}.get(quantity[len(digits) :], 1)
    return int(digits) * scale if digits.isdecimal() else 0


class State(Object, Generic[Inventory], frozen=True, kw_only=True):
    spec: msgspec.Raw = msgspec.Raw(b"{}")  # A fraction of the size of the decoded form.
    status: Inventory | None = None
