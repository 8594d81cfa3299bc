"""What each setting of a card was before we changed it."""

from agent.core.meta import Model
from agent.gpu.api import Placement

KERNEL = "kernel"
ANY = "any"  # It had no driver. It gets whichever the kernel has by then, if any.


class MigOriginals(Model, frozen=True, kw_only=True):
    enabled: bool
    instances: tuple[Placement, ...] = ()


class Originals(Model, frozen=True, kw_only=True):
    """None: we have not changed it."""

    drivers: dict[str, str] = {}  # By PCI address: KERNEL, ANY or a vfio driver.
    persistence_mode: bool | None = None
    mig: MigOriginals | None = None
    layout: tuple[Placement, ...] = ()  # Not an original: where ours are, so that their IDs outlast a reboot.
    compute_partition: str | None = None
    num_vfs: int | None = None
    autoprobe: bool | None = None
    vgpus: dict[str, int] | None = None

    def after_reboot(self) -> "Originals | None":
        """Only Ampere's MIG mode outlasts one."""
        mig = self.mig and MigOriginals(enabled=self.mig.enabled)
        return Originals(mig=mig, layout=self.layout) if mig or self.layout else None
