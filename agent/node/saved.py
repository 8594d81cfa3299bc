"""The state directory: what the agent must know after a crash or a reboot, with no API server."""

import logging
import time
from pathlib import Path
from typing import Generic, Literal, TypeVar

import msgspec

from agent.core.errors import RootportError
from agent.core.family import Record, Spec
from agent.core.meta import Json, Model
from agent.core.pci import ADDRESS
from agent.host.files import write_atomically

log = logging.getLogger(__name__)
VERSION = 1
T = TypeVar("T")


class Changing(Model, Generic[Spec], frozen=True, kw_only=True):
    """A change that has begun. Its devices were withdrawn and free."""

    spec: Spec | None
    devices: tuple[str, ...] = ()


class Failure(Model, frozen=True, kw_only=True):
    digest: str
    count: int
    message: str


class SavedCard(Model, Generic[Spec, Record], frozen=True, kw_only=True):
    boot: str = ""
    restoring: bool = False  # Since that boot, `applied` has not been put back and no device has been offered.
    model: str = ""
    seen: Json = {}  # Its status entry, to report while it cannot be read.
    applied: Spec | None = None  # The last good configuration; pools are served from it.
    originals: Record | None = None
    changing: Changing[Spec] | None = None
    requested: str = ""
    failure: Failure | None = None
    reboot_asked: str = ""

    @property
    def matters(self) -> bool:
        return any((self.applied, self.originals, self.changing, self.failure, self.reboot_asked))


class SavedSettings(Model, frozen=True, kw_only=True):
    paused: bool = False
    use_cdi: bool = False
    used_cdi: bool = False  # Kubelet replays old answers, so CDI names must resolve after CDI is turned off.
    spec: Json = {}  # The family's own, less its cards.
    # Of cards that another program had configured. Held: changes are pending, and nobody has been asked yet.
    takeover: Literal["", "Held", "Done"] = ""
    unread: tuple[str, ...] = ()  # Cards that could not be taken over yet.
    reboot_asked: str = ""


class _Header(msgspec.Struct):
    version: int
    data: msgspec.Raw = msgspec.Raw(b"")


class Store:
    def __init__(self, directory: Path, *, read_only: bool = False) -> None:
        self.directory = directory
        self._read_only = read_only

    def load(self, name: str, wanted: type[T]) -> T | None:
        """A damaged file is set aside, and reads as absent. Having no record removes nothing."""
        path = self.directory / f"{name}.json"
        try:
            header = msgspec.json.decode(path.read_bytes(), type=_Header)
            if header.version > VERSION:
                reason = f"it has format {header.version}, from a newer rootport than this one, which reads {VERSION}"
                raise RootportError(f"{path}: {reason}; run the newer version")
            return msgspec.json.decode(header.data, type=wanted)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise RootportError(f"cannot read {path}: {error.strerror}; run as root, or check --state-dir") from error
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            log.warning("%s is damaged: %s", path, error)
            if not self._read_only:
                path.rename(path.with_name(f"{path.name}.damaged-{time.time_ns()}"))
            return None

    def save(self, name: str, value: object | None) -> None:
        path = self.directory / f"{name}.json"
        try:
            if value is None:
                path.unlink(missing_ok=True)
            else:
                write_atomically(path, msgspec.json.encode({"version": VERSION, "data": value}), durable=True)
        except OSError as error:
            raise RootportError(
                f"cannot save {path}: {error.strerror}; make it writable, or free some space"
            ) from error

    def cards(self, family: str) -> list[str]:
        return sorted(path.stem for path in (self.directory / family).glob("*.json") if ADDRESS.fullmatch(path.stem))

    def warnings(self) -> list[str]:
        return [
            f"a damaged state file was set aside as {path}, and its originals are lost; delete it to clear this"
            for pattern in ("*.json.damaged-*", "*/*.json.damaged-*")
            for path in sorted(self.directory.glob(pattern))
        ]
