"""One usage record for each holding. Only open ones are cached, so years of history cost nothing."""

from collections.abc import Container

from agent.core.meta import Object, plain, timestamp
from agent.gpu.claims import USAGE, Usage
from agent.gpu.control.claims.objects import Claim
from agent.kube.cache import Cache
from agent.kube.client import ApiError, Client

OPEN = "rootport.dev/open"


class Record(Object, frozen=True, kw_only=True):
    spec: Usage


def _key(claim: Claim) -> str:
    """It follows from the claim, so no crash or change of leader makes a second record."""
    metadata = claim.metadata
    return f"{metadata.namespace}/{metadata.name[:200].rstrip('.-')}-{metadata.uid[:8]}-{claim.status.holdings}"


class Records:
    def __init__(self, client: Client) -> None:
        self.cache = Cache(client, USAGE, Record, labels=OPEN)
        self._open: dict[str, dict[str, Record]] = {}  # By claim UID, then by key.
        self.cache.listen(self._index)

    def _index(self, old: Record | None, new: Record | None) -> None:
        if old and not old.spec.end:
            del self._open[uid := old.spec.claim_uid][self.cache.key(old.metadata)]
            if not self._open[uid]:
                del self._open[uid]
        if new and not new.spec.end:
            self._open.setdefault(new.spec.claim_uid, {})[self.cache.key(new.metadata)] = new

    def orphans(self, claims: Container[str]) -> list[Record]:
        """Of claims whose finalizer somebody removed."""
        return [record for uid, records in self._open.items() if uid not in claims for record in records.values()]

    async def keep(self, claim: Claim) -> None:
        status, current = claim.status, _key(claim) if claim.status.holds else ""
        for key, record in list(self._open.get(claim.metadata.uid, {}).items()):
            if key != current:
                await self.close(record, status.bound_at if current else status.lost_at or timestamp())
        if current and current not in self.cache.items:
            await self._create(claim)

    async def finish(self, claim: Claim) -> None:
        try:
            await self.keep(claim)
        except ApiError as error:
            if error.status not in (403, 404):  # A namespace that is being deleted takes no new object.
                raise
        for record in list(self._open.get(claim.metadata.uid, {}).values()):
            await self.close(record, timestamp())

    async def close(self, record: Record, end: str) -> None:
        patch = {"metadata": {"uid": record.metadata.uid, "labels": {OPEN: None}}, "spec": {"end": end}}
        await self.cache.patch(self.cache.key(record.metadata), patch)

    async def _create(self, claim: Claim) -> None:
        usage = Usage(
            claim_name=claim.metadata.name,
            claim_uid=claim.metadata.uid,
            class_name=claim.spec.class_name,
            resource_name=claim.status.resource_name,
            count=claim.spec.count,
            node_name=claim.status.node_name,
            start=claim.status.bound_at,
        )
        try:
            await self.cache.create(_key(claim), {"metadata": {"labels": {OPEN: "true"}}, "spec": plain(usage)})
        except ApiError as error:
            if error.status != 409:  # It is there, and closed.
                raise
