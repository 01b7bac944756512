"""What a sandbox is, and what a command inside one is given."""

import os
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from harnessopt.core.hosts import Host
from harnessopt.sandbox.process import Finished, Limits, Signal, run_process

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")
_SYSTEM_SETTINGS = (
    "alternatives",
    "ld.so.cache",
    "localtime",
    "passwd",
    "group",
    "hosts",
    "nsswitch.conf",
    "ssl/openssl.cnf",
    "ssl/certs",
    "ssl/cert.pem",
)
_BUNDLED_SUITES = Path(__file__).parents[1] / "examples"


class Sandbox(Protocol):
    name: str
    enforces: frozenset[str]  # of "files", "network" and "addresses"

    def wrap(
        self, argv: list[str], writable: Sequence[Path], readable: Sequence[Path]
    ) -> list[str]:
        """A command line that runs `argv` with access to these paths alone."""


@dataclass(frozen=True)
class Grants:
    read: tuple[Path, ...] = ()
    hidden: tuple[Path, ...] = ()  # unreadable even inside a readable folder
    private: tuple[Path, ...] = ()  # unreadable unless granted, though under a system folder
    env: Mapping[str, str] = field(default_factory=dict)
    limits: Limits = field(default_factory=Limits)
    write: tuple[Path, ...] = ()  # beside the work folder and the home
    ports: tuple[int, ...] = ()  # listeners on our 127.0.0.1, found at the same address inside
    hosts: tuple[str, ...] = ()  # `name`, `*.name` or `name:port`


def run_sandboxed(
    sandbox: Sandbox,
    command: str,
    folder: Path,
    grants: Grants,
    stopping: Signal | None = None,
    stdin: bytes = b"",
    home: Path | None = None,
) -> Finished:
    """Run by `sh -c` in `folder`, with a scratch home and none of our environment."""
    system = map(Path, (*_SYSTEM, *(f"/etc/{name}" for name in _SYSTEM_SETTINGS)))
    hidden = [path.resolve() for path in (*grants.hidden, _BUNDLED_SUITES)]
    private = [path.resolve() for path in grants.private if path.parent != path]
    granted = dict.fromkeys([Path(sys.prefix), Path(sys.base_prefix), *grants.read])
    readable = [part for path in system for part in _without(path, hidden + private)]
    readable += [part for path in granted for part in _without(path, hidden)]
    search = [os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)]
    with ExitStack() as stack:
        scratch = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="harnessopt-", ignore_cleanup_errors=True)
        )
        if not home:
            (home := Path(scratch, "home")).mkdir()
        env = {
            "PATH": os.pathsep.join(search),
            "HOME": str(home),
            "TMPDIR": str(home),
            "LANG": "C.UTF-8",
            "PYTHONUTF8": "1",
            "PYTHONDONTWRITEBYTECODE": "1",
            **grants.env,
        }
        argv = ["/bin/sh", "-c", command]
        if (grants.ports or grants.hosts) and "addresses" in sandbox.enforces:
            from harnessopt.sandbox import proxy, relay

            hosts = [Host.parse(entry) for entry in grants.hosts]
            ports = {*grants.ports, *(host.port or 0 for host in hosts if host.local)}
            if remote := [host for host in hosts if not host.local]:
                ports.add(port := stack.enter_context(proxy.proxying(remote)))
                env |= proxy.proxy_settings(port)
            door = Path(scratch, "door")
            argv = stack.enter_context(relay.forwarding(sorted(ports), door)) + argv
            readable += [relay.DOORWAY, door]
        argv = sandbox.wrap(argv, [folder, home, *grants.write], readable)
        return run_process(argv, folder, env, grants.limits, stopping, stdin)


def _without(path: Path, hidden: Sequence[Path]) -> Iterator[Path]:
    """The fewest paths that cover `path` and leave out the hidden ones."""
    real = path.resolve()
    if not real.exists() or any(real.is_relative_to(secret) for secret in hidden):
        return
    if not any(secret.is_relative_to(real) and secret.exists() for secret in hidden):
        yield path
        return
    for child in sorted(path.iterdir()):
        if not child.is_symlink():  # a link may lead out of what was granted
            yield from _without(child, hidden)
