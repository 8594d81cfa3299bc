"""Resource names, as the vendors' own plugins spell them. Pure."""

import re

from agent.gpu.api import AMD, INTEL, NVIDIA, PARTITIONS, GpuSpec
from agent.gpu.node.gpu import Gpu
from agent.gpu.node.vgpu import is_type

_DOMAINS = {NVIDIA: "nvidia.com", AMD: "amd.com", INTEL: "gpu.intel.com"}


def resource(gpu: Gpu, spec: GpuSpec, profile: str = "") -> str:
    if spec.resource_name:
        return spec.resource_name
    status, name = gpu.status, "gpu"
    if spec.vgpu:
        wanted = spec.vgpu.type
        name = re.sub(r"\s+", "_", next((t.name for t in status.vgpu_types if is_type(t.name, wanted)), wanted))
    elif spec.mode != "container":
        name = f"{spec.model}_VF" if spec.num_vfs else spec.model
    elif profile and spec.naming != "single":
        name = f"mig-{profile.replace('+', '.')}"
    elif status.vendor == INTEL:
        name = "xe" if status.driver == "xe" else "i915"
    elif spec.naming == "mixed" and status.partition and status.partition.memory:
        name = f"{spec.compute_partition or status.partition.compute}_{status.partition.memory}".lower()
    return f"{_DOMAINS[status.vendor]}/{name}{'.shared' * spec.rename}"


def counts(gpu: Gpu, spec: GpuSpec) -> dict[str, int]:
    """How many devices each resource will have."""
    status, shares = gpu.status, spec.replicas or 1
    if spec.mig is not None:
        return {resource(gpu, spec, profile): count * shares for profile, count in spec.mig.items()}
    if spec.mode != "container":
        return {resource(gpu, spec): spec.vgpu.count if spec.vgpu else spec.num_vfs or 1}
    as_it_is = len(status.vfs if status.vendor == INTEL else status.partitions) or 1
    return {resource(gpu, spec): (spec.num_vfs or PARTITIONS.get(spec.compute_partition or "", as_it_is)) * shares}
