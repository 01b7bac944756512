"""A loopback port on aiohttp, for a client that is not trusted. One thread serves all ports."""

import asyncio
import logging
import os
import socket
import threading
from collections.abc import Awaitable, Callable
from functools import cache, partial

from aiohttp import web

from harnessopt.core.limits import MEGABYTE

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]
BODY_LIMIT = 32 * MEGABYTE
MOST_CONNECTIONS = 256  # to one port
_LONGEST_LINE = 65_536  # bytes of the request's line, or of one header
_SILENT = logging.Logger(__name__, logging.CRITICAL + 1)  # the trace is the log
_starting = threading.Lock()


class LimitedServer(web.Server):
    """aiohttp's server, with limits on the number of connections and on a body's size."""

    def __init__(self, handler: Handler, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(
            handler,
            loop=loop,
            request_factory=partial(web.BaseRequest, loop=loop, client_max_size=BODY_LIMIT),
            auto_decompress=False,  # it would unpack a stranger's body, and in any coding
            max_line_size=_LONGEST_LINE,
            max_field_size=_LONGEST_LINE,
            tcp_keepalive=False,
            logger=_SILENT,
            access_log=None,
        )
        self._room = MOST_CONNECTIONS

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        if len(self.connections) > self._room:
            self._loop.call_soon(transport.abort)  # after aiohttp has begun its task

    def drop_connections(self) -> None:
        """End every connection, and any that is being accepted just now."""
        self._room = 0
        for connection in self.connections:
            if connection.transport:
                connection.transport.abort()


class Listener:
    """A free port, whose requests go to `handler` on the shared loop until it is closed."""

    def __init__(self, handler: Handler) -> None:
        with _starting:  # `cache` alone lets the first rollouts start a loop each
            self._loop = _shared_loop(os.getpid())
        self._server = LimitedServer(handler, self._loop)
        listening = socket.create_server(("127.0.0.1", 0))
        self.port: int = listening.getsockname()[1]
        # The socket queues connections already, so there is no need to wait for the loop.
        serving = self._loop.create_server(self._server, sock=listening, backlog=128)
        self._serving = asyncio.run_coroutine_threadsafe(serving, self._loop)

    def close(self) -> None:
        serving, closed = self._serving.result(), threading.Event()

        def stop() -> None:
            try:
                serving.close()
                self._server.drop_connections()
            finally:
                closed.set()

        self._loop.call_soon_threadsafe(stop)
        closed.wait()


@cache
def _shared_loop(process: int) -> asyncio.AbstractEventLoop:
    """One for each process, since a fork copies the loop and not its thread."""
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)  # an agent that is killed drops its connections
    threading.Thread(target=loop.run_forever, name="gateway", daemon=True).start()
    return loop
