"""A host's bitstreams, where Intel's plugin keeps them: <interface id>/<id>.gbs or .aocx."""

import os
from collections.abc import Iterator
from pathlib import Path

from agent.core.errors import InputError, RootportError
from agent.fpga.api import is_id
from agent.fpga.bitstream import MAX_BYTES, Bitstream, parse
from agent.host.base import Host
from agent.host.files import write_atomically

STORE = "/srv/intel.com/fpga"
_FORMATS = ("gbs", "aocx")


def read(path: Path) -> tuple[bytes, Bitstream]:
    try:
        if not path.is_file():
            raise InputError("there is no such file", remedy="check the path")
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"it is beyond the limit of {MAX_BYTES >> 20} MiB", remedy="check that it is a bitstream")
        data = path.read_bytes()
        return data, parse(data)
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}", remedy="check the path", source=str(path)) from error
    except InputError as error:
        raise error.within(str(path)) from error


class Store:
    def __init__(self, host: Host) -> None:
        self.directory = Path(host.outer().locate(STORE))

    def load(self, interface: str, function: str) -> Bitstream:
        assert is_id(interface) and is_id(function)
        paths = (self.directory / interface / f"{function}.{each}" for each in _FORMATS)
        if (path := next(filter(os.path.exists, paths), None)) is None:
            reason = f"this node has no {STORE}/{interface}/{function}.gbs or .aocx"
            raise InputError(reason, remedy="put it there with `rootport bitstream install`")
        return self.check(path)

    def check(self, path: Path) -> Bitstream:
        """The kernel compares no ids, and a bitstream for another shell can hang the machine."""
        found = read(path)[1]
        if (found.interface_id, found.id) != (path.parent.name, path.stem):
            reason = f"it holds function {found.id} for interface {found.interface_id}, not what its path says"
            raise InputError(reason, remedy="remove it, and use `rootport bitstream install`", source=str(path))
        return found

    def files(self) -> Iterator[Path]:
        return iter(sorted(path for each in _FORMATS for path in self.directory.glob(f"*/*.{each}")))

    def install(self, data: bytes, bitstream: Bitstream, *, force: bool) -> Path:
        path = self.directory / bitstream.interface_id / f"{bitstream.id}.{bitstream.format}"
        try:
            if path.exists() and not force and path.read_bytes() != data:
                raise InputError(f"another {path} is installed", remedy="replace it with --force")
            write_atomically(path, data, durable=True)
        except OSError as error:
            raise RootportError(f"cannot write {path}: {error.strerror}; run as root, or free some space") from error
        return path
