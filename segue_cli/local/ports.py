"""Ports on the loopback interface, the only one that local servers listen on."""

import socket

HOST = "127.0.0.1"

_handed_out: set[int] = set()


def free_port() -> int:
    """A port that nothing listens on, and that this process has not been given before."""
    while True:
        with socket.create_server((HOST, 0)) as probe:
            port: int = probe.getsockname()[1]
        if port not in _handed_out:
            _handed_out.add(port)
            return port


def is_free(port: int) -> bool:
    if not 0 < port < 2**16:
        return False
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True
