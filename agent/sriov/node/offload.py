"""Requests to devlink, ethtool and vDPA. The numbers are those of the kernel's headers."""

import errno
import struct
from collections.abc import Iterator
from contextlib import contextmanager

from agent.host.base import Host
from agent.host.netlink import attribute, generic, nested, number, text, walk

_ESWITCH_GET, _ESWITCH_SET, _PARAM_SET, _INFO_GET = 29, 30, 39, 51
_BUS, _DEVICE, _MODE = 1, 2, 25
_PARAM_NAME, _PARAM_TYPE, _PARAM_DATA, _PARAM_CMODE, _STRING, _RUNTIME = 81, 83, 86, 87, 5, 0
_RUNNING, _VERSION_NAME, _VERSION_VALUE = 101, 103, 104
_FEATURES_SET, _HEADER, _WANTED, _INDEX, _FLAGS, _OMIT_REPLY = 12, 1, 3, 1, 3, 2
_BITS, _BIT, _BIT_NAME, _BIT_VALUE = 3, 1, 2, 3
_VDPA_NEW, _VDPA_DELETE, _VDPA_NAME, _VDPA_QUEUE_PAIRS = 3, 4, 4, 12
_QUEUE_PAIRS = 32


@contextmanager
def _if_supported(*more: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENODEV, errno.EOPNOTSUPP, errno.EINVAL, *more):
            raise


def _pci(address: str) -> bytes:
    return attribute(_BUS, "pci") + attribute(_DEVICE, address)


def is_switchdev(host: Host, address: str) -> bool | None:
    """None if it has no eswitch, or if we are too unprivileged to ask."""
    with _if_supported(errno.EPERM):
        mode = dict(generic(host, "devlink", _ESWITCH_GET, _pci(address))).get(_MODE)
        return None if mode is None else bool(number(mode))
    return None


def set_mode(host: Host, address: str, *, switchdev: bool) -> None:
    generic(host, "devlink", _ESWITCH_SET, _pci(address), attribute(_MODE, struct.pack("=H", switchdev)), change=True)


def prepare_switchdev(host: Host, address: str, index: int) -> None:
    """Turns on hw-tc-offload and software flow steering, where the driver has them. Steering needs legacy mode."""
    header = nested(
        _HEADER, attribute(_INDEX, struct.pack("=I", index)), attribute(_FLAGS, struct.pack("=I", _OMIT_REPLY))
    )
    bit = nested(_BIT, attribute(_BIT_NAME, "hw-tc-offload"), attribute(_BIT_VALUE))
    with _if_supported():
        generic(host, "ethtool", _FEATURES_SET, header, nested(_WANTED, nested(_BITS, bit)), change=True)
    steering = (
        attribute(_PARAM_NAME, "flow_steering_mode"),
        attribute(_PARAM_TYPE, bytes([_STRING])),
        attribute(_PARAM_DATA, "smfs"),
        attribute(_PARAM_CMODE, bytes([_RUNTIME])),
    )
    with _if_supported():
        generic(host, "devlink", _PARAM_SET, _pci(address), *steering, change=True)


def ddp_profile(host: Host, address: str) -> str:
    with _if_supported():
        versions = (dict(walk(v)) for kind, v in generic(host, "devlink", _INFO_GET, _pci(address)) if kind == _RUNNING)
        return next((text(v[_VERSION_VALUE]) for v in versions if text(v[_VERSION_NAME]) == "fw.app.name"), "")
    return ""


def add_vdpa(host: Host, address: str, name: str) -> None:
    parts = (_pci(address), attribute(_VDPA_NAME, name))
    try:
        generic(
            host, "vdpa", _VDPA_NEW, *parts, attribute(_VDPA_QUEUE_PAIRS, struct.pack("=H", _QUEUE_PAIRS)), change=True
        )
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        generic(host, "vdpa", _VDPA_NEW, *parts, change=True)


def delete_vdpa(host: Host, name: str) -> None:
    generic(host, "vdpa", _VDPA_DELETE, attribute(_VDPA_NAME, name), change=True)
