"""Pods, cut down to what is read of them."""

from collections import Counter

from agent.core.meta import Condition, Json, Model, Object
from agent.kube.client import PODS, Client, url
from agent.kube.objects import count_of

MIRROR = "kubernetes.io/config.mirror"


class Variable(Model, frozen=True, kw_only=True):
    name: str
    value: str = ""


class _Resources(Model, frozen=True, kw_only=True):
    limits: dict[str, str] = {}


class Container(Model, frozen=True, kw_only=True):
    name: str = ""
    restart_policy: str = ""
    resources: _Resources = _Resources()
    env: tuple[Variable, ...] = ()

    def requests(self) -> Counter[str]:
        """Of extended resources, whose requests equal their limits."""
        return Counter({name: count_of(text) for name, text in self.resources.limits.items() if "/" in name})


class _Spec(Model, frozen=True, kw_only=True):
    node_name: str = ""
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()


class _ContainerStatus(Model, frozen=True, kw_only=True):
    name: str = ""
    state: dict[str, Json] = {}


class _Status(Model, frozen=True, kw_only=True):
    phase: str = ""
    reason: str = ""
    message: str = ""
    start_time: str = ""
    conditions: tuple[Condition, ...] = ()
    init_container_statuses: tuple[_ContainerStatus, ...] = ()
    container_statuses: tuple[_ContainerStatus, ...] = ()


class Pod(Object, frozen=True, kw_only=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()

    @property
    def ended(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    def has_uid(self, uid: str) -> bool:
        """Kubelet knows a static pod by another UID than its mirror's."""
        return uid in (self.metadata.uid, self.metadata.annotations.get(MIRROR))

    def requests(self) -> Counter[str]:
        """As the scheduler counts: an init container's devices are used again, and a sidecar's are not."""
        lasting, peak = Counter[str](), Counter[str]()
        for container in self.spec.init_containers:
            peak |= lasting + container.requests()
            lasting += container.requests() if container.restart_policy == "Always" else Counter()
        return sum((container.requests() for container in self.spec.containers), lasting) | peak

    def unschedulable(self) -> str:
        return next((c.message for c in self.status.conditions if (c.type, c.status) == ("PodScheduled", "False")), "")

    def trouble(self) -> str:
        for state in (state for each in self.status.container_statuses for state in each.state.values()):
            if "reason" in state:
                code = f", exit status {state['exitCode']}" if "exitCode" in state else ""
                return f"{state['reason']}{code} {state.get('message', '')}".strip()[:300]
        return self.status.message or self.unschedulable() or self.status.phase

    def __str__(self) -> str:
        return f"pod {self.metadata.namespace}/{self.metadata.name}"


async def pods_on(client: Client, node: str) -> list[Pod]:
    return await client.items(url(PODS), Pod, {"fieldSelector": f"spec.nodeName={node}"})


def pinned_to(node: str) -> Json:
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
