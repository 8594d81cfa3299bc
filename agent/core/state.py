"""The parts of a node state that every family shares, and the handshake that rides on it."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from agent.core.meta import READY_COLUMNS, Column, Condition, Json, Labels, Model, Object

GRANTS = "rootport.dev/grants"
ADOPTED = "rootport.dev/adopted"
# On every node state that sriov-network-operator manages. Until the controller removes them, the state is not ours.
UPSTREAM_MARKS = ("sriovnetwork.openshift.io/desired-state", "sriovnetwork.openshift.io/current-state")
Disruption = Literal["Evict", "Wait"]
STATE_COLUMNS = (Column("Sync status", ".status.syncStatus"), *READY_COLUMNS[1:])


class StateObject(Object, frozen=True, kw_only=True):
    """A whole node state of any family, as plain data."""

    spec: Json = {}
    status: Json = {}


class PolicySpec(Model, frozen=True, kw_only=True):
    node_selector: Annotated[dict[str, str], Meta(description="Labels that a node must have. Empty selects all.")] = {}
    disruption: Annotated[
        Disruption, Meta(description="Evict the pods in the way of a change, or Wait for them to end.")
    ] = "Evict"


Priority = Annotated[int, Meta(ge=0, le=99, description="The smallest number wins.")]
POLICY_COLUMNS = (
    Column("Priority", ".spec.priority", "integer"),
    Column("Nodes", ".status.matchedNodes", "integer"),
    Column("Devices", ".status.matchedDevices", "integer"),
    *READY_COLUMNS,
)


class CardSpec(Model, frozen=True, kw_only=True):
    pci_address: str
    policies: Annotated[tuple[str, ...], Meta(description="Every policy that selects it, overridden or not.")] = ()
    disruption: Annotated[Disruption | None, Meta(description="Wait, if any of those policies says so.")] = None


class NodeSpec(Model, frozen=True, kw_only=True):
    computed: Annotated[bool, Meta(description="Until this is true, the agent changes nothing.")] = False
    paused: bool = False
    disable_drain: bool = False
    use_cdi: bool = msgspec.field(default=False, name="useCDI")


class Holder(Model, frozen=True, kw_only=True):
    """A pod that has devices or, with `other`, anything else that does."""

    namespace: str = ""
    name: str = ""
    uid: str = ""
    other: str = ""
    on_host: Annotated[bool, Meta(description="Seen on the host, and not in kubelet's records.")] = False
    resource: str = ""
    devices: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.other or (f"pod {self.namespace}/{self.name}" if self.name else f"the pod with UID {self.uid}")


Phase = Literal["Refused", "Paused", "Waiting", "Requested", "Withdrawn", "Applying", "Failed"]


class Change(Model, frozen=True, kw_only=True):
    """Why a card is not yet as its spec says."""

    card: str
    phase: Phase
    message: str = ""
    id: Annotated[str, Meta(description="Names one attempt at one change; a grant must repeat it.")] = ""
    generation: int = 0
    policies: tuple[str, ...] = ()
    steps: tuple[str, ...] = ()
    devices: Annotated[tuple[str, ...], Meta(description="The devices that the change disturbs.")] = ()
    holders: tuple[Holder, ...] = ()
    evict: Annotated[bool, Meta(description="Whether the holders may be evicted.")] = False
    failed: Annotated[bool, Meta(description="An earlier attempt at this change failed.")] = False
    pause_monitors: Annotated[bool, Meta(description="Programs that watch the card should let go of it.")] = False
    allocatable: Annotated[dict[str, int], Meta(description="What the Node shows once withdrawal is seen.")] = {}

    @property
    def is_error(self) -> bool:
        return self.failed or self.phase in ("Failed", "Refused")

    @property
    def detail(self) -> str:
        """The message, for a line that already names the card."""
        return self.message.removeprefix(f"{self.card}: ")


class CardCount(Model, frozen=True, kw_only=True):
    card: str
    sound: Annotated[int, Meta(description="Devices with no problem, withdrawn or not.")]


class PoolStatus(Model, frozen=True, kw_only=True):
    resource: str
    devices: int
    healthy: Annotated[int, Meta(description="Devices that kubelet may hand out, held or not.")]
    problems: tuple[str, ...] = ()
    cards: tuple[CardCount, ...] = ()
    host_devices: Annotated[tuple[str, ...], Meta(description="For VMs: pci:VENDOR:DEVICE, or mdev:TYPE.")] = ()


class Allocation(Model, frozen=True, kw_only=True):
    device: str
    resource: str
    card: str
    policy: str
    namespace: str = ""
    name: str = ""
    uid: str = ""
    problem: str = ""


class Happening(Model, frozen=True, kw_only=True):
    time: str
    card: str
    message: str


class Progress(Model, frozen=True, kw_only=True):
    """What the controller reads of every family's status."""

    conditions: tuple[Condition, ...] = ()
    changes: tuple[Change, ...] = ()
    wants_pause: Annotated[bool, Meta(description="Just taken over, with changes pending: pause the node.")] = False


class NodeStatus(Progress, frozen=True, kw_only=True):
    sync_status: Annotated[str, Meta(description="InProgress, Succeeded or Failed.")] = ""
    last_sync_error: str = ""
    observed_generation: Annotated[int, Meta(description="The last generation that succeeded or failed.")] = 0
    pools: tuple[PoolStatus, ...] = ()
    allocations: tuple[Allocation, ...] = ()
    warnings: tuple[str, ...] = ()
    history: Annotated[tuple[Happening, ...], Meta(description="The latest changes, oldest first.")] = ()


class Grant(Model, frozen=True, kw_only=True):
    """The controller's answer to one card's request. Every stage but Blocked takes a slot."""

    id: str
    generation: int
    stage: Literal["Withdraw", "Apply", "Halted", "Blocked"]
    since: str = ""
    reason: str = ""
    evicted: bool = False


class Grants(Model, frozen=True, kw_only=True):
    version: Literal[1]
    cards: dict[str, Grant]


def takes_slot(grant: Grant | None) -> bool:
    return grant is not None and grant.stage != "Blocked"


def read_grants(annotations: Labels) -> dict[str, Grant]:
    """An annotation that cannot be read grants nothing."""
    try:
        return msgspec.json.decode(annotations[GRANTS], type=Grants).cards if GRANTS in annotations else {}
    except msgspec.DecodeError:
        return {}


def write_grants(cards: dict[str, Grant]) -> str | None:
    return msgspec.json.encode(Grants(version=1, cards=cards), order="sorted").decode() if cards else None
