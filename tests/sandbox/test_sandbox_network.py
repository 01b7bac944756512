"""Granted ports and hosts. Every address here is a listener that the test itself sets up."""

import json
import shutil
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harnessopt.core.config import Config
from harnessopt.core.errors import HarnessoptError, InputError
from harnessopt.core.hosts import Host, is_remote
from harnessopt.core.settings import parse_settings
from harnessopt.sandbox import choose, proxy
from harnessopt.sandbox.srt import Srt
from tests.contracts.test_sandbox import python, run, sandbox  # noqa: F401

FETCH = """
import http.client, os, urllib.parse, urllib.request
def get(url, data=None):
    try:
        return urllib.request.urlopen(url, data, 20).read().decode()
    except OSError as error:
        return getattr(error, "code", "unreachable")
def tunnel(name, port):
    connection = http.client.HTTPConnection(urllib.parse.urlsplit(os.environ["HTTPS_PROXY"]).netloc)
    connection.set_tunnel(name, port)
    try:
        connection.request("GET", "/tunnel")
        return connection.getresponse().read().decode()
    except OSError:
        return "refused"
"""


class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.heard.append(self.headers["Host"])
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))) or self.path.encode()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def listen():
    servers = []

    def start():
        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Echo))
        server.heard, server.port = [], server.server_address[1]
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def fetch(run, sandbox):  # noqa: F811
    if "addresses" not in sandbox.enforces:
        pytest.skip(f"{sandbox.name} does not confine addresses")

    def fetch(*calls, **grants):
        finished = run(python(f"{FETCH}print({', '.join(calls)})"), **grants)
        assert not finished.failure
        return finished.stdout.split()

    return fetch


@pytest.fixture
def names_lead_here(monkeypatch):
    real = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest: real("127.0.0.1", *rest))


def test_the_granted_ports_are_open_and_no_other(fetch, listen):
    gateway, database, other = listen(), listen(), listen()
    assert fetch(
        f"get('http://127.0.0.1:{gateway.port}/a')",
        f"get('http://localhost:{database.port}/b')",
        f"get('http://127.0.0.1:{other.port}/c')",
        f"len(get('http://127.0.0.1:{gateway.port}', b'x' * 5_000_000))",
        f"*{{get('http://127.0.0.1:{gateway.port}/often') for _ in range(80)}}",
        ports=(gateway.port,),
        hosts=(f"localhost:{database.port}",),
    ) == ["/a", "/b", "unreachable", "5000000", "/often"]
    assert not other.heard


def test_the_proxy_serves_the_granted_hosts_alone(fetch, listen, names_lead_here, monkeypatch):
    monkeypatch.setattr(proxy, "_is_elsewhere", lambda _: True)  # we play the other machine
    site, other = listen(), listen()
    assert fetch(
        f"get('http://API.one.test:{site.port}/a?b')",
        f"get('http://a.b.two.test:{site.port}', b'posted')",
        f"tunnel('api.one.test', {site.port})",
        f"get('http://api.one.test:{other.port}')",
        f"get('http://nottwo.test:{site.port}')",
        f"tunnel('127.0.0.1', {other.port})",
        f"get('http://127.0.0.1:{site.port}')",
        hosts=(f"api.one.test:{site.port}", f"*.two.test:{site.port}"),
    ) == ["/a?b", "posted", "/tunnel", "403", "403", "refused", "unreachable"]
    assert len(site.heard) == 3 and not other.heard


def test_a_granted_name_is_no_way_to_this_machine(fetch, listen, names_lead_here):
    site = listen()
    calls = f"get('http://a.one.test:{site.port}')", f"tunnel('a.one.test', {site.port})"
    assert fetch(*calls, hosts=(f"*.one.test:{site.port}",)) == ["403", "refused"]
    assert not site.heard


def test_what_an_entry_covers():
    assert Host.parse("One.test").covers("one.test.", 443)
    assert not Host.parse("one.test").covers("one.test", 22)
    assert not Host.parse("*.one.test").covers("one.test", 443)
    assert Host.parse("[2001:db8::1]:8080").covers("2001:db8::1", 8080)
    assert is_remote("192.0.2.1")
    assert not any(
        map(is_remote, ["127.8.8.8", "::ffff:127.8.8.8", "169.254.7.7", "fe80::7", "::"])
    )


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("https://one.test/v1", "no scheme or path"),
        ("*", "is not a host"),
        ("one.test:99999", "from 1 to 65535"),
        ("localhost", "localhost:5432"),
        ("0.0.0.0:8000", "write localhost:PORT"),
    ],
)
def test_a_bad_host_is_refused_with_its_line(entry, cause):
    text = f"sandbox:\n  hosts:\n    - one.test\n    - '{entry}'\n"
    with pytest.raises(InputError, match=f"harness.yaml:4: sandbox.hosts: .*{cause}"):
        parse_settings(Config, text, "harness.yaml")


def test_only_none_may_skip_confining_addresses():
    with pytest.raises(HarnessoptError, match=r"cannot confine addresses.*use --sandbox"):
        choose.choose_sandbox("landlock", network=True)
    assert choose.choose_sandbox("none", network=True).name == "none"


def test_the_profile_that_srt_writes_for_macos(tmp_path, monkeypatch):
    """Node is told that it is on a Mac. Only a Mac could show that the profile works."""
    if not (shutil.which("srt") and (node := shutil.which("node"))):
        pytest.skip("srt is not on PATH")
    pretend = 'data:text/javascript,Object.defineProperty(process,"platform",{value:"darwin"})'
    (tmp_path / "node").write_bytes(f"#!/bin/sh\nexec {node} --import '{pretend}' \"$@\"".encode())
    (tmp_path / "node").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setattr(sys, "platform", "darwin")
    work, read, hidden = (tmp_path.resolve() / name for name in ("work", "read", "read/answers"))
    for folder in (work, read, hidden):
        folder.mkdir()
    line = Srt().wrap(["my", "command"], [work], [read], [hidden], [4001, 4002])
    profile = line[line.index("-p") + 1]
    assert line[-2:] == ["my", "command"] and "(deny default" in profile
    assert [rule for rule in profile.splitlines() if "network" in rule and " ip " in rule] == [
        f'(allow network-outbound (remote ip "localhost:{port}"))' for port in (4001, 4002)
    ]
    assert "(allow network*)" not in profile
    denied, allowed = (f"(subpath {json.dumps(str(path))})" for path in ("/", read))
    hidden_again = f"(deny file-read*\n  (subpath {json.dumps(str(hidden))})"
    assert profile.index(denied) < profile.index(allowed) < profile.index(hidden_again)
