"""Carries out one step."""

import errno
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from agent.core.errors import DeviceError
from agent.gpu.node import steps, vgpu
from agent.gpu.node.gpu import Notes, is_vfio
from agent.gpu.node.nvidia import Nvidia
from agent.gpu.node.steps import GpuStep
from agent.gpu.nvml.client import NvmlError
from agent.host import pci, processes
from agent.host.base import Host
from agent.host.notes import Notebook
from agent.host.pci import DEVICES, VFIO
from agent.host.processes import Process

MONITORS = ("dcgm-exporter", "nv-hostengine", "gpu-feature-dis", "nvsm")
_MONITOR_SECONDS = 40  # A pod gets 30 s to end.
_CLOSE_SECONDS = 5


class Applier:
    def __init__(self, host: Host, nvidia: Nvidia, notebook: Notebook[Notes]) -> None:
        self._notebook = notebook
        self._host = host
        self._nvidia = nvidia
        self._staying: set[Process] = set()  # Monitors that nobody pauses. They are waited for only once.

    def apply(self, step: GpuStep) -> None:
        try:
            if isinstance(step, steps.QuietStep):
                left = self._wait(step.node, _MONITOR_SECONDS, lambda p: p.name in MONITORS and p not in self._staying)
                self._staying.update(left)
            self._apply(step)
        except OSError as error:
            raise DeviceError.of(step.gpu, str(step), error) from error
        except NvmlError as error:
            remedy = "check dmesg, and what else has the card open"
            raise DeviceError(step.gpu, str(step), f"NVML: {error}", remedy=remedy) from error

    def _apply(self, step: GpuStep) -> None:
        host, path = self._host, f"{DEVICES}/{step.gpu}"
        match step:
            case steps.LoadModule():
                host.run(["modprobe", "--", step.name])
            case steps.MakeNodes():
                for node in step.missing:
                    host.outer().make_node(step.root + node.path, node.major, node.minor)
                for node in step.unlinked:
                    host.outer().make_link(f"/dev/char/{node.major}:{node.minor}", step.root + node.path)
            case steps.Bind():
                self._bind(step.function, step.driver, needed=step.needed)
            case steps.BindVf():
                if (vf := pci.virtual_functions(host, step.gpu).get(step.vf)) is None:
                    raise OSError(errno.ENODEV, f"VF {step.vf} does not exist")
                self._bind(vf, step.driver, needed=False)
            case steps.LeaveNvidia():
                with self._closed(step):
                    self._bind(step.gpu, step.driver, needed=True)
            case steps.SetVgpuVfs():
                tool = self._nvidia.vgpu_tool()
                with self._closed(step):  # The tool unbinds the card for a moment.
                    host.run([*tool, "-e" if step.enabled else "-d", step.gpu])
            case steps.SetPersistence():
                self._nvidia.call("set_persistence", step.gpu, step.enabled)
            case steps.SetMigMode():
                self._nvidia.call("set_mig_mode", step.gpu, step.enabled)
            case steps.CreateInstance():
                self._nvidia.call("create_instance", step.gpu, step.placement.profile, step.placement.start)
            case steps.DestroyInstance():
                self._nvidia.call("destroy_instance", step.gpu, step.placement.profile, step.placement.start)
            case steps.SetPartition():
                host.write(f"{path}/current_compute_partition", step.mode)
            case steps.SetAutoprobe():
                host.write(f"{path}/sriov_drivers_autoprobe", str(int(step.enabled)))
            case steps.SetVfCount():
                host.write(f"{path}/sriov_numvfs", str(step.count))
            case steps.CreateVgpu():
                vgpu.note_types(host, step.gpu, self._notebook)  # The next vGPU may empty the list.
                vgpu.create(host, step.gpu, step.type)
            case steps.RemoveVgpu():
                vgpu.remove(host, step.vgpu)

    def _bind(self, address: str, driver: str | None, *, needed: bool) -> None:
        host = self._host
        if driver is None and is_vfio(now := pci.driver(host, address)) and now != VFIO:
            pci.unbind(host, address)
        pci.bind(host, address, driver)
        pci.load_driver(host, address)
        if needed and not pci.driver(host, address):
            raise DeviceError(
                address, "use the function", "no kernel driver takes it", remedy="install and allow its driver"
            )

    @contextmanager
    def _closed(self, step: steps.QuietStep) -> Iterator[None]:
        """NVIDIA's driver makes an unbind wait, beyond any signal, until the last process has let go."""

        def require(*, children: bool) -> None:
            if left := self._wait(step.node, _CLOSE_SECONDS, lambda process: True, children=children):
                raise DeviceError(step.gpu, str(step), f"{left[0]} has it open", remedy="stop that on this node")

        require(children=False)  # First, because no XID of any card is heard while NVML is closed.
        with self._nvidia.closed():
            require(children=True)
            yield

    def _wait(
        self, node: str, seconds: float, counts: Callable[[Process], bool], *, children: bool = False
    ) -> list[Process]:
        """Those that still have the node open in the end."""
        deadline = time.monotonic() + seconds
        while True:
            found = [
                each
                for _, each in processes.openers({node, self._host.locate(node)}, children=children)
                if counts(each)
            ]
            if not found or time.monotonic() > deadline:
                return found
            time.sleep(0.1)
