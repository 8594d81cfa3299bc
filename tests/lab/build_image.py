"""Builds the Dockerfile with no Docker: python -m tests.lab.build_image. It needs the network, so not in the lab."""

import os
import subprocess
import tempfile
from pathlib import Path

from tests.lab import programs

NAME = "localhost/rootport:lab"
ARCHIVE = programs.CACHE / "rootport-image.tar"
CHECKOUT = Path(__file__).resolve().parents[2]


def main():
    ARCHIVE.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory(dir=programs.CACHE) as scratch:
        (policy := Path(scratch, "policy.json")).write_text('{"default": [{"type": "insecureAcceptAnything"}]}')
        (empty := Path(scratch, "empty.conf")).touch()
        env = os.environ | {"BUILDAH_ISOLATION": "chroot", "TMPDIR": scratch, "CONTAINERS_REGISTRIES_CONF": str(empty)}
        start = [
            programs.BUILDER / "programs/buildah",
            "--storage-driver=vfs",
            f"--root={scratch}/store",
            f"--runroot={scratch}/run",
        ]

        # buildah runs itself again with no environment, so its libraries must be in the loader's cache.
        libraries = [programs.BUILDER / prefix / "x86_64-linux-gnu" for prefix in ("usr/lib", "lib")]
        subprocess.run(["ldconfig", "-X", "-i", "-C", f"{scratch}/cache", *filter(Path.exists, libraries)], check=True)
        private = ["unshare", "-m", "sh", "-c", 'mount --bind "$0" /etc/ld.so.cache && exec "$@"', f"{scratch}/cache"]

        def buildah(command, *arguments):
            trust = [f"--signature-policy={policy}"] if command != "add" else []
            done = subprocess.run(
                [*private, *start, command, *trust, *arguments],
                env=env,
                capture_output=True,
                text=True,
                check=False,
            )
            if done.returncode:
                raise SystemExit(f"buildah {command} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")

        buildah("from", "--name=base", "scratch")
        buildah("add", "base", programs.BUILDER / "base.tar", "/")
        buildah("commit", "--rm", "base", "localhost/base")
        options = ["--build-arg=BASE=localhost/base"]
        if authority := os.environ.get("PIP_CERT"):
            options += [f"--volume={authority}:/run/authority.crt:ro", "--build-arg=PIP_CERT=/run/authority.crt"]
        if index := os.environ.get("PIP_INDEX_URL"):
            options.append(f"--build-arg=PIP_INDEX_URL={index}")
        buildah("bud", *options, f"--tag=docker-archive:{ARCHIVE}:{NAME}", CHECKOUT)
    print(f"built {NAME}: {ARCHIVE.stat().st_size >> 20} MiB", flush=True)


if __name__ == "__main__":
    main()
