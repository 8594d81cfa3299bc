import pytest

from tests.lab.control_plane import ControlPlane
from tests.lab.node import LocalNode
from tests.support.cluster import Cluster, install_crds
from tests.support.machine import SimulatedHost
from tests.support.programs import Daemons


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("lab")) as control_plane:
        install_crds(control_plane)
        yield control_plane


@pytest.fixture
def family(request):
    """A module's FAMILY also names its simulated host."""
    return getattr(request.module, "FAMILY", "sriov")


@pytest.fixture
def cluster(control_plane, tmp_path, family):
    daemons = Daemons(tmp_path)
    cluster = Cluster(control_plane, daemons, family)
    try:
        with daemons:
            yield cluster
    finally:
        cluster.close()


@pytest.fixture
def host(tmp_path, family):
    return SimulatedHost(tmp_path / "host", family)


@pytest.fixture
def node(cluster, host):
    """node-a, with a real kubelet, its `agent` on the simulated host, and a `controller`."""
    with LocalNode(cluster.control_plane) as node:
        node.controller = cluster.start_controller("--lease-seconds", 5, "--eviction-patience", 4)
        node.agent = cluster.start_agent(host)
        cluster.expect_settled()
        yield node
        node.agent.kill()
        cluster.control_plane.start_api()
