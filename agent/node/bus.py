"""One scan of the PCI bus for all families, giving each card one owner."""

from collections.abc import Iterable, Sequence

from agent.core.devices import PciFunction
from agent.host import pci
from agent.host.base import Host
from agent.node.assess import AnyFamily

Owned = tuple[AnyFamily, PciFunction]


def scan(host: Host, families: Sequence[AnyFamily], addresses: Iterable[str] | None = None) -> dict[str, Owned | None]:
    """The card behind each address, a VF standing for its PF; None where there is none that a family wants."""
    cards: dict[str, Owned | None] = {}
    for each in pci.addresses(host) if addresses is None else addresses:
        try:
            address = pci.parent(host, each) or each
        except OSError:
            address = each
        if address not in cards:
            function = pci.identify(host, address)
            cards[address] = next(((f, function) for f in families if function and f.claims(function)), None)
    return cards
