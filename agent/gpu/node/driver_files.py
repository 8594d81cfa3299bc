"""Finds NVIDIA's user-space driver, on the host or in a driver container, and the nodes that it talks through."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from agent.core.devices import Mount
from agent.gpu.node.gpu import Access, CharNode
from agent.gpu.nvml.client import Reading
from agent.host.base import Host

_ROOTS = ("/run/nvidia/driver", "")
_TRIPLETS = ("x86_64-linux-gnu", "aarch64-linux-gnu")
_LIBRARY_DIRECTORIES = (
    *(f"/usr/lib/{triplet}{below}" for triplet in _TRIPLETS for below in ("", "/nvidia/current")),
    *("/usr/lib64", "/lib64", "/usr/lib"),
)
_PROGRAMS = ("nvidia-smi", "nvidia-debugdump", "nvidia-cuda-mps-control", "nvidia-cuda-mps-server")
_GRAPHICS = (
    "/usr/share/glvnd/egl_vendor.d/10_nvidia.json",
    "/usr/share/vulkan/icd.d/nvidia_icd.json",
    "/etc/vulkan/icd.d/nvidia_icd.json",
    "/etc/OpenCL/vendors/nvidia.icd",
    "/usr/share/nvidia/nvoptix.bin",
)
_MAJOR, _CONTROL_MINOR, _MODESET_MINOR = 195, 255, 254


@dataclass(frozen=True, slots=True, kw_only=True)
class Driver:
    version: str
    root: str  # Empty for the host's own.
    directory: str  # Of its libraries, inside the root.

    @property
    def nvml(self) -> str:
        return f"{self.root}{self.directory}/libnvidia-ml.so.{self.version}"


def find(outer: Host, version: str, root: str) -> Driver | None:
    """Only libraries of the loaded module's version will talk to it."""
    roots = (root.rstrip("/"),) if root else _ROOTS
    candidates = (Driver(version=version, root=r, directory=d) for r in roots for d in _LIBRARY_DIRECTORIES)
    return next((each for each in candidates if outer.exists(each.nvml)), None)


def _mounts(host: Host, outer: Host, driver: Driver, machine: str) -> Iterator[Mount]:
    """Each library under every name that it has, where loaders look by default; so no hook has to run ldconfig."""
    place, suffix = driver.root + driver.directory, f".so.{driver.version}"
    entries = outer.entries(place) or ()
    for library in (name for name in entries if name.endswith(suffix)):
        names = [library]
        for name in reversed([each for each in entries if each.startswith(library.removesuffix(driver.version)[:-1])]):
            with suppress(OSError):  # Not a link.
                names += [name] if outer.link(f"{place}/{name}") in names else []
        directories = [f"/usr/lib/{machine}-linux-gnu", "/usr/lib64"]
        # For programs that look for the file themselves, along the LD_LIBRARY_PATH of CUDA's images.
        directories += ["/usr/local/nvidia/lib64"] if library.startswith("libcuda.") else []
        for path in (f"{directory}/{name}" for directory in directories for name in names):
            yield Mount(path=path, host_path=host.locate(f"{place}/{library}"))
    firmware = f"/lib/firmware/nvidia/{driver.version}"
    others = [f"{firmware}/{name}" for name in outer.entries(driver.root + firmware) or () if name.startswith("gsp")]
    for path in (*(f"/usr/bin/{name}" for name in _PROGRAMS), *_GRAPHICS, *others):
        if outer.has_entry(driver.root + path):
            yield Mount(path=path, host_path=host.locate(driver.root + path))


@cache
def _capabilities(host: Host, version: str) -> dict[str, int]:
    return {line.split()[0]: int(line.split()[1]) for line in host.lines("/proc/driver/nvidia-caps/mig-minors")}


def access(host: Host, driver: Driver, reading: Reading, machine: str) -> Access:
    outer = host.outer()
    root = driver.root if outer.exists(f"{driver.root}/dev/nvidiactl") else ""
    majors = {
        found[2]: int(found[1])
        for line in host.lines("/proc/devices")
        if (found := re.match(r" *(\d+) (nvidia\S*)", line))
    }
    own = CharNode(path=f"/dev/nvidia{reading.minor}", major=_MAJOR, minor=reading.minor)
    control = [CharNode(path="/dev/nvidiactl", major=_MAJOR, minor=_CONTROL_MINOR)]
    if "nvidia-uvm" in majors:
        names = ("/dev/nvidia-uvm", "/dev/nvidia-uvm-tools")
        control += [CharNode(path=path, major=majors["nvidia-uvm"], minor=minor) for minor, path in enumerate(names)]
    if outer.exists(f"{root}/dev/nvidia-modeset"):
        control.append(CharNode(path="/dev/nvidia-modeset", major=_MAJOR, minor=_MODESET_MINOR))
    instances: dict[int, list[CharNode]] = {}
    for each in reading.mig.instances if reading.mig else ():
        base, minors = f"gpu{reading.minor}/gi{each.gpu_instance}", _capabilities(host, driver.version)
        keys = (f"{base}/access", f"{base}/ci{each.compute_instance}/access")
        if "nvidia-caps" in majors and all(key in minors for key in keys):
            instances[each.gpu_instance] = [
                CharNode(
                    path=f"/dev/nvidia-caps/nvidia-cap{minors[key]}", major=majors["nvidia-caps"], minor=minors[key]
                )
                for key in keys
            ]
    needed = [own, *control, *(node for nodes in instances.values() for node in nodes)]
    return Access(
        node=own.path,
        dev_root=root,
        control_nodes=tuple(node.path for node in control),
        instance_nodes={number: tuple(node.path for node in nodes) for number, nodes in instances.items()},
        mounts=tuple(_mounts(host, outer, driver, machine)),
        missing=tuple(node for node in needed if not outer.exists(root + node.path)),
        unlinked=tuple(node for node in needed if not outer.has_entry(f"/dev/char/{node.major}:{node.minor}")),
        has_uvm="nvidia-uvm" in majors,
    )
