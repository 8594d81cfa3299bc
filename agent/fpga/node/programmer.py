"""Programs a container's regions just before it starts."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack

from msgspec.structs import replace

from agent.core.devices import Device
from agent.core.errors import DeviceError, RootportError
from agent.core.tasks import in_thread
from agent.core.workloads import Workloads
from agent.fpga import ioctls
from agent.fpga.api import FUNCTION, Alias, FpgaStatus, Port, requested, require_mapped
from agent.fpga.node import inventory
from agent.fpga.node.inventory import Notes
from agent.fpga.store import Store
from agent.host.base import Host
from agent.host.notes import Notebook
from agent.host.processes import openers

Pair = tuple[str, str]  # Interface and function.
Job = tuple[tuple[str, ...], tuple[Pair, ...]]  # Cards, and what they are to hold.


class Programmer:
    def __init__(self, host: Host, notebook: Notebook[Notes]) -> None:
        self.workloads: Workloads | None = None
        self.notify: Callable[[str | None], None] = lambda address: None
        self.record: Callable[[str, str], None] = lambda address, message: None
        self._host = host
        self._notebook = notebook
        self._jobs: dict[Job, asyncio.Task[None]] = {}
        self._locks: dict[str, asyncio.Lock] = {}
        self._busy: set[str] = set()

    def forget(self, address: str) -> None:
        """Somebody else may program the card from now on."""
        self._notebook.edit(address, lambda old: replace(old, images={}))

    def is_busy(self, address: str) -> bool:
        return address in self._busy

    async def prepare(self, devices: Sequence[Device]) -> None:
        cards = tuple(sorted(device.card for device in devices if device.details["mode"] == "region"))
        if not cards:
            return
        if self.workloads is None:
            raise RootportError("with no cluster, nothing says which function is wanted; use mode af or regiondevel")
        starting = await self.workloads.starting(devices[0].resource, [device.id for device in devices], "FPGA_")
        interface = devices[0].resource.rpartition("-")[2]
        pairs = [pair for pair in requested(starting.variables) if pair[0] == interface]
        if not pairs:
            raise RootportError("the container names no function; ask for an AcceleratorFunction with mode: region")
        # Admission checked this too, but it can be passed by, and the mapping may have gone since.
        require_mapped(pairs, await self.workloads.objects(FUNCTION, starting.namespace, Alias), starting.namespace)
        job = (cards, tuple(pairs))
        if job not in self._jobs:
            self._jobs[job] = task = asyncio.create_task(self._run(job, f"pod {starting.namespace}/{starting.pod}"))
            task.add_done_callback(lambda done: (self._jobs.pop(job), done.cancelled() or done.exception()))
        # Kubelet gives up after 30 s and asks again. Programming must not stop halfway, nor start twice.
        await asyncio.shield(self._jobs[job])

    async def _run(self, job: Job, who: str) -> None:
        async with AsyncExitStack() as stack:
            for address in job[0]:
                await stack.enter_async_context(self._locks.setdefault(address, asyncio.Lock()))
                stack.callback(self.notify, address)
                stack.callback(self._busy.discard, address)
                self._busy.add(address)
            for card, port, function in await in_thread(lambda: self._outstanding(*job)):
                self.record(card.pci_address, f"program port {port.index} with {function}, for {who}")
                await in_thread(lambda: self._program(card, port, function))  # noqa: B023

    def _holds(self, card: FpgaStatus, port: Port, function: str) -> bool:
        """OpenCL images share one function id, so for those only our own note can tell."""
        image = self._notebook.read(card.pci_address).images.get(port.index)
        return not port.problem and (port.afu_id == function or image == (function, port.afu_id))

    def _outstanding(self, addresses: Sequence[str], pairs: Sequence[Pair]) -> list[tuple[FpgaStatus, Port, str]]:
        cards = [inventory.observe(self._host, address, self._notebook) for address in addresses]
        for card in cards:
            if card.problem or card.interface_id != pairs[0][0]:
                raise RootportError(
                    f"{card.pci_address}: {card.problem or 'its interface has changed; delete the pod'}"
                )
        # Each card's first port, then each card's second, so that two functions go to two cards.
        free = sorted(((card, port) for card in cards for port in card.ports), key=lambda each: each[1].index)
        if len(pairs) > len(free):
            raise RootportError(f"the container wants {len(pairs)} functions, and has {len(free)} ports; ask for more")
        missing = []
        for _, function in pairs:
            if loaded := next((each for each in free if self._holds(*each, function)), None):
                free.remove(loaded)
            else:
                missing.append(function)
        return [(card, port, function) for (card, port), function in zip(free, missing, strict=False)]

    def _program(self, card: FpgaStatus, port: Port, function: str) -> None:
        address, node, operation = card.pci_address, f"/dev/{port.name}", f"program {port.name} with {function}"
        bitstream = Store(self._host).load(card.interface_id, function)
        if users := openers({node, self._host.locate(node)}):
            raise DeviceError(address, operation, f"{users[0][1]} still has it open", remedy="end that process")
        self._note(address, port.index, None)
        try:
            ioctls.program(self._host, card.fme, port.index, bitstream.payload)
        except OSError as error:
            raise DeviceError.of(address, operation, error, "check dmesg, and the bitstream") from error
        ports = inventory.observe(self._host, address, self._notebook).ports
        if (
            found := next((p.problem or p.afu_id for p in ports if p.index == port.index), "nothing")
        ) != bitstream.afu_id:
            raise DeviceError(
                address, operation, f"afterwards it shows {found}", remedy="check dmesg, and the bitstream"
            )
        self._note(address, port.index, (function, found) if function != found else None)

    def _note(self, address: str, port: int, image: tuple[str, str] | None) -> None:
        def change(old: Notes) -> Notes:
            others = {index: each for index, each in old.images.items() if index != port}
            return replace(old, images=others | ({port: image} if image else {}))

        self._notebook.edit(address, change)
