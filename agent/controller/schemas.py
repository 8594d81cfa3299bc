"""Refuses to run against CRDs that would silently drop what we write."""

import asyncio
import logging
from collections.abc import Iterable, Iterator

from agent.core.crds import definition
from agent.core.errors import RootportError
from agent.core.meta import Json, Kind
from agent.kube.client import CRDS, ApiError, Client, url

log = logging.getLogger(__name__)


def _lacking(ours: Json, theirs: Json, path: str) -> Iterator[str]:
    if theirs.get("x-kubernetes-preserve-unknown-fields"):
        return
    for name, schema in ours.get("properties", {}).items():
        found = theirs.get("properties", {}).get(name)
        yield from [f"{path}{name}"] if found is None else _lacking(schema, found, f"{path}{name}.")
    for inner in ("items", "additionalProperties"):
        if inner in ours and isinstance(theirs.get(inner), dict):
            yield from _lacking(ours[inner], theirs[inner], path)


async def _problem(client: Client, kind: Kind) -> str:
    wanted = definition(kind)
    name, [ours] = wanted["metadata"]["name"], wanted["spec"]["versions"]
    found = await client.get(url(CRDS, name=name), Json)
    theirs = (
        next((v for v in found["spec"]["versions"] if v["name"] == ours["name"] and v["served"]), None)
        if found
        else None
    )
    if theirs is None:
        return f"{name} is missing"
    field = next(_lacking(ours["schema"]["openAPIV3Schema"], theirs["schema"]["openAPIV3Schema"], ""), "")
    return f"{name} is outdated (it has no {field})" if field else ""


async def require_current(client: Client, kinds: Iterable[Kind]) -> None:
    kinds, warned = list(kinds), False
    while True:
        try:
            problems = list(filter(None, await asyncio.gather(*(_problem(client, kind) for kind in kinds))))
            break
        except ApiError as error:
            if not warned:
                log.warning("cannot check the CRDs: %s", error)
            if error.status == 403:
                return
            warned = True
            await asyncio.sleep(1)
    if problems:
        raise RootportError(f"the CRD {'; the CRD '.join(problems)}; run: rootport crds | kubectl apply -f -")
