"""Whether another device plugin serves a resource."""

import asyncio
import os
from contextlib import suppress

import grpc

from agent.kubelet.channel import connect
from agent.kubelet.paths import Paths
from agent.kubelet.stubs.podresources_pb2 import AllocatableResourcesRequest
from agent.kubelet.stubs.podresources_pb2_grpc import PodResourcesListerStub

_ASK_SECONDS = 0.2  # Registration is a race with the pods that a restarted kubelet admits.


async def rival(paths: Paths, resource: str, *, ask_kubelet: bool) -> str:
    """The sign of one, or nothing. Kubelet's answer tells only while it has no stream of ours."""
    domain, _, name = resource.partition("/")
    # A plugin with no healthy device, or one that has yet to register again, shows only by its socket.
    usual = [f"{domain}_{name}", f"{domain}_{name}.sock", f"{domain}-{name}.sock", f"kubevirt-{domain}-{name}.sock"]
    usual += [f"nvidia-{name}.sock", f"kubevirt-{name}.sock"] if domain == "nvidia.com" else []
    for socket in (paths.plugins / each for each in usual):
        if os.path.exists(socket):
            with suppress(OSError):  # Left behind, and nobody listens.
                (await asyncio.open_unix_connection(socket))[1].close()
                return f"another plugin serves it on {socket}"
    return "kubelet has its devices from another plugin" if ask_kubelet and (await offered(paths)).get(resource) else ""


async def offered(paths: Paths) -> dict[str, list[str]]:
    """The healthy devices of every connected plugin, by resource. Empty if kubelet does not say."""
    found: dict[str, list[str]] = {}
    if os.path.exists(paths.pod_resources):
        with suppress(grpc.aio.AioRpcError):
            async with connect(paths.pod_resources) as channel:
                stub = PodResourcesListerStub(channel)  # type: ignore[no-untyped-call]
                answer = await stub.GetAllocatableResources(AllocatableResourcesRequest(), timeout=_ASK_SECONDS)
            for each in answer.devices:
                found.setdefault(each.resource_name, []).extend(each.device_ids)
    return found
