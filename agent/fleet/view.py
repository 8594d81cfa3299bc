"""One reading of everything that rootport keeps in a cluster."""

from collections.abc import Sequence
from dataclasses import dataclass

from agent.controller.inputs import InputObject, Verdict, in_force, judge
from agent.controller.main import LEASE
from agent.core.errors import InputError
from agent.core.family import FamilyApi
from agent.core.meta import Json, Object, convert
from agent.core.settings import SETTINGS_KINDS, Inputs
from agent.core.state import Grant, NodeStatus, read_grants
from agent.kube.client import NODES, Client, url
from agent.kube.lease import leader


class _State(Object, frozen=True, kw_only=True):
    spec: Json = {}
    status: Json = {}


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeState:
    api: FamilyApi
    node: str
    spec: Json
    status: NodeStatus
    inventory: list[Json]
    grants: dict[str, Grant]


@dataclass(frozen=True, slots=True, kw_only=True)
class View:
    namespace: str
    nodes: dict[str, Object]
    states: list[NodeState]
    verdicts: list[Verdict]
    leader: str

    @property
    def inputs(self) -> Inputs:
        return in_force(self.verdicts)


async def read(client: Client, families: Sequence[FamilyApi], namespace: str | None) -> View:
    """With no namespace, or one that has no node states, rootport's is the one that does."""
    found = {api.name: await client.items(url(api.state, namespace), _State) for api in families}
    if namespace and not any(found.values()):
        found = {api.name: await client.items(url(api.state), _State) for api in families}
    namespaces = sorted({state.metadata.namespace for states in found.values() for state in states})
    if len(namespaces) > 1:
        raise InputError(
            f"there are node states in {', '.join(namespaces)}", field="--namespace", remedy="name one of them"
        )
    namespace = next(iter(namespaces), namespace or client.access.namespace())
    kinds = (*SETTINGS_KINDS, *(api.policy for api in families))
    return View(
        namespace=namespace,
        nodes={node.metadata.name: node for node in await client.items(url(NODES), Object)},
        states=[_node_state(api, state) for api in families for state in found[api.name]],
        verdicts=[
            judge(kind, item) for kind in kinds for item in await client.items(url(kind, namespace), InputObject)
        ],
        leader=await leader(client, namespace, LEASE),
    )


def _node_state(api: FamilyApi, state: _State) -> NodeState:
    return NodeState(
        api=api,
        node=state.metadata.name,
        spec=state.spec,
        status=convert(state.status, NodeStatus, "status"),
        inventory=state.status.get(api.cards_field, []),
        grants=read_grants(state.metadata.annotations),
    )
