"""Carrying a sandbox's connections to the listeners that it was granted."""

import asyncio
import contextlib
import os
import socket
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from pathlib import Path
from typing import Any

LAUNCHER = Path(__file__).with_name("network_launcher.py")
_CONNECTIONS = 64  # at once, to one port; more wait, so a command cannot use up our descriptors
_MOST_DESCRIPTORS = 253  # in one message


@contextlib.contextmanager
def in_background(work: Coroutine[Any, Any, None]) -> Iterator[None]:
    """Run a coroutine in a thread of its own, and cancel it on leaving."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)

    def run() -> None:
        with contextlib.suppress(asyncio.CancelledError):
            loop.run_until_complete(task)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(task.cancel)
        thread.join()
        loop.close()


@contextlib.contextmanager
def forwarding(ports: Sequence[int], door: Path) -> Iterator[list[str]]:
    """Carry a sandbox's connections to these ports on our loopback.

    Yields the start of its command line. `LAUNCHER` and `door`, the socket through which the
    launcher hands over its listeners, must be readable inside.
    """
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as receiver:
        folder = os.open(door.parent, os.O_RDONLY)
        try:
            receiver.bind(f"/proc/self/fd/{folder}/{door.name}")  # a path may hold only 107 bytes
        finally:
            os.close(folder)
        with in_background(_forward(receiver)):
            yield [sys.executable, "-I", "-S", str(LAUNCHER), str(door), ",".join(map(str, ports))]


async def _forward(receiver: socket.socket) -> None:
    loop, arrived = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(receiver, arrived.set)
    await arrived.wait()
    loop.remove_reader(receiver)
    # Only the first message is read: it was sent before the command began.
    _, descriptors, _, _ = socket.recv_fds(receiver, 1, _MOST_DESCRIPTORS)
    receiver.close()
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.socket(fileno=one)) for one in descriptors]
        async with asyncio.TaskGroup() as group:
            for listener in listeners:
                group.create_task(serve(listener, _to_same_port))


async def _to_same_port(client: socket.socket) -> None:
    with await connect("127.0.0.1", client.getsockname()[1]) as server:
        await splice(client, server)


async def serve(
    listener: socket.socket, handle: Callable[[socket.socket], Awaitable[None]]
) -> None:
    loop, room = asyncio.get_running_loop(), asyncio.Semaphore(_CONNECTIONS)

    async def attend(client: socket.socket) -> None:
        with client, contextlib.suppress(OSError):
            await handle(client)
        room.release()

    listener.setblocking(False)
    async with asyncio.TaskGroup() as group:
        while await room.acquire():
            try:
                group.create_task(attend((await loop.sock_accept(listener))[0]))
            except OSError:  # such as too many open files
                room.release()
                await asyncio.sleep(0.05)


async def connect(address: str, port: int) -> socket.socket:
    server = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    try:
        server.setblocking(False)
        await asyncio.get_running_loop().sock_connect(server, (address, port))
    except BaseException:
        server.close()
        raise
    return server


async def splice(client: socket.socket, server: socket.socket) -> None:
    async with asyncio.TaskGroup() as group:
        group.create_task(_pour(client, server))
        group.create_task(_pour(server, client))


async def _pour(source: socket.socket, sink: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    try:
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := await loop.sock_recv(source, 65536):
            await loop.sock_sendall(sink, data)
    except OSError:
        pass  # the other direction may still hold a last answer
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
