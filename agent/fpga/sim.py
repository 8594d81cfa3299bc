"""Simulated FPGAs: both sysfs layouts, and the ioctls of their management engines."""

import ctypes
import errno
import re
import struct
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, ClassVar, Literal

from msgspec import Meta
from msgspec.structs import replace

from agent.core.errors import InputError
from agent.core.meta import Model
from agent.core.pci import pci_address
from agent.fpga import ioctls
from agent.fpga.store import Store
from agent.host import pci, processes
from agent.host.pci import DEVICES
from agent.sim.bus import Function
from agent.sim.machine import Hardware
from agent.sim.tree import refuse

_CARDS = "/sim/volatile/fpga"
_ONES = "f" * 32


class Card(Model, frozen=True, kw_only=True):
    pci_address: str
    layout: Literal["dfl", "opae"] = "dfl"
    interface_id: str = "69528db6eb31577a8c3668f9faa081f6"
    afu_id: str = "d8424dc4a4a3c413f89e433683f9040b"
    ports: Annotated[int, Meta(ge=1, le=4)] = 1
    numa_node: Annotated[int, Meta(ge=-1)] = 0
    programmable: bool = True

    @property
    def prefix(self) -> str:
        return "dfl" if self.layout == "dfl" else "intel-fpga"


class Fpgas(Hardware):
    card_type: ClassVar[type] = Card

    @staticmethod
    def check(card: Card, field: str) -> Card:
        for key, text in (("interfaceId", card.interface_id), ("afuId", card.afu_id)):
            if not re.fullmatch(r"[0-9a-f]{32}", text):
                raise InputError("it is not an id", field=f"{field}.{key}", remedy="write 32 lower-case hex digits")
        return replace(card, pci_address=pci_address(card.pci_address, f"{field}.pciAddress"))

    @staticmethod
    def function(card: Card) -> Function:
        return Function(
            address=card.pci_address,
            vendor="8086",
            device="09c4",
            pci_class="120000",
            driver=f"{card.prefix}-pci",
            numa_node=card.numa_node,
            total_vfs=card.ports,
            vf_device="09c5",
            vf_driver=f"{card.prefix}-pci",
        )

    def _base(self, card: Card, address: str) -> str:
        return f"{DEVICES}/{address}/{'fpga_region/region0' if card.layout == 'dfl' else 'fpga/intel-fpga-dev.0'}"

    def _add(self, card: Card, address: str, kind: str, **files: object) -> str:
        """Named by a counter for the whole host, as the kernel does."""
        names = (f"{card.prefix}-{kind}.{n}" for n in range(256))
        name = next(each for each in names if not self._machine.exists(f"/dev/{each}"))
        self._machine.device_node(f"/dev/{name}")
        self._machine.put("/sim/volatile/new", **files)
        self._machine.move("/sim/volatile/new", path := f"{self._base(card, address)}/{name}")
        return path

    def _named(self, card: Card, address: str, kind: str) -> list[str]:
        base = self._base(card, address)
        return [f"{base}/{name}" for name in self._machine.entries(base) or () if f"-{kind}." in name]

    def _remove(self, path: str) -> None:
        self._machine.remove(f"/dev/{path.rpartition('/')[2]}")
        self._machine.remove(path)

    def _ports(self, card: Card, *, on_vfs: bool = True) -> dict[int, str]:
        vfs = pci.virtual_functions(self._machine, card.pci_address).values() if on_vfs else ()
        paths = (path for address in (card.pci_address, *vfs) for path in self._named(card, address, "port"))
        return {int(self._machine.read(f"{path}/sim_index")): path for path in paths}

    def _released(self, card: Card) -> list[int]:
        return sorted(set(range(card.ports)) - self._ports(card, on_vfs=False).keys())

    def _loaded(self, card: Card, index: int) -> str:
        return self._machine.read_optional(f"{_CARDS}/{card.pci_address}/{index}") or card.afu_id

    def _show(self, card: Card, *, crashed: bool) -> None:
        [fme] = self._named(card, card.pci_address, "fme")
        machine = self._machine
        machine.put(
            fme,
            bitstream_id=f"0x{_ONES[:16]}" if crashed else "0x123000200000185",
            ports_num=7 if crashed else card.ports,
        )
        if card.layout == "opae":
            machine.put(f"{fme}/pr", interface_id=_ONES if crashed else card.interface_id)
        for index in range(card.ports) if card.layout == "dfl" else ():
            machine.put(f"{fme}/dfl-fme-region.{index}/fpga_region/region{index + 1}", compat_id=card.interface_id)
        for index, path in self._ports(card).items():
            machine.put(path, id=3 if crashed else index, afu_id=_ONES if crashed else self._loaded(card, index))

    def driver_changed(self, address: str, *, bound: bool) -> None:
        card: Card = self._machine.card(pci.parent(self._machine, address) or address)
        if not bound:
            for path in (*self._named(card, address, "port"), *self._named(card, address, "fme")):
                self._remove(path)
            return
        if address == card.pci_address:
            self._add(card, address, "fme", ports_num=card.ports)
            indexes = list(range(card.ports))
        else:
            number = [self.function(card).vf_address(n) for n in range(card.ports)].index(address)
            indexes = [self._released(card)[number]]
        for index in indexes:
            self._add(card, address, "port", id=index, sim_index=index, afu_id=self._loaded(card, index))
        self._show(card, crashed=False)

    def _card(self, address: str) -> Card | None:
        return next((card for card in self._machine.cards(self) if card.pci_address == address), None)

    def write(self, path: str, value: str) -> bool:
        address, _, name = path.removeprefix(f"{DEVICES}/").partition("/")
        if (
            name == "sriov_numvfs"
            and (card := self._card(address))
            and value not in ("0", str(len(self._released(card))))
        ):
            raise refuse(errno.EINVAL)
        return False

    def ioctl(self, path: str, request: int, argument: bytearray) -> bool:
        name = path.removeprefix("/dev/")
        owners = (
            c
            for c in self._machine.cards(self)
            if f"{self._base(c, c.pci_address)}/{name}" in self._named(c, c.pci_address, "fme")
        )
        card, abi = next(owners, None), ioctls.abi_of(name)
        if card is None or request not in (abi.program, abi.release, abi.assign):
            return False
        if request == abi.program:
            size, flags, index, length, address = abi.program_layout.unpack(argument)
            if size < abi.program_layout.size or flags or index >= card.ports:
                raise refuse(errno.EINVAL)
            self._program(card, index, ctypes.string_at(address, length))
            return True
        [index] = struct.unpack_from("=i", argument, 0 if abi.bare_port else 8)
        if not 0 <= index < card.ports:
            raise refuse(errno.ENODEV)
        port = self._ports(card, on_vfs=False).get(index)
        if request == abi.assign and port is None:
            self._add(card, card.pci_address, "port", id=index, sim_index=index, afu_id=self._loaded(card, index))
        elif (
            request == abi.release
            and port
            and not processes.openers({self._machine.locate(f"/dev/{port.rpartition('/')[2]}")})
        ):
            self._remove(port)
        else:
            raise refuse(errno.EBUSY)
        self._machine.emit(card.pci_address)
        return True

    def _program(self, card: Card, index: int, payload: bytes) -> None:
        """A payload is opaque, so its function is looked up among the host's files."""
        store, functions = Store(self._machine), []
        for path in store.files():
            with suppress(InputError):
                found = store.check(path)
                functions += [found.afu_id] * (found.payload == payload and found.interface_id == card.interface_id)
        if not functions:
            raise refuse(errno.EIO)
        if card.programmable:
            function = min(functions, key=lambda each: each == self._loaded(card, index))
            self._machine.put(f"{_CARDS}/{card.pci_address}", **{str(index): function})
            self._show(card, crashed=False)

    def tamper(self, action: str, arguments: Sequence[str]) -> bool:
        if action in ("crash", "reset") and (card := self._card(arguments[0])):
            self._show(card, crashed=action == "crash")
            return True
        return False
