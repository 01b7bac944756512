"""HTTP on loopback, for a client that is not trusted."""

import contextlib
import json
import re
import socket
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from harnessopt.core.files import nests_too_deep
from harnessopt.core.limits import MEGABYTE
from harnessopt.runtimes.gateway.exchange import Json, Refusal

BODY_LIMIT = 32 * MEGABYTE
_MOST_CONNECTIONS = 256


class Connection(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "Listener"

    def do_POST(self) -> None:
        self._streaming = False
        self._blocks = self._body()
        self.server.serve(self)
        if self._streaming:
            self.wfile.write(b"0\r\n\r\n")

    do_GET = do_HEAD = do_PUT = do_DELETE = do_PATCH = do_OPTIONS = do_POST

    def log_message(self, format: str, *args: Any) -> None:
        """The trace is the log."""

    def hung_up(self) -> bool:
        """Whether the client has closed the connection, as it does at its own time-out."""
        try:
            return not self.connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except OSError as error:
            return not isinstance(error, BlockingIOError)

    def read_json(self) -> Json:
        data = _decoded(b"".join(self._blocks), self.headers.get("Content-Encoding", "identity"))
        try:
            body = json.loads(data, parse_constant=int, parse_float=_finite)  # so NaN is an error
            if nests_too_deep(body):
                raise RecursionError
        except RecursionError:
            raise Refusal("the body is nested too deep") from None
        except ValueError as error:
            raise Refusal(f"the body is not valid JSON ({error})") from None
        if not isinstance(body, dict):
            raise Refusal("the body must be a JSON object")
        # JavaScript may cut text in the middle of a character, which then cannot be sent on.
        return dict(json.loads(json.dumps(body, ensure_ascii=False).encode("utf-8", "replace")))

    def send_json(self, body: Json, status: int = 200) -> None:
        with contextlib.suppress(Refusal):  # a client may not read until it has written
            for _ in self._blocks:
                pass
        data = json.dumps(body).encode()
        self._begin(status, "application/json", {"Content-Length": str(len(data))})
        if self.command != "HEAD":
            self.wfile.write(data)

    def send_events(self, events: Iterable[bytes]) -> None:
        if not self._streaming:
            self._streaming = True
            self._begin(200, "text/event-stream", {"Transfer-Encoding": "chunked"})
        data = b"".join(events)
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def _begin(self, status: int, kind: str, headers: dict[str, str]) -> None:
        self.send_response(status)
        headers |= {"x-should-retry": "false"} if status != 200 else {}
        headers |= {"Connection": "close"} if self.close_connection else {}
        for name, value in {"Content-Type": kind, "Cache-Control": "no-cache", **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def _body(self) -> Iterator[bytes]:
        closing, self.close_connection = self.close_connection, True  # until it is read whole
        chunked = "chunked" in self.headers.get("Transfer-Encoding", "").lower()
        total = 0
        for size in self._chunks() if chunked else [_size(self.headers.get("Content-Length", "0"))]:
            if (total := total + size) > BODY_LIMIT:
                raise _too_large()
            while size:
                if not (block := self.rfile.read(min(size, MEGABYTE))):
                    raise Refusal("the body is cut off")
                size -= len(block)
                yield block
        self.close_connection = closing

    def _chunks(self) -> Iterator[int]:
        while size := _size(self.rfile.readline(1024).partition(b";")[0].decode("latin-1"), 16):
            yield size
            self.rfile.readline(2)
        while self.rfile.readline(1024).strip():  # trailers
            pass


class Listener(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, serve: Callable[[Connection], None]) -> None:
        super().__init__(("127.0.0.1", 0), Connection)
        self.serve, self.port = serve, self.server_address[1]
        self._open: set[Any] = set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()
        for connection in self._open.copy():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        self._open.add(request)
        return len(self._open) <= _MOST_CONNECTIONS

    def shutdown_request(self, request: Any) -> None:
        with contextlib.suppress(OSError):  # closing on unread bytes would lose our answer
            request.shutdown(socket.SHUT_WR)
            request.settimeout(1 if len(self._open) <= _MOST_CONNECTIONS else 0)
            for _ in range(4096):
                if not request.recv(MEGABYTE):
                    break
        self._open.discard(request)
        self.close_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """An agent that is killed drops its connections."""


def _size(text: str, base: int = 10) -> int:
    text = text.strip()  # of more characters than `int` allows
    if not re.fullmatch(r"[0-9a-fA-F]{1,15}" if base == 16 else r"[0-9]{1,18}", text):
        raise Refusal("the body's length is not a number")
    return int(text, base)


def _finite(text: str) -> float:
    if abs(number := float(text)) == float("inf"):
        raise ValueError(f"{text[:30]} is too large")
    return number


def _too_large() -> Refusal:
    return Refusal(f"the body is larger than the limit of {BODY_LIMIT // MEGABYTE} MB", 413)


def _decoded(data: bytes, encoding: str) -> bytes:
    if (encoding := encoding.strip().lower()) in ("identity", ""):
        return data
    if encoding not in ("gzip", "deflate"):
        raise Refusal(f"the gateway reads gzip and deflate, not {encoding[:20]}", 415)
    try:  # the flag allows either kind of header
        data = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(data, BODY_LIMIT + 1)
    except zlib.error:
        raise Refusal(f"the body is not valid {encoding}") from None
    if len(data) > BODY_LIMIT:
        raise _too_large()
    return data
