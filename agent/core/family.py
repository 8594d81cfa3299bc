"""What a device family supplies: a control half and a node half."""

import dataclasses
import re
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from msgspec.structs import replace

from agent.core.devices import Device, PciFunction, Pool
from agent.core.meta import Json, Kind, Labels, Metadata, Model, has_labels
from agent.core.settings import Inputs
from agent.core.state import CardSpec, NodeSpec, Progress
from agent.core.workloads import Workloads

T = TypeVar("T")
Card = TypeVar("Card")
Spec = TypeVar("Spec", bound=CardSpec)
Record = TypeVar("Record", bound=Model)


@dataclass(frozen=True, slots=True, kw_only=True)
class Step:
    """One change to the host, as plain data. `str()` describes it in the imperative.

    A step also names whatever the steps that it depends on disturb, so leaving out every step
    that disturbs some device leaves a plan that still makes sense.
    """

    disturbs: frozenset[str] = frozenset()
    pauses_monitors: ClassVar[bool] = False  # Programs that only watch the card should let go of it meanwhile.


def settle(now: T, wanted: T | None, original: T | None) -> tuple[T, T | None]:
    """The value to have, which with none wanted is the original; and the original to remember."""
    first = now if original is None else original
    target = first if wanted is None else wanted
    return target, None if target == first == now else first


def summarize(steps: Sequence[Step]) -> list[str]:
    """Steps that differ only in a part's number, like "VF 3", share a line."""
    lines: dict[tuple[str, ...], list[int]] = {}
    for step in steps:
        part = re.fullmatch(r"(.*\b[A-Z]+) ([0-9]+)(.*)", str(step))
        lines.setdefault((part[1], part[3]) if part else (str(step),), []).extend([int(part[2])] if part else [])
    return [
        f"{text[0]}{'s' * (len(parts) > 1)} {_runs(parts)}{text[1]}" if parts else text[0]
        for text, parts in lines.items()
    ]


