"""The one container image: static busybox, as both sandbox and workload. Nothing can be pulled in the lab."""

import hashlib
import io
import json
import subprocess
import tarfile

from tests.lab import programs

NAME = "localhost/busybox:lab"
BUSYBOX = programs.TOOLS / "programs/busybox"

# Process 1 gets only the signals it handles, and the shell runs a trap only between commands or in `wait`.
IDLE = ["sh", "-c", "trap 'exit 0' TERM; sleep 2147483647 & wait"]


def write_archive(path):
    """Writes the image in the format of `docker save`."""
    applets = subprocess.check_output([BUSYBOX, "--list"], text=True).split()
    links = {f"bin/{applet}": "busybox" for applet in applets if applet != "busybox"}
    layer = _tar({"bin/busybox": BUSYBOX.read_bytes()}, links)
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Env": ["PATH=/bin"], "Cmd": IDLE},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [NAME], "Layers": ["layer.tar"]}]
    documents = {"config.json": json.dumps(config).encode(), "manifest.json": json.dumps(manifest).encode()}
    path.write_bytes(_tar({"layer.tar": layer, **documents}, {}))


def _tar(files, links):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
        for name, target in links.items():
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            archive.addfile(entry)
    return buffer.getvalue()
