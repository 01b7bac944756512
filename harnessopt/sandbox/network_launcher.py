"""The first program in a private network: it binds the granted ports and becomes the command.

The listening sockets are handed to harnessopt, so nothing stays inside to relay them. This runs
as a script, and imports no more than it must, since every command waits for it.
"""

import posix
import sys

if __name__ == "__main__":
    _signal, _socket = __import__("_signal"), __import__("_socket")  # the wrappers take 10 ms
    door, ports, *argv = sys.argv[1:]
    listeners = []
    for port in map(int, ports.split(",")):
        for family, address in ((_socket.AF_INET, "127.0.0.1"), (_socket.AF_INET6, "::1")):
            try:
                listener = _socket.socket(family)
                listener.bind((address, port))
                listener.listen(1024)
                listeners.append(listener)
            except OSError as error:
                if family == _socket.AF_INET:  # IPv6 may be off
                    sys.exit(f"cannot open port {port} in the sandbox: {error.strerror}")
    numbers = b"".join(one.fileno().to_bytes(4, sys.byteorder) for one in listeners)
    rights = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, numbers)]
    address = f"/proc/self/fd/{posix.open(door, posix.O_PATH)}"  # `door` may be too long to use
    sender = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
    sender.sendmsg([b"."], rights, 0, address)
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):  # Python ignores them
        _signal.signal(number, _signal.SIG_DFL)
    posix.execv(argv[0], argv)
