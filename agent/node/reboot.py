"""The sentinel file that kured watches. Each card or family that wants a reboot has a line in it."""

from pathlib import Path

from agent.core.errors import RootportError
from agent.node.card import Card, Context

_MARK = "rootport "


async def ask(card: Card, context: Context, change: str) -> None:
    """At most once for each change."""
    sentinel = context.options.reboot_sentinel
    if sentinel and card.saved.reboot_asked != change:
        await card.save(reboot_asked=change)  # First: a request that a crash loses is better than a reboot loop.
        try:
            edit(sentinel, card.address, wanted=True)
        except RootportError:
            await card.save(reboot_asked="")
            raise
        context.journal.add(card.address, "result", f"asked for a reboot in {sentinel}")


async def cancel(card: Card, context: Context) -> None:
    await card.prepare(card.family.call_off(card.now))
    if card.saved.reboot_asked:
        if context.options.reboot_sentinel:
            edit(context.options.reboot_sentinel, card.address, wanted=False)
        await card.save(reboot_asked="")


def edit(sentinel: Path, address: str, *, wanted: bool) -> None:
    try:
        lines = set(sentinel.read_text(errors="replace").splitlines()) if sentinel.exists() else None
        if lines is not None and not (lines and all(line.startswith(_MARK) for line in lines)):
            return  # Someone else wants a reboot too.
        others = (lines or set()) - {_MARK + address}
        if text := "".join(f"{line}\n" for line in sorted(others | {_MARK + address} if wanted else others)):
            sentinel.write_text(text)
        else:
            sentinel.unlink(missing_ok=True)
    except OSError as error:
        raise RootportError(f"cannot write {sentinel}: {error.strerror}; check --reboot-sentinel") from error
