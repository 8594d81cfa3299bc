"""The permissions that docs/running.md lists are enough."""

import json

from tests.lab.node import LocalNode
from tests.support import programs
from tests.support.manifests import config, policy

GROUP = "sriovnetwork.openshift.io"
INPUTS = ["sriovnetworknodepolicies", "sriovoperatorconfigs", "sriovnetworkpoolconfigs"]
STATES = "sriovnetworknodestates"
OURS, OUR_INPUTS, OUR_STATES = (
    "rootport.dev",
    ["gpunodepolicies", "gpuclusterconfigs", "fpganodepolicies"],
    ["gpunodestates", "fpganodestates"],
)
RULES = {
    "agent": [
        (GROUP, [STATES], "list watch"),
        (GROUP, [f"{STATES}/status"], "patch"),
        (OURS, OUR_STATES, "list watch"),
        (OURS, [f"{each}/status" for each in OUR_STATES], "patch"),
    ],
    "controller": [
        ("fpga.intel.com", ["acceleratorfunctions", "fpgaregions"], "list watch"),
        (OURS, OUR_INPUTS, "list watch"),
        (OURS, [f"{each}/status" for each in OUR_INPUTS + OUR_STATES], "patch"),
        (OURS, OUR_STATES, "list watch create patch delete"),
        ("node.k8s.io", ["runtimeclasses"], "list watch create patch delete"),
        ("", ["pods"], "watch create delete"),
        (GROUP, INPUTS, "list watch"),
        (GROUP, [f"{each}/status" for each in INPUTS], "patch"),
        (GROUP, [STATES], "list watch create patch delete"),
        ("", ["nodes"], "list watch patch"),
        ("", ["pods"], "get list"),
        ("", ["pods/eviction"], "create"),
        ("policy", ["poddisruptionbudgets"], "list"),
        ("coordination.k8s.io", ["leases"], "get create patch"),
    ],
    "reader": [
        (OURS, OUR_INPUTS + OUR_STATES, "get list"),
        (GROUP, [*INPUTS, STATES], "get list"),
        ("", ["nodes", "pods", "namespaces"], "get list"),
        ("coordination.k8s.io", ["leases"], "get list"),
    ],
}


def account(cluster, name, directory):
    """The arguments that run a program as a new service account, with only its rules."""
    plane, role = cluster.control_plane, f"{cluster.namespace}-{name}"
    rules = [{"apiGroups": [group], "resources": kinds, "verbs": verbs.split()} for group, kinds, verbs in RULES[name]]
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole"}
    cluster.api.create(rbac | {"metadata": {"name": role}, "rules": rules})
    plane.kubectl("create", "serviceaccount", name, "-n", cluster.namespace)
    plane.kubectl(
        "create", "clusterrolebinding", role, "--clusterrole", role, "--serviceaccount", f"{cluster.namespace}:{name}"
    )
    kubeconfig = json.loads(plane.kubeconfig.read_text())
    kubeconfig["users"][0]["user"]["token"] = plane.kubectl("create", "token", name, "-n", cluster.namespace).strip()
    (directory / name).write_text(json.dumps(kubeconfig))
    return ["--kubeconfig", directory / name, "--namespace", cluster.namespace]


def test_a_change_with_an_eviction_needs_no_more(cluster, host, tmp_path):
    agent, controller, reader = (account(cluster, name, tmp_path) for name in RULES)
    with LocalNode(cluster.control_plane):
        daemons = [
            cluster.daemons.start("controller", *controller),
            cluster.daemons.start("agent", *agent, *host.arguments, "--node-name", "node-a"),
        ]
        cluster.apply(config(), policy("fast"))
        cluster.expect_allocatable(fast=4)
        cluster.run_pod("p0", fast=1)
        assert "pod default/p0" in programs.run("explain", "pod/p0", *reader).stdout
        cluster.apply(policy("fast", vfs=8))
        cluster.expect_policy("fast", timeout=60)
        assert cluster.api.get("Pod", "p0") is None and host.count() == 8
        assert not [daemon.log() for daemon in daemons if "forbidden" in daemon.log()]
        daemons[1].kill()
