"""Running rootport as a user does."""

import subprocess
import sys
from pathlib import Path

from tests.lab.process import Process

ROOTPORT = str(Path(sys.executable).with_name("rootport"))


def _argv(arguments):
    argv = [ROOTPORT, *map(str, arguments)]
    assert argv[1] not in ("agent", "apply") or "--simulate" in argv, "this would configure the test machine"
    return argv


def run(*arguments, status=0, stdin=None):
    done = subprocess.run(_argv(arguments), input=stdin, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


class Daemons:
    """Ends them all after a test. None may have hit an error that it had no words for."""

    def __init__(self, directory, *, quiet=False):
        self._directory = directory
        self._quiet = quiet
        self._started = []

    def start(self, *arguments, env=None):
        process = Process(_argv(arguments), self._directory / f"{len(self._started)}-{arguments[0]}.log", env)
        self._started.append(process)
        return process

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            process.kill()
            if not self._quiet:
                print(f"--- {process.log_path.name}\n{process.log()[-5000:]}")
        assert not [process.log_path for process in self._started if "Traceback" in process.log()]
