"""`view`: serves the page on loopback, and rebuilds it when the journal or a branch moves."""

import errno
import os
import re
import socket
import sys
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import TCPServer
from typing import Any

from harnessopt.core.errors import HarnessoptError
from harnessopt.core.nouns import digest
from harnessopt.core.result import CommandResult
from harnessopt.core.secrets import redact
from harnessopt.engine.project import Project
from harnessopt.views.report.page import Contents, Page, build
from harnessopt.views.report.reading import JournalSnapshot

USUAL_PORT = 8642
_REST = 4  # between builds, in multiples of the last build's time, so as not to slow a run
# Checking the Host's name stops DNS rebinding. Any port is allowed, for a tunnel.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_SOCKETS = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))  # Linux lists each with its owner


class Address(CommandResult):
    """Where `view` serves the page."""

    url: str
    port: int


class LivePage:
    """The latest page, rebuilt on demand."""

    def __init__(self, directory: Path, contents: Contents) -> None:
        self._directory, self._contents = directory, contents
        self._project = Project(directory, measuring=False)
        self._lock = threading.Lock()
        self._rested = 0.0
        self._built = self._build(self._stamp())

    def get(self) -> tuple[str, Page]:
        """The page, with a stamp that changes whenever the journal or a branch does."""
        with self._lock:
            if time.monotonic() >= self._rested and (stamp := self._stamp()) != self._built[0]:
                self._project = Project(self._directory, measuring=False)  # its layout may be new
                self._built = self._build(stamp)
            return self._built

    def _build(self, stamp: str) -> tuple[str, Page]:
        began = time.thread_time()
        page = build(self._project, self._contents, stamp)
        self._rested = time.monotonic() + _REST * (time.thread_time() - began)
        return stamp, page

    def _stamp(self) -> str:
        if not self._project.repository:  # a first run makes one
            self._project = Project(self._directory, measuring=False)
        repository, path = self._project.repository, self._project.journal_path
        if not (repository and path.exists()):
            return digest()
        with closing(JournalSnapshot(path)) as journal:
            return digest(journal.last(), repository.text("for-each-ref", "refs/heads"))


class Viewer(ThreadingHTTPServer):
    def __init__(self, directory: Path, contents: Contents, port: int | None = None) -> None:
        """Listen on `port`, or else on the usual one, or on any if that is taken."""
        self.latest, self._wanted = LivePage(directory, contents), port
        super().__init__(("127.0.0.1", USUAL_PORT if port is None else port), _Handler)

    def server_bind(self) -> None:
        """Bind without the slow look-up of a host name that `HTTPServer` makes."""
        try:
            TCPServer.server_bind(self)
        except OSError as error:
            if self._wanted is not None:
                why = "it is in use" if error.errno == errno.EADDRINUSE else error.strerror
                raise HarnessoptError(
                    f"cannot listen on port {self._wanted}: {why}. Choose another with --port, "
                    "or leave that out."
                ) from None
            self.server_address = ("127.0.0.1", 0)
            TCPServer.server_bind(self)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # a tab was closed
            super().handle_error(request, client_address)

    @property
    def address(self) -> Address:
        port = self.socket.getsockname()[1]
        return Address(url=f"http://127.0.0.1:{port}/", port=port)


def _is_another_user(connection: socket.socket) -> bool:
    """Whether another user of this machine made the connection. False if it cannot be known.

    Root is let in, since it can read the journal anyway, and relays connections for WSL.
    """
    theirs, ours = connection.getpeername()[1], connection.getsockname()[1]
    row = rf"(?m)^ *\d+: \w+:{theirs:04X} \w+:{ours:04X} \w+ \S+ \S+ \w+ +(\d+) "
    tables = [table.read_text("ascii") for table in _SOCKETS if table.exists()]
    return any(int(uid) not in (0, os.getuid()) for one in tables for uid in re.findall(row, one))


class _Handler(BaseHTTPRequestHandler):
    server: Viewer
    timeout = 60

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if not _LOOPBACK.fullmatch(self.headers.get("Host", "")):
            return self._send(403, f"Open {self.server.address.url} instead.")
        if _is_another_user(self.connection):
            return self._send(403, "Only the user who started `harnessopt view` may read this.")
        if path not in ("/", "/stamp"):
            return self._send(404, "The page is at /.")
        try:
            stamp, page = self.server.latest.get()
        except (HarnessoptError, OSError) as error:  # harness.yaml may be half edited
            return self._send(503, redact(str(error)))
        return self._send(200, page.html, page.policy) if path == "/" else self._send(200, stamp)

    do_HEAD = do_GET

    def _send(self, status: int, text: str, policy: str | None = None) -> None:
        body = text.encode("utf-8", "replace")
        headers = {
            "Content-Type": f"text/{'html' if policy else 'plain'}; charset=utf-8",
            "Content-Length": str(len(body)),
            "Content-Security-Policy": (policy or "default-src 'none'")
            + "; frame-ancestors 'none'",
            "Cache-Control": "no-store",
            "Cross-Origin-Resource-Policy": "same-origin",
            "X-Content-Type-Options": "nosniff",
        }
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, format: str, *arguments: Any) -> None:
        pass
