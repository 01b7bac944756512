"""Posting JSON to a provider, through the proxies and certificates that the environment names."""

import json
import os
import threading
from collections import deque
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from harnessopt import __version__
from harnessopt.models.provider import Provider

if TYPE_CHECKING:
    from ssl import SSLContext

    import httpx

_HEADERS = {
    "accept": "application/json",
    "content-type": "application/json",
    "user-agent": f"harnessopt/{__version__}",
}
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
            answer = self._send(url, headers, body, min(provider.config.timeout, seconds))
            given = dict(answer.json()) if answer.is_success else {}
        except Exception as error:  # of the network, of TLS, or of a body that is no JSON
            raise provider.failure(error) from None
        if not answer.is_success:
            raise provider.refusal(_reason(answer), answer.status_code, answer.headers)
        if (fault := given.get("error")) and not given.get("choices"):
            code = fault.get("code") if isinstance(fault, dict) else None  # a router's upstream's
            status = code if isinstance(code, int) else None
            raise provider.refusal(_reason(answer), status, answer.headers, answered=False)
        return given

    def close(self) -> None:
        idle, self._idle = self._idle, deque()
        for client in list(idle):
            client.close()

    def _send(
        self, url: str, headers: Mapping[str, str], body: Mapping[str, Any], timeout: float
    ) -> "httpx.Response":
        try:
            client = self._idle.pop()
        except IndexError:
            client = _client()
        try:
            return client.post(
                _parsed(url),
                content=json.dumps(body, separators=(",", ":")),
                headers=headers,
                timeout=timeout,
                follow_redirects="x-api-key" not in headers,  # another host would be sent that key
            )
        finally:
            self._idle.append(client)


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


def _reason(answer: "httpx.Response") -> str:
    try:
        error = answer.json()["error"]
        code = error.get("code") or error.get("type")
        return str(error["message"]) + (f" ({code})" if code else "")
    except (ValueError, LookupError, TypeError, AttributeError):
        return f"status {answer.status_code}: {answer.text}"
