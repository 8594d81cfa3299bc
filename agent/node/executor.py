"""Takes one card from its applied spec to the wanted one, and keeps it there. The same for every family.

Each pass starts from a fresh look and from what is saved, and goes as far as it may without waiting. So there is no
position in the protocol to lose in a crash, and a reverted policy cancels a change by no longer asking for it.
"""

import asyncio
import hashlib
import logging
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from agent.core.errors import DeviceError, Refusal, RootportError
from agent.core.family import Step, summarize
from agent.core.meta import some
from agent.core.state import CardSpec, Change, Grant, Holder, Phase
from agent.core.tasks import backoff, wait_for
from agent.node.assess import Assessment, assess
from agent.node.card import Card, Context, model_of
from agent.node.saved import Changing, Failure

log = logging.getLogger(__name__)
_RESYNC_SECONDS = 300
_GAP_SECONDS = 0.02  # Between passes, so that a burst of events causes few of them.
_LONGEST_RETRY_SECONDS = 300
_REFUSED_SECONDS = 30  # The reason may lie with another card, whose events do not wake this one.
_STEPS_SHOWN = 20


@dataclass(frozen=True, slots=True, kw_only=True)
class Orders:
    known: bool = False  # Until then, the applied spec stands.
    spec: CardSpec | None = None
    generation: int = 0
    paused: bool = False
    drain: bool = True
    grant: Grant | None = None


