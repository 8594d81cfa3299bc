"""The control half: policies become a node's spec."""

from agent.core.errors import InputError
from agent.core.family import Compiled, ControlFamily
from agent.core.meta import Labels, has_labels
from agent.core.names import is_resource_prefix
from agent.core.settings import Inputs
from agent.core.state import Progress
from agent.sriov.api import API, DEFAULT_PREFIX, POLICY, InterfaceIdentity, Spec, System
from agent.sriov.control.merge import merge, outcomes

PLUGIN_LABEL = "sriovnetwork.openshift.io/device-plugin"


class Inventory(Progress, frozen=True, kw_only=True):
    interfaces: tuple[InterfaceIdentity, ...] = ()


class SriovControl(ControlFamily):
    api = API
    node_labels: tuple[str, ...] = (PLUGIN_LABEL,)
    inventory_type = Inventory

    def __init__(self, prefix: str = DEFAULT_PREFIX) -> None:
        if not is_resource_prefix(prefix):
            remedy = "use a domain of up to 63 characters outside kubernetes.io, like example.com"
            raise InputError(f"{prefix!r} cannot prefix a resource", field="--resource-prefix", remedy=remedy)
        self._prefix = "" if prefix == DEFAULT_PREFIX else prefix

    def compile(self, inputs: Inputs, labels: Labels | None, inventory: Inventory, current: Spec) -> Compiled:
        policies = {
            name: policy
            for name, policy in inputs.named(POLICY).items()
            if labels is None or has_labels(labels, policy.node_selector)
        }
        interfaces = merge(policies, inventory.interfaces, self._prefix)
        for old in current.interfaces:
            # What an unreadable policy asked for is known only from this spec, so its PFs stay as they are.
            if inputs.unreadable & {*old.policies, *(group.policy_name for group in old.vf_groups)}:
                interfaces[old.pci_address] = old
        mode = next((pool.rdma_mode for pool in inputs.pools(labels).values() if pool.rdma_mode), None)
        return Compiled(
            spec=Spec(interfaces=tuple(interfaces.values()), system=System(rdma_mode=mode) if mode else None),
            outcomes=outcomes(policies, inventory.interfaces, interfaces),
            node_labels={PLUGIN_LABEL: "Enabled" if policies or interfaces else "Disabled"},
        )
