"""GBS and AOCX files. Whatever the bytes, the result is a Bitstream or an InputError."""

import io
import json
import struct
import zlib
from dataclasses import dataclass, replace
from typing import Any

from agent.core.errors import InputError
from agent.fpga.api import is_id, normal_id

MAX_BYTES = 512 << 20
_GBS = b"XeonFPGA\xb7GBSv001"
_ELF = b"\x7fELF"
_HEADER = len(_GBS) + 4
_MAX_METADATA = 4095
_MAX_SECTIONS = 256


@dataclass(frozen=True, slots=True, kw_only=True)
class Bitstream:
    format: str  # Also its file's extension.
    id: str  # What a mapping calls it: the function of a GBS, the hash of an AOCX.
    interface_id: str
    afu_id: str
    name: str
    payload: memoryview  # What the card is given.


def _bad(reason: str) -> InputError:
    return InputError(reason, remedy="copy the file again, or rebuild it")


def parse(data: bytes) -> Bitstream:
    if data.startswith(_ELF):
        return _aocx(data)
    if not _GBS.startswith(data[: len(_GBS)]):
        raise InputError(
            "it is neither a GBS nor an AOCX file", remedy="give the .gbs or .aocx that the FPGA tools built"
        )
    return _gbs(data)


def _gbs(data: bytes) -> Bitstream:
    if len(data) < _HEADER or not data.startswith(_GBS):
        raise _bad("its GBS header is cut short or wrong")
    [length] = struct.unpack_from("<I", data, len(_GBS))
    if not 0 < length <= _MAX_METADATA:
        raise _bad(f"it claims {length} bytes of metadata, where 1 to {_MAX_METADATA} are allowed")
    if len(data) <= _HEADER + length:
        raise _bad("it is cut short: nothing follows its metadata")
    try:
        text = data[_HEADER : _HEADER + length].decode(errors="replace").lstrip()
        image = json.JSONDecoder().raw_decode(text)[0]["afu-image"]
        [cluster] = image["accelerator-clusters"]
        interface, function = normal_id(image["interface-uuid"]), normal_id(cluster["accelerator-type-uuid"])
        name = "".join(filter(str.isprintable, str(cluster.get("name", ""))))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise _bad("its metadata is not JSON with an interface-uuid and exactly one accelerator cluster") from None
    if not all(is_id(each) and len(each) == 32 for each in (interface, function)):
        raise _bad("an id in its metadata is not a UUID")
    payload = memoryview(data)[_HEADER + length :]
    return Bitstream(format="gbs", id=function, interface_id=interface, afu_id=function, name=name, payload=payload)


def _section(data: bytes, name: str) -> bytes:
    from elftools.elf.elffile import ELFFile

    try:
        elf: Any = ELFFile(io.BytesIO(data))
        section = elf.get_section_by_name(name) if elf.num_sections() <= _MAX_SECTIONS else None
    except Exception:  # pyelftools passes on whatever its parsers raise.
        raise _bad("it is an ELF file that is cut short or damaged") from None
    if section is None:
        raise InputError(
            f"it is an ELF file with no {name} section", remedy="give an AOCX that was built for a PAC card"
        )
    start, size = section["sh_offset"], section["sh_size"]
    if start + size > len(data):
        raise _bad(f"its {name} section is cut short")
    return data[start : start + size]


def _aocx(data: bytes) -> Bitstream:
    packed, inflater = _section(_section(data, ".acl.fpga.bin"), ".acl.gbs.gz"), zlib.decompressobj(wbits=31)
    try:
        inner = inflater.decompress(packed, MAX_BYTES + 1)
    except zlib.error:
        raise _bad("the GBS inside it is damaged") from None
    if not inflater.eof or len(inner) > MAX_BYTES:
        raise _bad(f"the GBS inside it is cut short, or larger than {MAX_BYTES >> 20} MiB")
    digest = normal_id(_section(data, ".acl.rand_hash")[:100].decode(errors="replace").strip("\0"))
    if not is_id(digest):
        raise _bad("its .acl.rand_hash is not 8 to 40 hex digits")
    return replace(_gbs(inner), format="aocx", id=digest)
