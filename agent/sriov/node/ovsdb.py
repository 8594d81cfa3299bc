"""One PF's bridge in Open vSwitch's database. Each change is one transaction, so none is ever half made."""

import errno
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from agent.core.meta import Json
from agent.host.base import Host
from agent.sriov.bridges import NodeBridge, OvsBridge, OvsInterface, Uplink, bridge_name

SOCKET = "/run/openvswitch/db.sock"
_SECONDS = 2
_OFFLOAD = "hw-offload"


@dataclass(frozen=True, slots=True, kw_only=True)
class Switch:
    """What the database says about a PF."""

    unreachable: str = ""
    bridge: NodeBridge | None = None  # The one named after it. It has an uplink if the PF is in it.
    taken: bool = False  # The PF is in another bridge.
    offload: bool = True
    error: str = ""  # ovs-vswitchd's, about the uplink.
    host_use: str = ""  # How the host's own network depends on the bridge.


def _transact(host: Host, *operations: Json) -> list[Json]:
    with host.connect(SOCKET, _SECONDS) as channel:
        channel.sendall(json.dumps({"id": 0, "method": "transact", "params": ["Open_vSwitch", *operations]}).encode())
        data = b""
        while chunk := channel.recv(1 << 16):
            data += chunk
            try:
                reply, _ = json.JSONDecoder().raw_decode(data.decode().lstrip())
            except ValueError:  # Messages have no framing: this one is not whole yet.
                continue
            for failure in [reply["error"]] if reply.get("error") else reply["result"]:
                if failure and "error" in failure:
                    raise OSError(errno.EIO, f"ovsdb-server says: {failure}")
            results: list[Json] = reply["result"]
            return results
    raise OSError(errno.ECONNRESET, "ovsdb-server hung up")


def _named(table: str, name: str, operation: str = "select", **rest: object) -> Json:
    return {"op": operation, "table": table, "where": [["name", "==", name]], **rest}


def _members(value: Any) -> list[Any]:
    """A set of one may be written as its member."""
    return value[1] if isinstance(value, list) and value[0] == "set" else [value]


def _rows(host: Host, bridge: str, uplink: str) -> list[Json]:
    """The root, the bridge, its own port, and the uplink's port and interface; each empty if absent."""
    root = {"op": "select", "table": "Open_vSwitch", "where": [], "columns": ["other_config"]}
    ports = (_named("Port", name, columns=["_uuid"]) for name in (bridge, uplink))
    results = _transact(host, root, _named("Bridge", bridge), *ports, _named("Interface", uplink))
    return [next(iter(result["rows"]), {}) for result in results]


def read(host: Host, address: str, uplink: str) -> Switch:
    try:
        root, bridge, _, port, interface = _rows(host, name := bridge_name(address), uplink)
    except OSError as error:
        return Switch(unreachable=f"Open vSwitch does not answer on {SOCKET}: {error.strerror or error}")
    attached = bool(bridge and port and interface) and port["_uuid"] in _members(bridge["ports"])
    uplinks: tuple[Uplink, ...] = ()
    if attached:
        settings = OvsInterface(
            type=interface["type"],
            mtu_request=next(iter(_members(interface["mtu_request"])), None),
            **{column: dict(interface[column][1]) for column in ("options", "external_ids", "other_config")},
        )
        uplinks = (Uplink(pci_address=address, name=uplink, interface=settings),)
    found = None
    if bridge:
        own = OvsBridge(
            datapath_type=bridge["datapath_type"],
            fail_mode=next(iter(_members(bridge["fail_mode"])), None),
            **{column: dict(bridge[column][1]) for column in ("external_ids", "other_config")},
        )
        found = NodeBridge(name=name, bridge=own, uplinks=uplinks)
    return Switch(
        bridge=found,
        taken=bool(interface) and not attached,
        offload=bool(root) and [_OFFLOAD, "true"] in root["other_config"][1],
        error="".join(_members(interface["error"])) if attached else "",
    )


def _edits(maps: Mapping[str, tuple[Mapping[str, str], Mapping[str, str]]]) -> list[object]:
    """For each column, the keys to have and those that we set before. Others' keys stay."""
    return [
        edit
        for column, (new, old) in maps.items()
        for edit in ([column, "delete", ["set", sorted({*new, *old})]], [column, "insert", ["map", list(new.items())]])
    ]


def _root(*mutations: object) -> Json:
    return {"op": "mutate", "table": "Open_vSwitch", "where": [], "mutations": mutations}


def _new_port(bridge: str, name: str, label: str, **row: object) -> list[Json]:
    port = {"name": name, "interfaces": ["named-uuid", f"{label}_interface"]}
    return [
        {"op": "insert", "table": "Interface", "row": {"name": name, **row}, "uuid-name": f"{label}_interface"},
        {"op": "insert", "table": "Port", "row": port, "uuid-name": label},
        _named("Bridge", bridge, "mutate", mutations=[["ports", "insert", ["named-uuid", label]]]),
    ]


def keep(host: Host, uplink: str, wanted: NodeBridge, earlier: NodeBridge | None) -> None:
    """Changes it in place, so the ports of running pods stay."""
    name, old = wanted.name, earlier or NodeBridge(name=wanted.name)
    _, bridge, own_port, port, _ = _rows(host, name, uplink)
    operations = [_root(*_edits({"other_config": ({_OFFLOAD: "true"}, {})}))]
    if not bridge:
        operations.append({"op": "insert", "table": "Bridge", "row": {"name": name}, "uuid-name": "bridge"})
        operations.append(_root(["bridges", "insert", ["named-uuid", "bridge"]]))
    operations += [] if own_port else _new_port(name, name, "own", type="internal")
    operations += [] if port else _new_port(name, uplink, "uplink")
    for table, row_name, new, before, scalars in (
        ("Bridge", name, wanted.settings, old.settings, ("datapath_type", "fail_mode")),
        ("Interface", uplink, wanted.interface, old.interface, ("type", "mtu_request")),
    ):
        values = {column: getattr(new, column) for column in scalars if getattr(new, column) or getattr(before, column)}
        row = {column: ["set", []] if value is None else value for column, value in values.items()}
        maps = {c: (getattr(new, c), getattr(before, c)) for c in new.__struct_fields__ if c not in scalars}
        operations += [
            _named(table, row_name, "update", row=row),
            _named(table, row_name, "mutate", mutations=_edits(maps)),
        ]
    _transact(host, *operations)


def detach(host: Host, address: str, uplink: str) -> None:
    if port := _rows(host, name := bridge_name(address), uplink)[3]:
        _transact(host, _named("Bridge", name, "mutate", mutations=[["ports", "delete", port["_uuid"]]]))


def remove(host: Host, address: str) -> None:
    if bridge := _rows(host, bridge_name(address), "")[1]:
        _transact(host, _root(["bridges", "delete", bridge["_uuid"]]))
