"""One host with no cluster."""

from tests.support.kubelet import FakeKubelet
from tests.support.machine import SimulatedHost
from tests.support.manifests import write


class Site:
    """A simulated host, a policy directory, a fake kubelet, and `rootport agent --config-dir` between them."""

    def __init__(self, directory, daemons, description):
        self.host = SimulatedHost(directory / "host", description)
        self.kubelet = FakeKubelet(directory / "k")
        self.policies = directory / "policies"
        self.policies.mkdir()
        self.run_dir = directory / "run"
        self.agent = None
        self._daemons = daemons

    def want(self, *objects, file="policies.json"):
        write(self.policies / file, *objects)

    def start(self, *arguments):
        places = ["--config-dir", self.policies, "--kubelet-dir", self.kubelet.dir, "--run-dir", self.run_dir]
        self.agent = self._daemons.start("agent", *self.host.arguments, *places, *arguments)
        return self.agent

    def restart(self, *arguments):
        self.agent.kill()
        self.kubelet.connections.clear()
        return self.start(*arguments)
