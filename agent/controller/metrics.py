"""The controller's metrics that are read at each scrape."""

from collections import Counter
from collections.abc import Sequence

from prometheus_client.core import GaugeMetricFamily, Metric

from agent.controller.caches import Caches


def collect(caches: Caches, *, leading: bool) -> Sequence[Metric]:
    nodes = GaugeMetricFamily("rootport_nodes", "Node states, by their Ready reason.", labels=["family", "reason"])
    for family, cache in caches.states.items():
        conditions = (state.status.conditions if state.status else () for state in cache.items.values())
        reasons = Counter(next((c.reason for c in each if c.type == "Ready"), "NoReport") for each in conditions)
        for reason, count in sorted(reasons.items()):
            nodes.add_metric([family, reason], count)
    invalid = sum(bool(verdict.error) for verdict in caches.inputs.verdicts.values())
    return [
        nodes,
        GaugeMetricFamily("rootport_invalid_objects", "Policies and configurations that are invalid.", invalid),
        GaugeMetricFamily("rootport_leader", "1 on the replica that leads.", leading),
    ]
