"""Takes over the cards that another program configured, as they are."""

from collections.abc import Collection, Mapping

from agent.core.errors import Refusal
from agent.core.state import CardSpec, NodeSpec
from agent.node.assess import assess
from agent.node.executor import Executor


def inherit(executors: Collection[Executor], spec: NodeSpec, wanted: Mapping[str, CardSpec]) -> bool:
    """Whether there was any such card."""
    found = False
    for executor in executors:
        card = executor.card
        if (
            card.now is not None
            and not (card.saved.matters or executor.inheritance)
            and (left := card.family.inherit(card.now, spec))
        ):
            executor.inheritance, found = left, True
            if (ours := wanted.get(card.address)) and not _would_change(executor, ours):
                executor.inheritance = (ours, left[1])  # It also says how to serve the devices.
            executor.wake.set()
    return found


def would_change(executors: Collection[Executor], wanted: Mapping[str, CardSpec]) -> bool:
    return any(_would_change(executor, wanted.get(executor.card.address)) for executor in executors)


def _would_change(executor: Executor, wanted: CardSpec | None) -> bool:
    card = executor.card
    applied, originals = executor.inheritance or (card.saved.applied, card.saved.originals)
    if card.now is None:
        return wanted is not None
    try:
        found = assess(card.family, card.now, applied, wanted, originals, drain=False)
    except Refusal:
        return True
    return bool(found.plan.steps or found.disturbed)
