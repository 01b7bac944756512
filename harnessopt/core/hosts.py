"""An entry of `sandbox.hosts`."""

import ipaddress
import re
from dataclasses import dataclass
from typing import Self

_ENTRY = re.compile(r"(?P<name>\[[0-9a-f:.]+\]|(\*\.)?([\w-]+\.)*[\w-]+)\.?(:(?P<port>\d{1,5}))?")
_WEB_PORTS = (80, 443)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True)
class Host:
    name: str
    port: int | None = None

    @classmethod
    def parse(cls, entry: str) -> Self:
        found = _ENTRY.fullmatch(entry.lower()) if entry.isascii() and len(entry) < 262 else None
        if not found:
            raise ValueError(
                f"{entry[:60]!r} is not a host; write `name`, `*.name` or `name:port`, "
                "in ASCII, with no scheme or path"
            )
        host = cls(found["name"].strip("[]"), int(found["port"]) if found["port"] else None)
        if host.port is not None and not 0 < host.port < 65536:
            raise ValueError(f"{entry!r}: a port is from 1 to 65535")
        if host.local and (host.port or 0) < 1024:
            raise ValueError(f"{entry!r}: give one port, of 1024 or more, as in localhost:5432")
        numeric = ":" in host.name or host.name.rpartition(".")[2].isdigit()
        if numeric and not host.local and not is_remote(host.name):
            raise ValueError(
                f"{entry!r} is not the address of another machine; for this one, "
                "write localhost:PORT"
            )
        return host

    @property
    def local(self) -> bool:
        return self.name in _LOOPBACK

    def covers(self, name: str, port: int) -> bool:
        name = name.lower().removesuffix(".")
        named = name.endswith(self.name[1:]) if self.name[0] == "*" else name == self.name
        return named and port in ((self.port,) if self.port else _WEB_PORTS)


def is_remote(address: str) -> bool:
    """Whether an IP address is another machine's.

    Loopback is not, nor is link-local, where clouds serve credentials.
    """
    try:
        parsed = ipaddress.ip_address(address)
    except ValueError:
        return False
    ip = getattr(parsed, "ipv4_mapped", None) or parsed
    special = ip.is_loopback, ip.is_link_local, ip.is_unspecified, ip.is_multicast, ip.is_reserved
    return not any(special)
