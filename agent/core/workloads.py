"""What a family may ask about the container that kubelet is about to start."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Protocol, TypeVar

from agent.core.meta import Resource

T = TypeVar("T")


@dataclass(frozen=True, slots=True, kw_only=True)
class Starting:
    namespace: str
    pod: str
    variables: Mapping[str, str]  # Those of its `env` whose names were asked for.


class Workloads(Protocol):
    """Both raise RootportError if there is no answer."""

    async def starting(self, resource: str, ids: Collection[str], prefix: str) -> Starting: ...

    async def objects(self, resource: Resource, namespace: str, shape: type[T]) -> list[T]: ...
