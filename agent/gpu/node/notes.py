"""What is known about a card that the card will not say again, kept until the next boot."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import msgspec

from agent.core.meta import Model
from agent.gpu.api import Fault, VgpuType
from agent.host.base import Host
from agent.host.files import write_atomically

log = logging.getLogger(__name__)
DIRECTORY = "/run/rootport"


class Notes(Model, frozen=True, kw_only=True):
    version: Literal[1]
    boot: str
    faults: tuple[Fault, ...] = ()
    vgpu_types: tuple[VgpuType, ...] = ()  # A full card lists none.


class Notebook:
    def __init__(self, host: Host) -> None:
        self.writable = False  # Only the holder of the host's lock writes.
        self._host = host
        self._lock = threading.Lock()
        self._unsaved: dict[str, Notes] = {}

    def _path(self, address: str) -> Path:
        return Path(self._host.locate(f"{DIRECTORY}/gpu-{address}.json"))

    def read(self, address: str) -> Notes:
        boot = self._host.read_optional("/proc/sys/kernel/random/boot_id") or ""
        try:
            notes = self._unsaved.get(address) or msgspec.json.decode(self._path(address).read_bytes(), type=Notes)
        except (OSError, msgspec.DecodeError):
            notes = None
        return notes if notes and notes.boot == boot else Notes(version=1, boot=boot)

    def edit(self, address: str, change: Callable[[Notes], Notes]) -> Notes:
        with self._lock:
            new = change(old := self.read(address))
            if new != old and self.writable:
                self._unsaved[address] = new
                try:
                    write_atomically(self._path(address), msgspec.json.encode(new))
                    del self._unsaved[address]
                except OSError as error:
                    log.warning("cannot write %s: %s", self._path(address), error.strerror)
            return new
