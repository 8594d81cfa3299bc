"""The changes that can be made to a NIC. VFs go by index, because a plan covers VFs that do not exist yet."""

from dataclasses import dataclass

from agent.core.family import Step


@dataclass(frozen=True, slots=True, kw_only=True)
class NicStep(Step):
    pf: str


@dataclass(frozen=True, slots=True, kw_only=True)
class LoadModule(NicStep):
    name: str

    def __str__(self) -> str:
        return f"load kernel module {self.name}"


@dataclass(frozen=True, slots=True, kw_only=True)
class SetLinkState(NicStep):
    up: bool

    def __str__(self) -> str:
        return f"set the PF {'up' if self.up else 'down'}"


@dataclass(frozen=True, slots=True, kw_only=True)
class SetVfCount(NicStep):
    count: int

    def __str__(self) -> str:
        return f"create {self.count} VF{'s' * (self.count > 1)}" if self.count else "remove all VFs"


@dataclass(frozen=True, slots=True, kw_only=True)
class SetMtu(NicStep):
    vf: int | None
    mtu: int

    def __str__(self) -> str:
        return f"set the MTU of {'the PF' if self.vf is None else f'VF {self.vf}'} to {self.mtu}"


@dataclass(frozen=True, slots=True, kw_only=True)
class BindVf(NicStep):
    vf: int
    driver: str | None  # None for the kernel's own choice.
    needed: bool = True  # Whether it is a failure if the kernel has no driver for it.

    def __str__(self) -> str:
        return f"bind VF {self.vf} to {self.driver or 'its kernel driver'}"


@dataclass(frozen=True, slots=True, kw_only=True)
class UnbindVf(NicStep):
    vf: int

    def __str__(self) -> str:
        return f"unbind VF {self.vf}"


@dataclass(frozen=True, slots=True, kw_only=True)
class PinMac(NicStep):
    """Makes the MAC that the VF's driver chose its admin MAC, so that it survives resets and vfio."""

    vf: int

    def __str__(self) -> str:
        return f"pin the MAC of VF {self.vf}"


@dataclass(frozen=True, slots=True, kw_only=True)
class ClearMac(NicStep):
    vf: int

    def __str__(self) -> str:
        return f"clear the admin MAC of VF {self.vf}"
