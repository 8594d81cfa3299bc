"""Open vSwitch bridges, as policies and node states describe them."""

from typing import Literal

from msgspec import field

from agent.core.meta import Model


class OvsBridge(Model, frozen=True, kw_only=True):
    datapath_type: str = ""
    external_ids: dict[str, str] = field(default={}, name="externalIDs")
    other_config: dict[str, str] = {}
    fail_mode: Literal["secure", "standalone"] | None = None


class OvsInterface(Model, frozen=True, kw_only=True):
    type: str = ""
    options: dict[str, str] = {}
    external_ids: dict[str, str] = field(default={}, name="externalIDs")
    other_config: dict[str, str] = {}
    mtu_request: int | None = None


class OvsUplink(Model, frozen=True, kw_only=True):
    interface: OvsInterface | None = None


class Ovs(Model, frozen=True, kw_only=True):
    bridge: OvsBridge | None = None
    uplink: OvsUplink | None = None


class Bridge(Model, frozen=True, kw_only=True):
    ovs: Ovs | None = None


class Uplink(Model, frozen=True, kw_only=True):
    pci_address: str
    name: str = ""
    interface: OvsInterface | None = None


class NodeBridge(Model, frozen=True, kw_only=True):
    name: str
    bridge: OvsBridge | None = None
    uplinks: tuple[Uplink, ...] = ()

    @property
    def settings(self) -> OvsBridge:
        return self.bridge or OvsBridge()

    @property
    def interface(self) -> OvsInterface:
        return next((each.interface for each in self.uplinks), None) or OvsInterface()


class Bridges(Model, frozen=True, kw_only=True):
    ovs: tuple[NodeBridge, ...] = ()


def bridge_name(address: str) -> str:
    return f"br-{address.replace(':', '_')}"
