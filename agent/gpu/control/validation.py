"""Runs a test pod on a node after its GPU configuration has changed, and keeps the result as a condition."""

import hashlib
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from agent.core.meta import Condition, Json, condition, parse_timestamp, plain
from agent.gpu.api import API, STATE, Spec
from agent.gpu.config import CONFIG, DEFAULT, config_of
from agent.gpu.config import Validation as Settings
from agent.gpu.control import Inventory
from agent.kube.cache import Cache
from agent.kube.client import PODS, ApiError
from agent.kube.objects import State
from agent.kube.pods import Pod, pinned_to, pods_on
from agent.kube.queue import WorkQueue
from agent.kube.services import Cluster, Service

VALIDATED, VALIDATION_POD = "Validated", "rootport-validate-"
_LABEL, _NODE = "rootport.dev/validation", "rootport.dev/node"
_DEFERRED_SECONDS = 5  # No event of ours says that a pod has ended.
_RETRY_SECONDS = 30
# Reason and message. Only the first two reasons are results.
Verdict = tuple[str, str]
_RESULTS = ("Succeeded", "Failed")


class Validation(Service):
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._states = cluster.states[API.name]
        self._pods = Cache(cluster.client, PODS, Pod, namespace=cluster.namespace, labels=_LABEL)
        self._queue = WorkQueue[str]()
        self.caches = (self._pods,)
        self._states.listen(self._on_state)
        self._pods.listen(self._on_pod)
        cluster.input_objects[CONFIG.name].listen(lambda old, new: self._add_all())

    async def run(self) -> None:
        self._add_all()
        await self._queue.run(self._reconcile, workers=2)

    def _add_all(self) -> None:
        for name in self._states.items:
            self._queue.add(name)

    def _on_state(self, old: State[Any] | None, new: State[Any] | None) -> None:
        if state := new or old:
            self._queue.add(state.metadata.name)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if pod := new or old:
            self._queue.add(pod.metadata.annotations.get(_NODE, ""))

    async def _reconcile(self, node: str) -> None:
        state, settings = self._states.items.get(node), config_of(self._cluster.inputs()).validation
        pods = [pod for pod in self._pods.items.values() if pod.metadata.annotations.get(_NODE, "") == node]
        status: Inventory | None = state.status if state else None
        old = next((each for each in status.conditions if each.type == VALIDATED), None) if status else None
        spec: Spec = STATE.read(msgspec.json.decode(state.spec)) if state and settings.enabled else Spec()
        tested = [gpu for gpu in spec.gpus if gpu.mode == "container" and gpu.mig != {}]
        if not (state and status and tested and node in self._cluster.nodes.items):
            await self._remove(pods)
            if state and old:
                await self._write(state, None)
            return
        # Renaming a policy changes nothing that a test could show; a new driver does.
        cards = [replace(gpu, policy="", policies=(), disruption=None) for gpu in tested]
        mark = _digest((cards, settings, state.metadata.uid))
        drivers = _digest(sorted({gpu.driver_version for gpu in status.gpus} - {""}))[:4]
        settled = any(
            (each.type, each.status, each.observed_generation) == ("Ready", "True", state.metadata.generation)
            for each in status.conditions
        )
        concluded = old is not None and old.reason in _RESULTS and old.message.startswith(f"configuration {mark}")
        name = f"{VALIDATION_POD}{mark}{drivers}"
        if concluded and not settled:
            return  # Which driver it has is not known now.
        pod = self._pods.items.get(name)
        await self._remove([each for each in pods if each is not pod or _turned_away(each)])
        if concluded and old and old.message.startswith(f"configuration {mark}{drivers}"):
            # A pod that failed stays for its log. One that never ended would go on holding its GPU.
            await self._remove([pod] if pod and pod.status.phase != "Failed" else [])
            return
        if pod:
            reason, message = self._judge(node, pod, settings)
        elif settled:
            reason, message = await self._start(node, name, status, settings)
        else:
            reason, message = "Deferred", "waiting for the node's GPUs to be configured"
        message = f"configuration {mark}{drivers}: {message}"
        if old is None or (old.reason, old.message) != (reason, message):
            new = condition(
                VALIDATED, reason == "Succeeded", reason, message, state.metadata.generation, status.conditions
            )
            await self._write(state, new if reason in _RESULTS else replace(new, status="Unknown"))

    def _judge(self, node: str, pod: Pod, settings: Settings) -> Verdict:
        if pod.metadata.deletion_timestamp:
            return "Deferred", f"{pod} is being deleted"
        if pod.status.phase == "Succeeded":
            return "Succeeded", f"a pod ran with {next(iter(pod.requests()), 'a GPU')}"
        if _turned_away(pod):
            return "Deferred", "another pod took the device first"
        if pod.ended:
            return "Failed", f"{pod} failed: {pod.trouble()}; see its log"
        if not (started := parse_timestamp(pod.status.start_time)):
            return "Deferred", f"{pod} is not scheduled: {pod.trouble()}"
        if (left := settings.timeout_seconds - (datetime.now(UTC) - started).total_seconds()) <= 0:
            return "Failed", f"{pod} did not end within {settings.timeout_seconds} s: {pod.trouble()}"
        self._queue.add_after(node, left)
        return "Running", f"{pod} is running"

    async def _start(self, node: str, name: str, status: Inventory, settings: Settings) -> Verdict:
        free = {pool.resource: pool.healthy for pool in status.pools if _for_containers(pool.resource)}
        for pod in await pods_on(self._cluster.client, node):
            for resource, count in () if pod.ended else pod.requests().items():
                free[resource] = free.get(resource, 0) - count
        candidates = sorted((r for r, count in free.items() if count > 0), key=lambda r: ("/mig-" not in r, r))
        if not candidates:
            self._queue.add_after(node, _DEFERRED_SECONDS)
            return "Deferred", "no GPU is free"
        metadata = {
            "labels": {_LABEL: "true"},
            "annotations": {_NODE: node},
            "ownerReferences": self._cluster.owner(CONFIG, DEFAULT),
        }
        try:
            await self._pods.create(name, {"metadata": metadata, "spec": _pod_spec(node, candidates[0], settings)})
        except ApiError as error:
            if error.status not in (400, 403, 422):
                raise
            self._queue.add_after(node, _RETRY_SECONDS)
            return "Refused", f"the pod cannot be created: {error}"
        return "Running", f"pod {self._cluster.namespace}/{name} is running"

    async def _remove(self, pods: list[Pod]) -> None:
        for pod in pods:
            if not pod.metadata.deletion_timestamp:
                await self._pods.delete(pod)

    async def _write(self, state: State[Any], new: Condition | None) -> None:
        others = [each for each in state.status.conditions if each.type != VALIDATED] if state.status else []
        await self._states.patch_status(state, {"conditions": plain([*others, new] if new else others)})


def _turned_away(pod: Pod) -> bool:
    return pod.status.reason == "UnexpectedAdmissionError" or pod.status.reason.startswith("OutOf")


def _digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:12]


def _for_containers(resource: str) -> bool:
    name = resource.removesuffix(".shared")
    plain_names = ("nvidia.com/gpu", "amd.com/gpu", "gpu.intel.com/i915", "gpu.intel.com/xe")
    return (
        name in plain_names or name.startswith("nvidia.com/mig-") or (name.startswith("amd.com/") and "px_nps" in name)
    )


def _pod_spec(node: str, resource: str, settings: Settings) -> Json:
    container = {
        "name": "validate",
        "image": settings.image,
        "imagePullPolicy": settings.image_pull_policy,
        "command": settings.command,
        "resources": {"limits": {resource: "1"}},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    return {
        # Unlike nodeName, this lets the scheduler keep the pod from a GPU that it has just promised to another.
        "affinity": pinned_to(node),
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
        "hostNetwork": settings.host_network,
        "runtimeClassName": settings.runtime_class_name or None,
        "imagePullSecrets": [{"name": name} for name in settings.image_pull_secrets],
        "tolerations": plain(settings.tolerations),
        "containers": [container],
    }
