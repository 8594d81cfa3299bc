import pytest

from tests.support.contract import CHECKS
from tests.support.machine import SimulatedHost
from tests.support.manifests import PF0


@pytest.mark.parametrize("name", CHECKS)
def test_the_simulator_keeps_the_host_contract(name, tmp_path):
    CHECKS[name](SimulatedHost(tmp_path).machine, PF0)
