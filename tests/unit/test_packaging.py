"""What users install works away from the checkout. These download the pinned dependencies."""

import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]


def call(*argv, cwd):
    done = subprocess.run(argv, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    place = tmp_path_factory.mktemp("venv")
    call(sys.executable, "-m", "venv", place, cwd=place)
    return place


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo(environment, tmp_path, source):
    pip = environment / "bin/pip"
    if source == "wheel":
        call(pip, "wheel", "--no-deps", CHECKOUT, cwd=tmp_path)
        [target] = tmp_path.glob("*.whl")
    elif (CHECKOUT / ".git").exists():
        target = f"git+{CHECKOUT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    call(pip, "uninstall", "--yes", "rootport", cwd=tmp_path)
    call(pip, "install", "--no-compile", "--constraint", CHECKOUT / "requirements/runtime.txt", target, cwd=tmp_path)
    assert str(environment) in call(
        environment / "bin/python", "-c", "import agent; print(agent.__file__)", cwd=tmp_path
    )
    assert "PCIDEVICE_OPENSHIFT_IO_DPDK=" in call(environment / "bin/rootport", "demo", cwd=tmp_path)
