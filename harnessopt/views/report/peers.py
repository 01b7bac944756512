"""Who is at the other end of a connection on loopback."""

import os
import re
import socket
from pathlib import Path

SOCKETS = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))  # Linux lists each with its owner


def is_another_user(connection: socket.socket) -> bool:
    """False where that cannot be known. Root can read the journal anyway, and relays for WSL."""
    theirs, ours = connection.getpeername()[1], connection.getsockname()[1]
    row = rf"(?m)^ *\d+: \w+:{theirs:04X} \w+:{ours:04X} \w+ \S+ \S+ \w+ +(\d+) "
    tables = [table.read_text("ascii") for table in SOCKETS if table.exists()]
    return any(int(uid) not in (0, os.getuid()) for one in tables for uid in re.findall(row, one))
