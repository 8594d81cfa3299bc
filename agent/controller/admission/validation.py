"""Refuses at once what the controller would report as invalid."""

from collections.abc import Sequence

from agent.core.meta import Kind
from agent.kube.services import Hook, Review


def hook_for(kinds: Sequence[Kind], namespace: str) -> Hook:
    by_name = {kind.name: kind for kind in kinds}

    async def admit(review: Review) -> None:
        kind, spec = by_name[review.kind["kind"]], review.object.get("spec", {})
        if review.old_object is not None and review.old_object.get("spec", {}) == spec:
            return  # A label or a finalizer can be changed whatever the spec.
        if why := kind.ignores(review.object["metadata"].get("name", "")):
            review.warnings.append(why)
            return
        kind.read(spec)
        if kind.namespaced and review.namespace != namespace:
            review.warnings.append(f"it has no effect outside namespace {namespace}")

    # The controller checks them all again, so an outage need not stop anybody's deployment.
    return Hook(name="policies", resources=tuple(kinds), admit=admit, validates=True, required=False)
