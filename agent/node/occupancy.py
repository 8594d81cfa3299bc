"""Who is using a card's devices: pods by kubelet's records, anything else by evidence on the host."""

from collections.abc import Callable, Collection, Mapping

from msgspec.structs import replace

from agent.core.devices import covered, whole
from agent.core.family import Use
from agent.core.state import Holder
from agent.core.tasks import in_thread
from agent.host.base import Host
from agent.host.processes import openers
from agent.kubelet.holders import Holders


class Occupancy:
    def __init__(self, host: Host, holders: Holders, nudge: Callable[[], None] = lambda: None) -> None:
        self._host = host
        self._holders = holders
        self._nudge = nudge

    async def of(self, devices: Collection[str], uses: Mapping[str, Use], *, pods: bool = True) -> list[Holder]:
        found = await self._pods(set(devices)) if devices and pods else []
        # What a pod has open is that pod's; it shows here once the pod is gone.
        held = {whole(device) for holder in found for device in holder.devices}
        rest = sorted((set(map(whole, devices)) - held).intersection(uses))
        # A process in a container knows a node by its usual path, and one on the host by where it really is.
        paths = {
            path: device for device in rest for node in uses[device].nodes for path in (node, self._host.locate(node))
        }
        opened = await in_thread(lambda: openers(paths, but_pods={h.uid for h in found if h.uid})) if paths else []
        users = {device: uses[device].sign for device in rest}
        users |= {paths[path]: str(who) for path, who in reversed(opened) if who.name not in uses[paths[path]].but}
        for who in dict.fromkeys(filter(None, users.values())):
            found.append(
                Holder(other=who, on_host=True, devices=tuple(device for device in rest if users[device] == who))
            )
        return found

    async def _pods(self, devices: set[str]) -> list[Holder]:
        holdings = await self._holders.read()
        if any(covered(device, devices) for device in holdings.unconfirmed):
            self._nudge()
        trimmed = (replace(h, devices=tuple(d for d in h.devices if covered(d, devices))) for h in holdings.holders)
        doubt = [Holder(other=holdings.doubt, devices=tuple(sorted(devices)))] if holdings.doubt else []
        return [holder for holder in trimmed if holder.devices] + doubt
