"""gRPC over unix sockets."""

from pathlib import Path

import grpc

MAX_SOCKET_PATH = 107
_OPTIONS = (
    # The default is the escaped path, which strict servers refuse.
    ("grpc.default_authority", "localhost"),
    # Otherwise a new channel inherits the reconnect backoff of a failed one.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
)


def connect(socket: Path) -> grpc.aio.Channel:
    return grpc.aio.insecure_channel(f"unix:{socket}", options=_OPTIONS)


def identity(path: Path) -> tuple[int, int] | None:
    """Tells a socket from its successor at the same path, even one that reuses the inode number."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns
