"""The one place that names the families. Each half is imported only by a process that needs it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from agent.core.errors import InputError

if TYPE_CHECKING:
    from agent.core.family import ControlFamily, FamilyApi, NodeFamily
    from agent.host.base import Host
    from agent.sim.machine import Hardware

NAMES = ("sriov",)
# The shape of `discover -o json` is fixed, and has a place for the families still to come.
EMPTY_INVENTORY: dict[str, Any] = {"sriov": {"interfaces": []}, "gpu": {"gpus": []}, "fpga": {"cards": []}}


def select(text: str) -> list[str]:
    names = list(dict.fromkeys(name.strip().lower() for name in text.split(",")))
    if unknown := [name for name in names if name not in NAMES]:
        remedy = f"choose from {', '.join(NAMES)}"
        raise InputError(f"this version has no family {unknown[0]!r}", field="--families", remedy=remedy)
    return names


def apis() -> "list[FamilyApi]":
    from agent.sriov.api import API

    return [API]


def controls(resource_prefix: str, names: Sequence[str] = NAMES) -> "list[ControlFamily]":
    from agent.sriov.control import SriovControl

    halves: list[ControlFamily] = [SriovControl(resource_prefix)]
    return [half for half in halves if half.api.name in names]


def nodes(host: "Host") -> "list[NodeFamily[Any, Any, Any]]":
    from agent.sriov.node import SriovNode

    return [SriovNode(host)]


def hardware() -> "dict[str, type[Hardware]]":
    from agent.sriov.sim import Nics

    return {"sriov": Nics}