def _runs(numbers: Sequence[int]) -> str:
    runs = ([n for _, n in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan(Generic[Record]):
    steps: tuple[Step, ...]
    record: Record | None  # The originals to have on disk before the first step; None if there is nothing to undo.
    pools: Mapping[str, int]  # How many devices each resource will have.

    @property
    def disturbs(self) -> frozenset[str]:
        return frozenset().union(*(step.disturbs for step in self.steps))


@dataclass(frozen=True, slots=True, kw_only=True)
class Use:
    """How to tell, from the host alone, that a device is in use."""

    nodes: tuple[str, ...] = ()  # In use if a process has one of these open.
    sign: str = ""  # In use, as this says.
    but: tuple[str, ...] = ()  # Names of processes that let go of the nodes when asked.
    but_in_pods: tuple[str, ...] = ()  # Likewise, but only if they run in a pod.
    pids: tuple[int, ...] = ()  # In use by these processes, as its driver says.


@dataclass(frozen=True, slots=True, kw_only=True)
class Traffic:
    device: str
    pf: str
    vf: int
    counters: Mapping[str, int]  # By the end of their metric's name.


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    """What became of one policy on one node."""

    cards: int = 0
    devices: int = 0
    notes: tuple[str, ...] = ()
    held_back: bool = False  # The first note says by what.


@dataclass(frozen=True, slots=True, kw_only=True)
class Compiled:
    spec: NodeSpec
    outcomes: Mapping[str, Outcome]
    node_labels: Mapping[str, str] = field(default_factory=dict)
    # Labels that other programs may set too. Theirs are never changed. None leaves all as they are.
    offered_labels: Mapping[str, str] | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class FamilyApi:
    name: str
    policy: Kind
    state: Kind
    cards_field: str  # The list of cards, in both the spec and the status of a node state.
    columns: Mapping[str, str]  # For tables of the inventory: heading to field.
    none_found: str
    settings: tuple[Kind, ...] = ()  # Further kinds that `compile` reads.
    cluster_kinds: tuple[Kind, ...] = ()  # Further kinds of ours, which mean nothing to one host.
    finalizers: tuple[str, ...] = ()  # Ours, on those kinds.
    file_kinds: tuple[Kind, ...] = ()  # Further inputs of `compile`, which exist only as files.

    @property
    def inputs(self) -> tuple[Kind, ...]:
        return (self.policy, *self.settings)

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return (self.policy, self.state, *self.settings, *self.cluster_kinds)


class ControlFamily(Protocol):
    api: FamilyApi
    node_labels: tuple[str, ...]  # The Node labels that this family owns.

    @property
    def inventory_type(self) -> type[Progress]:
        """The part of a node state's status that `compile` reads. Only this is cached."""

    def compile(self, inputs: Inputs, labels: Labels | None, inventory: Any, current: Any) -> Compiled:
        """Pure. With no labels, node selectors are ignored. `current` is the spec so far."""

    def parting_patch(self, node: Metadata) -> Json:
        """What an uninstall must undo in a Node's metadata, besides the family's labels."""
        return {}

    def may_select(self, policy: Any, labels: Labels) -> bool:
        """False only if the policy surely leaves a node with these labels alone."""
        return has_labels(labels, policy.node_selector)


class NodeFamily(Protocol[Card, Spec, Record]):
    """`observe`, `glance` and `apply` block, and run on the card's own thread. The other card methods are pure."""

    api: FamilyApi
    spec_type: type[Spec]
    record_type: type[Record]

    def claims(self, function: PciFunction) -> bool: ...

    def observe(self, function: PciFunction) -> Card: ...

    def glance(self, card: Card, signals: Container[object]) -> Card | None:
        """The card with any fault that a few reads show, if `observe` is slow. None if they show no new one."""
        return None

    def describe(self, card: Card, spec: Spec | None) -> Json:
        """The card's entry in the status."""

    def recall(self, entry: Json) -> Card:
        """The card as far as its status entry tells, for previews made away from the node."""

    def signals(self, card: Card) -> frozenset[str | int]:
        """The PCI addresses and interface indexes whose events concern this card."""

    def plan(self, card: Card, spec: Spec | None, record: Record | None) -> Plan[Record]:
        """With no spec, undo what the record names. Raises Refusal."""

    def apply(self, step: Any) -> None: ...

    def after_reboot(self, record: Record) -> Record | None:
        """What is left to undo once the machine has restarted."""

    def devices(self, card: Card, spec: Spec) -> list[Device]:
        """The devices that exist now and that the spec puts in a pool."""

    def uses(self, card: Card) -> Mapping[str, Use]: ...

    def pool(self, resource: str, devices: Sequence[Device]) -> Pool: ...

    def call_off(self, card: Card) -> Sequence[Step]:
        """Undoes the preparation for a reboot that is no longer wanted."""
        return ()

    def inherit(self, card: Card, node: Any) -> tuple[Spec, Record | None] | None:
        """What the program that managed the card before us had applied, and what undoes that."""
        return None

    def plan_node(self, spec: Any) -> tuple[Sequence[Step], str]:
        """Blocks. Steps for what belongs to no card and disturbs no device; and why a reboot is due, if so."""
        return (), ""

    def system(self, inventory: Sequence[Json]) -> tuple[Json, list[str]]:
        """Status fields that belong to no card, and warnings about them."""
        return {}, []

    def traffic(self, card: Card) -> Sequence[Traffic]:
        """Blocks, and may raise OSError."""
        return ()

    def awaits_reboot(self, card: Card, spec: Spec) -> str:
        """Why a card that has had all its steps is not yet as the spec says, if so."""
        return ""

    def recheck(self, card: Card, spec: Spec) -> float | None:
        """Seconds until the next look, for a trouble whose end no event announces."""
        return None

    def configure(self, spec: Any) -> bool:
        """Takes the node's spec, for what belongs to no card. True if the bus should be scanned again."""
        return False

    def serving(self, address: str, spec: Spec | None) -> None:
        """Pools are now served from this spec. Must not block."""
        return

    def connect(self, workloads: Workloads) -> None:
        """Called only in a cluster."""
        return

    async def run(self, notify: Callable[[str | None], None], record: Callable[[str, str], None]) -> None:
        """Reports the family's own events until cancelled: a card's address, or None for all cards.

        `record` puts a write that is no step, like programming for a pod, into the journal.
        """
        return


def compile_node(
    family: ControlFamily, inputs: Inputs, labels: Labels | None, inventory: Any, current: Any, *, paused: bool = False
) -> Compiled:
    """A family's spec for one node, with the settings that all families share."""
    compiled = family.compile(inputs, labels, inventory, current)
    spec = replace(
        compiled.spec,
        computed=True,
        paused=paused or inputs.paused,
        disable_drain=inputs.config.disable_drain,
        use_cdi=inputs.config.use_cdi,
    )
    return dataclasses.replace(compiled, spec=spec)
