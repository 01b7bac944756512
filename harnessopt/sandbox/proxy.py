"""An HTTP proxy to the granted hosts, and to no others."""

import asyncio
import contextlib
import socket
from collections.abc import Iterator, Sequence
from functools import partial
from http import HTTPStatus
from urllib.parse import urlsplit

import psutil

from harnessopt.core.hosts import Host, is_remote
from harnessopt.sandbox.relay import connect, in_background, serve, splice

_HEAD_BYTES = 65536
_CONNECT_SECONDS = 10
_OURS_TO_SET = ("host", "connection", "proxy-connection", "proxy-authorization")


class _Refused(Exception):
    """Holds the status and the reason."""


@contextlib.contextmanager
def proxying(hosts: Sequence[Host]) -> Iterator[int]:
    """Serve the proxy, and yield its port on our loopback."""
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        in_background(serve(listener, partial(_attend, hosts))),
    ):
        yield listener.getsockname()[1]


def proxy_settings(port: int) -> dict[str, str]:
    address = f"http://127.0.0.1:{port}"
    names = {"HTTP_PROXY": address, "HTTPS_PROXY": address, "NO_PROXY": "localhost,127.0.0.1,::1"}
    return {**names, **{name.lower(): names[name] for name in names}, "NODE_USE_ENV_PROXY": "1"}


async def _attend(hosts: Sequence[Host], client: socket.socket) -> None:
    send = partial(asyncio.get_running_loop().sock_sendall, client)
    try:
        head, rest = await _read_head(client)
        name, port, onward = _parse(head)
        if not any(host.covers(name, port) for host in hosts):
            raise _Refused(HTTPStatus.FORBIDDEN, f"{name}:{port} is not in sandbox.hosts")
        server = await _reach(name, port)
    except _Refused as refused:
        status, reason = refused.args
        body = f"harnessopt: {reason}\n".encode()
        lines = f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Length: {len(body)}\r\n"
        await send(f"{lines}Connection: close\r\n\r\n".encode() + body)
        return
    with server:
        if not onward:
            await send(b"HTTP/1.1 200 Connection established\r\n\r\n")
        await asyncio.get_running_loop().sock_sendall(server, onward + rest)
        await splice(client, server)


async def _read_head(client: socket.socket) -> tuple[str, bytes]:
    data = b""
    while b"\r\n\r\n" not in data:
        more = await asyncio.get_running_loop().sock_recv(client, _HEAD_BYTES)
        if not more or len(data) > _HEAD_BYTES:
            raise _Refused(HTTPStatus.BAD_REQUEST, "not an HTTP request")
        data += more
    head, _, rest = data.partition(b"\r\n\r\n")
    return head.decode("latin-1"), rest


def _parse(head: str) -> tuple[str, int, bytes]:
    """The host, the port, and the head to send there: none for a tunnel."""
    request, *headers = head.split("\r\n")
    try:
        method, target, version = request.split(" ")
        url = urlsplit(f"//{target}" if method == "CONNECT" else target)
        name, port = url.hostname or "", url.port or 80
        if not name or not name.isascii() or url.scheme not in ("", "http"):
            raise ValueError
    except ValueError:
        raise _Refused(HTTPStatus.BAD_REQUEST, "not a request for a proxy") from None
    if method == "CONNECT":
        return name, port, b""
    path = (url.path or "/") + (f"?{url.query}" if url.query else "")
    kept = [line for line in headers if line.partition(":")[0].lower() not in _OURS_TO_SET]
    # One request a connection, since the next might be for another host.
    ours = [f"Host: {url.netloc.rpartition('@')[2]}", "Connection: close"]
    lines = [f"{method} {path} {version}", *ours, *kept, "", ""]
    return name, port, "\r\n".join(lines).encode("latin-1")


async def _reach(name: str, port: int) -> socket.socket:
    """Connect to an address that was checked, so that a second look-up cannot change it."""
    try:
        found = await asyncio.get_running_loop().getaddrinfo(name, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise _Refused(HTTPStatus.BAD_GATEWAY, f"cannot find {name}") from None
    addresses = list(filter(_is_elsewhere, (str(entry[4][0]) for entry in found)))
    if not addresses:
        raise _Refused(HTTPStatus.FORBIDDEN, f"{name} is this machine, or a link-local address")
    for address in addresses:
        with contextlib.suppress(OSError):
            return await asyncio.wait_for(connect(address, port), _CONNECT_SECONDS)
    raise _Refused(HTTPStatus.BAD_GATEWAY, f"cannot reach {name}:{port}")


def _is_elsewhere(address: str) -> bool:
    own = {one.address for card in psutil.net_if_addrs().values() for one in card}
    return is_remote(address) and address.removeprefix("::ffff:") not in own
