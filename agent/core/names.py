"""Names that Kubernetes restricts. Several become parts of paths, so they are checked before use."""

import re

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"


def is_dns_label(name: str) -> bool:
    return len(name) <= 63 and re.fullmatch(_LABEL, name) is not None


def is_dns_name(name: str) -> bool:
    return len(name) <= 253 and re.fullmatch(rf"{_LABEL}(\.{_LABEL})*", name) is not None


def is_resource_prefix(prefix: str) -> bool:
    return len(prefix) <= 63 and is_dns_name(prefix) and "kubernetes.io" not in prefix


def is_short_name(name: str) -> bool:
    """What may follow the slash of a resource or a label, and what a label's value may be."""
    return re.fullmatch(r"[A-Za-z0-9]([-.\w]{0,61}[A-Za-z0-9])?", name, re.ASCII) is not None


def is_resource(name: str) -> bool:
    prefix, _, rest = name.partition("/")
    return is_resource_prefix(prefix) and is_short_name(rest)


def variable_for(prefix: str, resource: str) -> str:
    """The container variable that lists a resource's devices. Hyphens stay, as its readers expect."""
    return f"{prefix}_{resource.upper().replace('.', '_').replace('/', '_')}"
