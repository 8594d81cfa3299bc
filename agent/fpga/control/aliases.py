"""Admits pods that ask for FPGAs. A namespace's table is its current objects, with nothing kept beside them."""

import copy

from agent.core.errors import InputError
from agent.core.meta import Json
from agent.fpga.api import DOMAIN, FUNCTION, REGION, Alias
from agent.fpga.control.mutation import mutate
from agent.kube.cache import Cache
from agent.kube.client import PODS, url
from agent.kube.services import Cluster, Hook, Review, Service

_ASKS = " || ".join(
    f"(has(object.spec.{group}) && object.spec.{group}.exists(c, has(c.resources) && has(c.resources.{part})"
    f" && c.resources.{part}.exists(name, name.startsWith('{DOMAIN}/'))))"
    for group in ("containers", "initContainers")
    for part in ("limits", "requests")
)


class Aliases(Service):
    def __init__(self, cluster: Cluster) -> None:
        self._client = cluster.client
        self.caches = [Cache(cluster.client, kind, Alias) for kind in (FUNCTION, REGION)]
        self.hooks = [Hook(name="fpga", resources=(PODS,), condition=_ASKS, admit=self._admit)]

    async def _admit(self, review: Review) -> Json:
        namespace = review.namespace
        aliases = [
            each for cache in self.caches for each in cache.items.values() if each.metadata.namespace == namespace
        ]
        try:
            mutate(pod := copy.deepcopy(review.object), aliases, namespace)
        except InputError:  # Its mapping may have been made a moment ago, by the same kubectl apply.
            aliases = [
                each for kind in (FUNCTION, REGION) for each in await self._client.items(url(kind, namespace), Alias)
            ]
            mutate(pod := copy.deepcopy(review.object), aliases, namespace)
        return pod
