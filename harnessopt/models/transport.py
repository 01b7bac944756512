"""Posting JSON to a provider and reading its reply, streamed or whole, through any proxy."""

import json
import os
import threading
import time
from collections import deque
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from harnessopt import __version__
from harnessopt.core.limits import MEGABYTE
from harnessopt.models.provider import UNENDING, Provider
from harnessopt.models.streams import is_stream, whole_body

if TYPE_CHECKING:
    from ssl import SSLContext

    import httpx

MAX_BYTES = 32 * MEGABYTE
_STREAM_BLOAT = 4  # each token comes in an envelope of its own
_HEADERS = {
    "accept": "application/json",
    "content-type": "application/json",
    "user-agent": f"harnessopt/{__version__}",
}
_CAUSES = ("limit_source", "error_type", "error_code", "raw")
_loading = threading.Lock()


class Transport:
    """A client for each call in flight, as one client polls all its connections on every call."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._idle: deque[httpx.Client] = deque()

    def post(
        self, url: str, headers: Mapping[str, str], body: Mapping[str, Any], seconds: float
    ) -> dict[str, Any]:
        provider = self._provider
        try:
            answer, data = self._send(url, headers, body, seconds)
            given = _read(data) if answer.is_success else {}
        except Exception as error:  # of the network, of TLS, or of a body that is no JSON
            raise provider.failure(error) from None
        if not answer.is_success:
            raise provider.refusal(_reason(answer, data), answer.status_code, answer.headers)
        if (fault := given.get("error")) and not given.get("choices"):
            code = fault.get("code") if isinstance(fault, dict) else None  # a router's upstream's
            status = code if isinstance(code, int) else None
            reason = _reason(answer, json.dumps(given).encode())
            raise provider.refusal(reason, status, answer.headers, answered=False)
        return given

    def close(self) -> None:
        idle, self._idle = self._idle, deque()
        for client in list(idle):
            client.close()

    def _send(
        self, url: str, headers: Mapping[str, str], body: Mapping[str, Any], seconds: float
    ) -> tuple["httpx.Response", bytearray]:
        provider, end, data = self._provider, time.monotonic() + seconds, bytearray()
        deadline, most = provider.deadline(end), MAX_BYTES
        # Another host would be sent any key but the one in `authorization`.
        redirects = not ("x-api-key" in headers or provider.headers)
        try:
            client = self._idle.pop()
        except IndexError:
            client = _client()
        try:
            with client.stream(
                "POST",
                _parsed(url),
                content=json.dumps(body, separators=(",", ":")),
                headers={**headers, **provider.headers},
                timeout=min(provider.config.timeout, seconds),
                follow_redirects=redirects,
            ) as answer:
                for block in answer.iter_bytes():
                    data += block
                    if b"delta" in block and is_stream(data):  # more of the reply, and no mere ping
                        deadline, most = provider.deadline(end), MAX_BYTES * _STREAM_BLOAT
                    if len(data) > most:
                        raise ValueError(f"the reply is over {most // MEGABYTE} MB")
                    if time.monotonic() > deadline:
                        raise TimeoutError(UNENDING)
            return answer, data
        finally:
            self._idle.append(client)


def _read(data: bytearray) -> dict[str, Any]:
    return whole_body(data) if is_stream(data) else dict(json.loads(data))


def _client() -> "httpx.Client":
    with _loading:  # or each thread would read all the certificates
        import httpx

        return httpx.Client(headers=_HEADERS, verify=_certificates(os.environ.get("SSL_CERT_FILE")))


@cache
def _parsed(url: str) -> "httpx.URL":
    import httpx

    return httpx.URL(url)


@cache
def _certificates(file: str | None) -> "SSLContext":
    import httpx

    return httpx.create_ssl_context(trust_env=not file or os.path.exists(file))


def _reason(answer: "httpx.Response", data: bytes | bytearray) -> str:
    try:
        error = json.loads(data)["error"]
        more = error.get("metadata") or error.get("details")  # OpenRouter's, and Anthropic's
        more = more if isinstance(more, dict) else {}
        codes = [error.get("code"), error.get("type"), *map(more.get, _CAUSES)]
        named = ", ".join(dict.fromkeys(str(code) for code in codes if code))
        return str(error["message"]) + (f" ({named})" if named else "")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return f"status {answer.status_code}: {data.decode('utf-8', 'replace')}"
