"""Keeps a policy change from cards that claims depend on. The agent never hears of it, so it withdraws nothing."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from agent.core.family import Compiled
from agent.core.meta import some
from agent.gpu.api import GpuSpec, Spec
from agent.gpu.control import Inventory
from agent.gpu.control.claims.objects import Claim, Objects
from agent.kube.objects import State


def _essence(spec: GpuSpec | None) -> GpuSpec | None:
    return spec and replace(
        spec,
        policy="",
        policies=(),
        disruption=None,
        named=False,
        device_list_strategy=None,
        fail_requests_greater_than_one=False,
    )


def _survives(old: GpuSpec, new: GpuSpec | None, resource: str) -> bool:
    """Whether the card goes on giving at least as much of the resource."""
    if new is None:
        return False
    if old.mig and new.mig and all(new.mig.get(p, 0) >= n for p, n in old.mig.items() if _gives(old, p, resource)):
        new = replace(new, mig=old.mig)
    return _essence(replace(new, replicas=min(new.replicas, old.replicas))) == _essence(old)


def _gives(spec: GpuSpec, profile: str, resource: str) -> bool:
    return spec.naming == "single" or resource.removesuffix(".shared").endswith(f"/mig-{profile.replace('+', '.')}")


def protect(
    compiled: Compiled, current: Spec, state: State[Any] | None, claims: Sequence[Claim], objects: Objects
) -> tuple[Compiled, frozenset[str]]:
    """The spec with those cards as they are now; and the cards that do change."""
    assert isinstance(compiled.spec, Spec)
    old, new = ({gpu.pci_address: gpu for gpu in spec.gpus} for spec in (current, compiled.spec))
    inventory: Inventory = (state and state.status) or Inventory()
    promised, held = Counter[str](), {}
    for claim in claims:
        promised[claim.status.resource_name] += claim.spec.count
    for resource, count in promised.items():
        pool = next((each for each in inventory.pools if each.resource == resource), None)
        sound = Counter({each.card: each.sound for each in pool.cards} if pool else {})
        sound.subtract(
            a.card
            for a in inventory.allocations
            if a.resource == resource and not a.problem and objects.is_raw(a.namespace, a.name)
        )
        # Cards that are already on their way to another spec will not be there. Just after a boot, none may be.
        changing = {change.card for change in inventory.changes} | (set() if state and state.answered else set(old))
        losing = [card for card in old if not _survives(old[card], new.get(card), resource)]
        losing = [card for card in losing if card in sound or not pool or pool.devices < count]
        staying = sum(n for card, n in sound.items() if card not in losing and card not in changing)
        names = [f"{c.metadata.namespace}/{c.metadata.name}" for c in claims if c.status.resource_name == resource]
        for card in sorted(losing, key=lambda card: (card not in held, -sound[card], card)):
            if staying < count:
                held[card] = f"{card} stays as it is, for GPUClaim {', '.join(some(sorted(names), 3))}"
                staying += sound[card] * (card not in changing)
    outcomes = dict(compiled.outcomes)
    for card, note in held.items():
        for name in {*old[card].policies, *(new[card].policies if card in new else ())} & outcomes.keys():
            outcomes[name] = dataclasses.replace(outcomes[name], notes=(note, *outcomes[name].notes), held_back=True)
    specs = new | {card: old[card] for card in held}
    spec = replace(
        compiled.spec, gpus=tuple(specs[card] for card in sorted(specs)), held_back=tuple(sorted(held.values()))
    )
    leaving = frozenset(card for card in old if _essence(specs.get(card)) != _essence(old[card]))
    return dataclasses.replace(compiled, spec=spec, outcomes=outcomes), leaving
