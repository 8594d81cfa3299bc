"""Rewrites the aliases that a pod asks for into the resources that nodes offer. Pure."""

import re
from collections import Counter
from collections.abc import Sequence

from agent.core.errors import InputError
from agent.core.meta import Json
from agent.fpga.api import DOMAIN, VARIABLE, Alias, af_resource, region_resource, requested, require_mapped

_MOST_UNITS = 64


def mutate(pod: Json, aliases: Sequence[Alias], namespace: str) -> None:
    """In place. A second pass changes nothing."""
    for group in ("initContainers", "containers"):
        for container in pod.get("spec", {}).get(group) or ():
            try:
                _container(container, aliases, namespace)
            except InputError as error:
                raise error.within(f"container {container.get('name')}") from error


def _target(alias: Alias) -> str:
    spec = alias.spec
    if spec.mode in ("region", "regiondevel"):
        return region_resource(spec.interface_id)
    try:
        return af_resource(spec.interface_id, spec.afu_id) if spec.mode == "af" else ""
    except ValueError:
        return ""


def _count(resources: Json, name: str) -> int:
    limit, request = (str((resources.get(part) or {}).get(name, "")) for part in ("limits", "requests"))
    if limit != request:
        raise InputError("its limit and request must be equal", field=name, remedy="give the limit alone")
    if not re.fullmatch(r"[0-9]{1,2}", limit) or int(limit) > _MOST_UNITS:
        raise InputError(
            f"{limit[:20]} is not an integral quantity up to {_MOST_UNITS}", field=name, remedy="ask for whole devices"
        )
    return int(limit)


def _alias(name: str, aliases: Sequence[Alias], namespace: str) -> Alias | None:
    """None for a real name that the namespace may use."""
    found = [each for each in aliases if name == f"{DOMAIN}/{each.metadata.name}"]
    if len(found) > 1:
        raise InputError(
            "an AcceleratorFunction and an FpgaRegion both have that name", field=name, remedy="delete one"
        )
    if found and not _target(found[0]):
        what = "an odd number of digits" if found[0].spec.mode == "af" else f"the unknown mode {found[0].spec.mode!r}"
        raise InputError(f"its AcceleratorFunction has {what}", field=name, remedy="correct that")
    if not found and name not in map(_target, aliases):
        remedy = "create an AcceleratorFunction or FpgaRegion of that name there"
        raise InputError(f"no such resource in namespace {namespace}", field=name, remedy=remedy)
    return found[0] if found else None


def _container(container: Json, aliases: Sequence[Alias], namespace: str) -> None:
    resources = container.get("resources") or {}
    names = sorted(
        {n for part in ("limits", "requests") for n in resources.get(part) or () if n.startswith(f"{DOMAIN}/")}
    )
    asked = [(name, _count(resources, name), _alias(name, aliases, namespace)) for name in names]
    modes = {alias.spec.mode for _, _, alias in asked if alias}
    totals = Counter[str]()
    for name, count, alias in asked:
        totals[_target(alias) if alias else name] += count
    if len(modes) > 1 or len({name.startswith(region_resource("")) for name in totals}) > 1:
        raise InputError("it asks for FPGAs of different modes", remedy="use one mode in each container")

    env, pairs = container.get("env") or [], []
    if modes == {"regiondevel"} or any(
        alias is None and name.startswith(region_resource("")) for name, _, alias in asked
    ):
        # With a region's own name, the variables choose the bitstream.
        pairs = requested({each["name"]: each.get("value", "") for each in env})
        require_mapped(pairs, list(aliases), namespace)
    if modes == {"region"}:
        pairs += [(a.spec.interface_id, a.spec.afu_id) for _, count, a in asked if a for _ in range(count)]
        container["env"] = [each for each in env if not VARIABLE.fullmatch(each["name"])] + [
            {"name": f"FPGA_{part}_{number}", "value": value}
            for number, pair in enumerate(pairs, 1)
            for part, value in zip(("REGION", "AFU"), pair, strict=True)
        ]
    for part in ("limits", "requests") if modes else ():
        resources[part] = {n: q for n, q in resources[part].items() if n not in names} | {
            n: str(c) for n, c in totals.items()
        }
