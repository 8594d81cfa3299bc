"""Netlink's framing, and generic netlink."""

import errno
import struct
import sys
from collections.abc import Iterator

from agent.host.base import Host

ROUTE, GENERIC = 0, 16
REQUEST, ACK, DUMP = 1, 4, 0x300
CONTROLLER, GET_FAMILY, FAMILY_ID, FAMILY_NAME = 16, 3, 1, 2
HEADER = struct.Struct("=IHHII")
GENERIC_HEADERS = HEADER.size + 4
_ATTRIBUTE = struct.Struct("=HH")
_NESTED = 0x8000


def message(kind: int, flags: int, body: bytes) -> bytes:
    return HEADER.pack(HEADER.size + len(body), kind, flags, 0, 0) + body


def attribute(kind: int, value: bytes | str = b"") -> bytes:
    data = value.encode() + b"\0" if isinstance(value, str) else value
    return _ATTRIBUTE.pack(4 + len(data), kind) + data + bytes(-len(data) % 4)


def nested(kind: int, *attributes: bytes) -> bytes:
    return attribute(kind | _NESTED, b"".join(attributes))


def walk(data: bytes, start: int = 0) -> Iterator[tuple[int, bytes]]:
    """Each attribute's type and value. A list that is cut short is an error, never a shorter list."""
    while start < len(data):
        length, kind = _ATTRIBUTE.unpack_from(data, start) if start + 4 <= len(data) else (0, 0)
        if length < 4 or start + length > len(data):
            raise _cut_short()
        yield kind & 0x3FFF, data[start + 4 : start + length]
        start += (length + 3) & ~3


def attributes(reply: bytes, headers: int) -> Iterator[tuple[int, bytes]]:
    if len(reply) < headers or number(reply[:4]) > len(reply):
        raise _cut_short()
    return walk(reply, headers)


def number(data: bytes) -> int:
    return int.from_bytes(data, sys.byteorder)


def text(data: bytes) -> str:
    return data.rstrip(b"\0").decode(errors="replace")


def _cut_short() -> OSError:
    return OSError(errno.EBADMSG, "the kernel's netlink reply was cut short")


def generic(host: Host, family: str, command: int, *parts: bytes, change: bool = False) -> list[tuple[int, bytes]]:
    """The attributes of the answer; a change has none. A family that the kernel lacks gives ENOENT."""

    def ask(kind: int, flags: int, command: int, body: bytes) -> list[tuple[int, bytes]]:
        replies = host.netlink(GENERIC, message(kind, flags, bytes([command, 1, 0, 0]) + body))
        return [each for reply in replies[:1] for each in attributes(reply, GENERIC_HEADERS)]

    found = dict(ask(CONTROLLER, REQUEST, GET_FAMILY, attribute(FAMILY_NAME, family)))
    if FAMILY_ID not in found:
        raise OSError(errno.ENOENT, f"the kernel has no {family}")
    return ask(number(found[FAMILY_ID]), REQUEST | ACK * change, command, b"".join(parts))
