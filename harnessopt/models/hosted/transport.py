"""Posting JSON to a provider and reading its reply, streamed or whole, through any proxy."""

import json
import time
from collections.abc import Mapping
from typing import Any

from harnessopt import __version__
from harnessopt.core.limits import MEGABYTE
from harnessopt.models.hosted.connections import Connections, Incoming, Post
from harnessopt.models.hosted.provider import UNENDING, Provider
from harnessopt.models.hosted.streams import is_stream, whole_body

MAX_BYTES = 32 * MEGABYTE
_STREAM_BLOAT = 4  # each token comes in an envelope of its own
_HEADERS = {
    "accept": "application/json",
    "content-type": "application/json",
    "user-agent": f"harnessopt/{__version__}",
}
_CAUSES = ("limit_source", "error_type", "error_code", "raw")


class Transport:
    """Makes one attempt at a call, and raises `CallFailed` with what went wrong."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._connections = Connections()

    def post(
        self, url: str, headers: Mapping[str, str], body: Mapping[str, Any], seconds: float
    ) -> dict[str, Any]:
        provider = self._provider
        try:
            answer, data = self._send(url, headers, body, seconds)
            given = _read(data) if (succeeded := 200 <= answer.status < 300) else {}
        except Exception as error:  # of the network, of TLS, or of a body that is no JSON
            raise provider.failure(error) from None
        if not succeeded:
            raise provider.refusal(_reason(answer, data), answer.status, answer.headers)
        if (fault := given.get("error")) and not given.get("choices"):
            code = fault.get("code") if isinstance(fault, dict) else None  # a router's upstream's
            status = code if isinstance(code, int) else None
            reason = _reason(answer, json.dumps(given).encode())
            raise provider.refusal(reason, status, answer.headers, answered=False)
        return given

    def close(self) -> None:
        self._connections.close()

    def _send(
        self, url: str, headers: Mapping[str, str], body: Mapping[str, Any], seconds: float
    ) -> tuple[Incoming, bytearray]:
        provider, end, data = self._provider, time.monotonic() + seconds, bytearray()
        deadline, most = provider.deadline(end), MAX_BYTES
        # Another host would be sent any key but the one in `authorization`.
        redirects = not ("x-api-key" in headers or provider.headers)
        named = {k.lower(): v for k, v in {**_HEADERS, **headers, **provider.headers}.items()}
        content = json.dumps(body, separators=(",", ":")).encode()
        post = Post(url, named, content, min(provider.config.timeout, seconds), redirects)
        with self._connections.open(post) as answer:
            for block in answer.blocks:
                data += block
                if b"delta" in block and is_stream(data):  # more of the reply, and no mere ping
                    deadline, most = provider.deadline(end), MAX_BYTES * _STREAM_BLOAT
                if len(data) > most:
                    raise ValueError(f"the reply is over {most // MEGABYTE} MB")
                if time.monotonic() > deadline:
                    raise TimeoutError(UNENDING)
        return answer, data


def _read(data: bytearray) -> dict[str, Any]:
    return whole_body(data) if is_stream(data) else dict(json.loads(data))


def _reason(answer: Incoming, data: bytes | bytearray) -> str:
    try:
        error = json.loads(data)["error"]
        more = error.get("metadata") or error.get("details")  # OpenRouter's, and Anthropic's
        more = more if isinstance(more, dict) else {}
        codes = [error.get("code"), error.get("type"), *map(more.get, _CAUSES)]
        named = ", ".join(dict.fromkeys(str(code) for code in codes if code))
        return str(error["message"]) + (f" ({named})" if named else "")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return f"status {answer.status}: {data.decode('utf-8', 'replace')}"
