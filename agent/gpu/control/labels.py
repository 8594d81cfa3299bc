"""The Node labels that pods written for GPU Feature Discovery select by. Pure."""

import re
from collections import Counter
from collections.abc import Sequence

from agent.core.meta import Json, Labels, Metadata
from agent.gpu.api import AMD, INTEL, NVIDIA, GpuIdentity, Spec

DEPLOY = "nvidia.com/gpu.deploy."
PAUSED_BY_US = "rootport.dev/paused-monitors"  # The labels to put back. The MIG manager uses the same value.
PAUSED = "paused-for-mig-change"
MONITORS = tuple(DEPLOY + name for name in ("dcgm", "dcgm-exporter", "gpu-feature-discovery", "nvsm"))
_PREFIX = "nvidia.com/"
_PRODUCT, _COUNT, _MEMORY = (f"{_PREFIX}gpu.{name}" for name in ("product", "count", "memory"))
RESTATED = (_PRODUCT, _COUNT, _MEMORY)  # Sharing and `single` naming make these describe something else.
_FROM_DRIVER = re.compile(r"nvidia\.com/(gpu\.(product|memory|family|compute\..*)|cuda\..*|mig\.capable)")
_FAMILIES = {"5": "maxwell", "6": "pascal", "7": "volta", "7.5": "turing", "8": "ampere", "8.9": "ada-lovelace"}
_FAMILIES |= {"9": "hopper", "10": "blackwell", "12": "blackwell"}


def _value(text: str) -> str:
    return re.sub(r"[^-.\w]", "", "-".join(text.split()), flags=re.ASCII)[:63].strip("-._")


def of_hardware(gpus: Sequence[GpuIdentity], current: Spec, labels: Labels) -> dict[str, str]:
    """While no card can say, as during a driver upgrade, the labels stay: policies may select by them."""
    found = {
        f"{prefix}/gpu.present": "true"
        for prefix, v in (("amd.com", AMD), ("gpu.intel.com", INTEL))
        if v in current.indices or any(g.vendor == v for g in gpus)
    }
    cards = [gpu for gpu in gpus if gpu.vendor == NVIDIA]
    if not (cards or NVIDIA in current.indices):
        return found
    found |= {f"{_PREFIX}gpu.present": "true", _COUNT: str(max(len(cards), len(current.indices.get(NVIDIA, ()))))}
    # With unlike cards, always the same one speaks, so that a change to a card does not change the labels.
    same = [gpu for gpu in cards if gpu.device_id == cards[0].device_id and gpu.memory]
    if not same:
        kept = {key: value for key, value in labels.items() if _FROM_DRIVER.fullmatch(key)}
        if _PRODUCT in kept:
            kept[_PRODUCT] = re.sub(r"(-MIG-.*)?(-SHARED)?$", "", kept[_PRODUCT], count=1)
        if memory := current.memory:
            kept[_MEMORY] = str(memory)
        return kept | found
    gpu = same[0]
    major, _, minor = gpu.compute_capability.partition(".")
    told = {
        "gpu.product": gpu.product,
        "gpu.memory": str(gpu.memory),
        "gpu.family": _FAMILIES.get(gpu.compute_capability) or _FAMILIES.get(major, ""),
        "gpu.compute.major": major,
        "gpu.compute.minor": minor,
        "mig.capable": str(gpu.mig is not None).lower(),
    }
    for name, version in (("driver", gpu.driver_version), ("runtime", gpu.cuda_version)):
        told[f"cuda.{name}-version.full"] = version
        for part, old_part, number in zip(
            ("major", "minor", "revision"), ("major", "minor", "rev"), version.split("."), strict=False
        ):
            told[f"cuda.{name}-version.{part}"] = told[f"cuda.{name}.{old_part}"] = number
    return found | {_PREFIX + key: _value(text) for key, text in told.items() if text}


def memory_of(hardware: Labels) -> int:
    text = hardware.get(_MEMORY, "")
    return int(text) if text.isdecimal() else 0


def for_selectors(labels: Labels, hardware: Labels) -> dict[str, str]:
    return {**hardware, **labels, **{key: hardware[key] for key in RESTATED if key in hardware}}


def offered(hardware: Labels, gpus: Sequence[GpuIdentity], spec: Spec, labels: Labels) -> dict[str, str]:
    found = dict(hardware)
    served = [g for g in spec.gpus if g.mode == "container" and g.pci_address in spec.indices.get(NVIDIA, ())]
    if not served:
        return found
    replicas = max(gpu.replicas for gpu in served)
    sliced = [gpu for gpu in served if gpu.mig]
    single = [gpu for gpu in sliced if gpu.naming == "single"]
    found[f"{_PREFIX}gpu.replicas"] = str(replicas or 1)
    found[f"{_PREFIX}gpu.sharing-strategy"] = "time-slicing" if replicas else "none"
    found[f"{_PREFIX}mig.strategy"] = "none" if not sliced else "single" if single == sliced else "mixed"
    memory = {p.name: str(p.memory) for gpu in gpus if gpu.mig for p in gpu.mig.profiles if p.memory}
    counts = sum((Counter(gpu.mig) for gpu in sliced), Counter[str]())
    suffix = ""
    if single == served and len(counts) == 1:
        [(profile, count)] = counts.items()
        suffix = f"-MIG-{profile.replace('+', '.')}"
        found |= {_COUNT: str(count), _MEMORY: memory.get(profile) or labels.get(_MEMORY, "0")}
    else:
        for profile, count in counts.items():
            key = f"{_PREFIX}mig-{profile.replace('+', '.')}"
            found[f"{key}.count"] = str(count)
            if size := memory.get(profile) or labels.get(f"{key}.memory"):
                found[f"{key}.memory"] = size
    suffix += "-SHARED" * all(gpu.replicas and not gpu.rename for gpu in served)
    if suffix and _PRODUCT in found:
        found[_PRODUCT] = _value(found[_PRODUCT][: 63 - len(suffix)] + suffix)
    return found


def resumption(node: Metadata) -> Json:
    """The patch for the metadata that ends our pause. A driver upgrade may have added its own to the value."""
    labels = {}
    for key in node.annotations.get(PAUSED_BY_US, "").split(","):
        if key in MONITORS and (value := node.labels.get(key, "")).startswith(PAUSED):
            labels[key] = value.removeprefix(PAUSED).lstrip("_") or "true"
    return {"labels": labels, "annotations": {PAUSED_BY_US: None}}