class Executor:
    def __init__(self, card: Card, context: Context, objection: Callable[[Collection[str]], None]) -> None:
        """`objection` raises Refusal if another card refuses one of the policies that are leaving this one."""
        self.card = card
        self._objection = objection
        self.orders = Orders()
        self.answered: Orders | None = None  # The orders that `change` is the answer to.
        self.change: Change | None = None
        self.serving = False  # The card's devices are published.
        self.wake = asyncio.Event()
        self._context = context
        self._options = context.options
        self._current = self.orders
        self._delay: float = _RESYNC_SECONDS
        self._waiting_since: float | None = None
        self._drifting_since: float | None = None
        self._retry_at = self._repair_at = 0.0
        self._repair_failure: Failure | None = None

    async def run(self) -> None:
        """Ends when the card is gone and nothing refers to it any more."""
        while True:
            self.wake.clear()
            self._current, self._delay = self.orders, _RESYNC_SECONDS
            try:
                change = await self._pass()
            except Exception as error:  # Whatever goes wrong here, the other cards carry on.
                if not isinstance(error, RootportError):
                    log.exception("%s: unexpected error", self.card.address)
                change = self._trouble(error)
            if change is None or not change.holders:
                self._waiting_since = None
            self.serving = True
            self._answer(change)
            if not (self.card.function or self.card.saved.matters or self.orders.spec):
                return
            await asyncio.sleep(_GAP_SECONDS)
            await wait_for(self.wake, self._delay)

    async def _pass(self) -> Change | None:
        card = self.card
        await card.observe()
        await self._notice_boot()
        if changing := card.saved.changing:
            await self._carry_out(changing.spec, changing.devices)
        repair = await self._repair() if (restoring := card.saved.restoring) else None
        if self._wanted == card.saved.applied:
            if self._current.known:  # Having no spec yet, after a restart, is not a revert.
                await card.save(failure=None, reboot_asked="")
            card.publish(())
        elif (change := await self._pursue()) and change.phase == "Withdrawn":
            return change
        elif change:
            if not restoring:
                await self._repair()
            return change
        return repair if restoring and card.saved.restoring else await self._repair()

    @property
    def _wanted(self) -> CardSpec | None:
        applied: CardSpec | None = self.card.saved.applied
        return self._current.spec if self._current.known else applied

    def _trouble(self, error: Exception) -> Change | None:
        card = self.card
        self._again_in(5 * self._options.retry_seconds)
        if card.error and card.function is None and self._current.known and self._wanted is None and card.saved.matters:
            # The card and its policy are both gone, and there is nothing left to restore.
            try:
                self._context.store.save(f"{card.family.api.name}/{card.address}", None)
                card.saved = type(card.saved)()
            except RootportError as failure:
                error = failure
        if card.error:
            card.publish()
        elif not card.saved.changing:
            card.publish(())
        if not (self._wanted or card.saved.matters):
            return None
        return replace(
            self._report("Failed", str(error) or repr(error)), failed=bool(card.saved.changing or card.saved.failure)
        )

    async def _notice_boot(self) -> None:
        card, saved = self.card, self.card.saved
        if card.function and saved.model not in ("", model_of(card.function)):
            self._context.journal.add(card.address, "result", f"forgot the {saved.model} card that was here before")
            await card.save(
                applied=None, originals=None, changing=None, failure=None, model="", boot=self._context.boot
            )
        elif saved.boot != self._context.boot:
            failure = saved.failure
            if saved.changing:  # The change itself may have brought the node down, so it must not spread.
                failure = self._failure(saved.changing.spec, f"{card.address}: the node restarted during a change")
            originals = saved.originals and card.family.after_reboot(saved.originals)
            restoring = saved.applied is not None
            await card.save(
                boot=self._context.boot, restoring=restoring, originals=originals, changing=None, failure=failure
            )

    # A change that was asked for.

    async def _pursue(self) -> Change | None:
        card, orders, wanted = self.card, self._current, self._wanted
        try:
            found = assess(card.family, card.now, card.saved.applied, wanted, card.saved.originals, drain=orders.drain)
            self._objection(found.departing)
        except Refusal as refusal:
            self._serve(())
            self._again_in(_REFUSED_SECONDS)
            await self._ask_for_reboot(refusal)
            return replace(self._report("Refused", str(refusal)), policies=refusal.policies or self._policies)
        failure = self._last_failure
        evict = self._options.coordinated and not found.patience and not failure
        holders = await self._in_the_way(found)
        idle = found.retired.difference(*(holder.devices for holder in holders))

        def hold(phase: Phase, message: str, withdrawn: Collection[str]) -> Change:
            self._serve(withdrawn)
            if failure and phase != "Failed":
                message = f"{failure.message}. To try again: {message}"
            change = self._report(phase, message, found.plan.steps, holders)
            return replace(change, devices=tuple(sorted(found.disturbed)), evict=evict, failed=failure is not None)

        if orders.paused:
            return hold("Paused", "changes are paused", ())
        if failure and (left := self._retry_at - time.monotonic()) > 0:
            self._again_in(left)
            return hold("Failed", failure.message, idle)
        grant = orders.grant if orders.grant and orders.grant.id == self._id else None
        stage = grant.stage if grant else None
        needs_slot = self._options.coordinated and bool(found.gated or (holders and evict))
        granted = needs_slot and stage in ("Withdraw", "Apply")
        if holders:
            self._poll(quickly=granted)
            # Evicting pods is pointless while something that cannot be evicted is in the way too.
            if not evict or (not granted and any(holder.other for holder in holders)):
                why = f" ({found.patience})" if found.patience and self._options.coordinated else ""
                return hold("Waiting", f"waiting for {_names(holders)}{why}", idle)
        if needs_slot and not granted:
            self._poll(quickly=False)  # Holders come and go, and the request must name the present ones.
            blocked = grant.reason if grant and stage == "Blocked" else ""
            return hold("Requested", blocked or "waiting for the controller to grant a slot", idle)

        # An Allocate may have been answered since the holders were read; after this none can be.
        fenced_before = found.disturbed <= card.withdrawn
        self._serve(found.disturbed)
        if not fenced_before and (holders := await self._in_the_way(found)) and not (granted and evict):
            self._again_in(0)
            return hold("Waiting", f"waiting for {_names(holders)}", ())
        if granted and (holders or stage == "Withdraw"):
            self._poll(quickly=True)
            evicting = f"evicting {_names(holders)}" if stage == "Apply" else ""
            return hold("Withdrawn", evicting or "waiting for the Node to show the withdrawal", found.disturbed)
        if found.plan.steps:
            self._answer(hold("Applying", "applying", found.disturbed))
        if await self._carry_out(wanted, found.disturbed):
            return None
        failure, evict = card.saved.failure, False
        assert failure
        self._again_in(self._retry_at - time.monotonic())
        return hold("Failed", failure.message, ())

    async def _in_the_way(self, found: Assessment) -> list[Holder]:
        return found.in_the_way(await self.card.holders(found.concerned))

    async def _carry_out(self, spec: CardSpec | None, devices: Collection[str]) -> bool:
        """The devices are free. Afterwards the card is at the spec or, as far as possible, back where it was."""
        card, journal = self.card, self._context.journal
        self._serve(devices)
        if card.saved.changing:
            self._answer(self._report("Applying", "finishing an interrupted change"))
        await card.save(changing=Changing(spec=spec, devices=tuple(sorted(devices))))
        try:
            await card.converge(spec)
        except RootportError as error:
            message = f"{error}. {await self._roll_back()}"
            await card.save(changing=None, failure=self._failure(spec, message))
            journal.add(card.address, "result", f"failed: {message.removeprefix(f'{card.address}: ')}")
            self._serve(())
            return False
        await card.save(applied=spec, changing=None, failure=None, restoring=False, reboot_asked="")
        journal.add(card.address, "result", f"applied {', '.join(spec.policies) or 'its spec'}" if spec else "restored")
        self._serve(())
        return True

    async def _roll_back(self) -> str:
        try:
            await self.card.observe()
            if not await self.card.converge(self.card.saved.applied, partly=True):
                return "The card is back at its last good configuration"
        except RootportError as error:
            await self._look_again()
            return f"Going back failed too: {error}"
        return "The card is back at its last good configuration, except for devices in use"

    async def _look_again(self) -> None:
        """After a failed write, the last observation may show devices that no longer exist."""
        with suppress(DeviceError):  # The card keeps the error, and its devices turn unhealthy.
            await self.card.observe()

    def _failure(self, spec: CardSpec | None, message: str) -> Failure:
        digest, earlier = _digest(self.card.saved.applied, spec), self.card.saved.failure
        count = earlier.count + 1 if earlier and earlier.digest == digest else 1
        self._retry_at = time.monotonic() + backoff(count, self._options.retry_seconds, _LONGEST_RETRY_SECONDS)
        return Failure(digest=digest, count=count, message=message)

    @property
    def _last_failure(self) -> Failure | None:
        failure = self.card.saved.failure
        return failure if failure and failure.digest == _digest(self.card.saved.applied, self._wanted) else None

    @property
    def _id(self) -> str:
        return (
            f"{_digest(self.card.saved.applied, self._wanted)}-{self._last_failure.count if self._last_failure else 0}"
        )

    async def _ask_for_reboot(self, refusal: Refusal) -> None:
        sentinel, digest = self._options.reboot_sentinel, _digest(None, self._wanted)
        if refusal.reboot and sentinel and not self._current.paused and self.card.saved.reboot_asked != digest:
            # Saved first: a request that a crash loses is better than a reboot loop.
            await self.card.save(reboot_asked=digest)
            try:
                sentinel.touch()
            except OSError as error:
                await self.card.save(reboot_asked="")
                raise RootportError(f"{refusal}. Cannot create {sentinel}: {error.strerror}") from error
            self._context.journal.add(self.card.address, "result", f"asked for a reboot in {sentinel}")

    # A card that no longer matches its applied spec, after a reboot or through someone else's doing.

    async def _repair(self) -> Change | None:
        """Never evicts and takes no slot: whatever would disturb a held device waits."""
        card, restoring, withdrawn = self.card, self.card.saved.restoring, self.card.withdrawn
        try:
            plan = card.family.plan(card.now, card.saved.applied, card.saved.originals)
        except Refusal as refusal:
            self._serve(withdrawn)
            return self._report("Refused", str(refusal))
        if not plan.steps:
            self._drifting_since = self._repair_failure = None
            await card.save(originals=plan.record, restoring=False)
            self._serve(withdrawn)
            return None
        now = time.monotonic()
        if self._current.paused and not restoring:
            return self._report("Paused", "the card has drifted from its spec, and changes are paused", plan.steps)
        self._drifting_since = self._drifting_since or now
        start = self._drifting_since + (0 if restoring else self._options.settle_seconds)
        if (left := max(start, self._repair_at if self._repair_failure else 0) - now) > 0:
            self._again_in(left)
            return self._report("Failed", self._repair_failure.message, plan.steps) if self._repair_failure else None

        holders = await card.holders(plan.disturbs)
        held = {device for holder in holders for device in holder.devices}
        possible = [step for step in plan.steps if step.disturbs.isdisjoint(held)]
        left_over = plan.steps
        if possible:
            if not restoring:
                card.publish(withdrawn.union(*(step.disturbs for step in possible)))
            try:
                left_over = await card.converge(card.saved.applied, partly=True)
            except RootportError as error:
                count = self._repair_failure.count + 1 if self._repair_failure else 1
                self._repair_failure = Failure(digest="", count=count, message=str(error))
                self._repair_at = time.monotonic() + backoff(count, self._options.retry_seconds, _LONGEST_RETRY_SECONDS)
                self._again_in(self._repair_at - time.monotonic())
                self._context.journal.add(card.address, "result", f"repair failed: {error}")
                await self._look_again()
                self._serve(withdrawn)
                return self._report("Failed", str(error), plan.steps)
            self._repair_failure = None
            self._context.journal.add(card.address, "result", "restored after a reboot" if restoring else "repaired")
        await card.save(restoring=False)
        self._serve(withdrawn)
        if not left_over:
            self._drifting_since = None
            return None
        self._poll(quickly=False)
        return self._report(
            "Waiting", f"the card has drifted from its spec; waiting for {_names(holders)}", left_over, holders
        )

    # Reporting and timing.

    def _serve(self, withdrawn: Collection[str]) -> None:
        self.card.publish(withdrawn)
        self.serving = True

    @property
    def _policies(self) -> tuple[str, ...]:
        spec = self._wanted or self.card.saved.applied
        return spec.policies if spec else ()

    def _report(self, phase: Phase, message: str, steps: Sequence[Step] = (), holders: Sequence[Holder] = ()) -> Change:
        return Change(
            card=self.card.address,
            phase=phase,
            message=message,
            id=self._id,
            generation=self._current.generation,
            policies=self._policies,
            steps=some(summarize(steps), _STEPS_SHOWN),
            holders=tuple(holders),
        )

    def _answer(self, change: Change | None) -> None:
        if change and (not self.change or (change.phase, change.message) != (self.change.phase, self.change.message)):
            level = logging.WARNING if change.phase in ("Failed", "Refused") else logging.INFO
            log.log(level, "%s: %s: %s", change.card, change.phase, change.message)
        self.change, self.answered = change, self._current
        self._context.report()

    def _again_in(self, seconds: float) -> None:
        self._delay = min(self._delay, seconds)

    def _poll(self, *, quickly: bool) -> None:
        """Kubelet tells no one when a device is released. A wait that has been long will probably stay long."""
        self._waiting_since = self._waiting_since or time.monotonic()
        self._again_in(0.25 if quickly else min(10, 0.5 + (time.monotonic() - self._waiting_since) / 20))


def _digest(applied: CardSpec | None, wanted: CardSpec | None) -> str:
    return hashlib.sha256(msgspec.json.encode((applied, wanted), order="sorted")).hexdigest()[:12]


def _names(holders: Sequence[Holder]) -> str:
    return ", ".join(some(list(dict.fromkeys(map(str, holders))), 3)) or "its holders"
