"""Starting a Ray cluster for one command, or joining the one that the user named."""

import logging
import os
import re
import secrets
import signal
import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

import psutil

from harnessopt.core.errors import HarnessoptError, InputError
from harnessopt.core.extras import missing_extra
from harnessopt.core.files import scratch_folder
from harnessopt.core.limits import MEGABYTE
from harnessopt.core.text import one_line

LOOPBACK = "127.0.0.1"
_ADDRESS = re.compile(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+):(\d{1,5})")
_WAIT_SECONDS = 10
_HTTP2_GREETING, _HTTP2_SETTINGS = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", b"\x04"  # gRPC's opening
_STORE_BYTES = 1024 * MEGABYTE  # for harnesses on their way. Ray would claim 30% of the memory
_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_AUTO_CONNECT": "0",  # or a stray call would join any cluster that it finds
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, it would upload the current folder
    # Given only `_node_ip_address`, Ray swaps loopback for what it learns by probing 8.8.8.8.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_NUM_REDIS_GET_RETRIES": "2",  # tries to reach the head, each of 40 seconds
}


@contextmanager
def connected(address: str | None) -> Iterator[int]:
    """Yields the cluster's CPUs. With no address, it is a new one on this machine."""
    if not find_spec("ray"):
        raise missing_extra("ray", "--executor ray")
    if address is not None:
        _require_reachable(address)
    own = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    own["RAY_worker_niceness"] = "0"  # or a busy machine would push agents past their time limit
    with discreet_ray({} if address else own) as ray, ExitStack() as stack:
        if ray.is_initialized():
            raise HarnessoptError("this process already uses Ray; call ray.shutdown() first")
        try:
            stack.enter_context(_joined(ray, address) if address else _started(ray))
        except Exception as error:
            raise HarnessoptError(_explain(address, error)) from None
        yield int(ray.cluster_resources().get("CPU", 0))


@contextmanager
def discreet_ray(env: dict[str, str]) -> Iterator[Any]:
    """The `ray` module, set so that it and the nodes that it starts contact nobody unasked."""
    settings = _SETTINGS | env
    before = {name: os.environ.get(name) for name in settings}
    os.environ.update(settings)
    try:
        import ray
        from ray._private.authentication_test_utils import reset_auth_token_state

        reset_auth_token_state()  # it keeps the first token that it reads
        with (
            patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),  # if imported before
            # Even with the dashboard and usage statistics off, this would start a process that
            # asks three clouds' metadata addresses where it is. No setting turns that off.
            patch("ray._private.node.Node.start_api_server"),
        ):
            yield ray
    finally:
        for name, value in before.items():
            os.environ.pop(name) if value is None else os.environ.update({name: value})


def _require_reachable(address: str) -> None:
    """Ray itself would retry for minutes."""
    if not (found := _ADDRESS.fullmatch(address)) or int(found[2]) > 65535:
        raise InputError(
            f"--ray-address: give the head node's HOST:PORT, as `ray start --head` prints it, "
            f"not '{one_line(address, 100)}'"
        )
    try:
        with socket.create_connection((found[1].strip("[]"), int(found[2])), _WAIT_SECONDS) as head:
            if os.environ.get("RAY_USE_TLS", "").lower() not in ("1", "true"):
                head.sendall(_HTTP2_GREETING)
                if head.recv(4, socket.MSG_WAITALL)[3:] != _HTTP2_SETTINGS:
                    raise OSError("something else does; Ray's own port is usually 6379")
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise HarnessoptError(f"no Ray cluster answers at {address} ({cause})") from None


def _explain(address: str | None, error: Exception) -> str:
    said = one_line(str(error.__cause__ or error).strip().rpartition("\n")[2], 600)
    if not address:
        return f"Ray could not start: {said}"
    return (
        f"cannot join the Ray cluster at {address}: {said}\nRun this on one of its nodes, with "
        "its versions of Ray and Python, and its token in RAY_AUTH_TOKEN or ~/.ray/auth_token."
    )


@contextmanager
def _joined(ray: Any, address: str, **options: Any) -> Iterator[None]:
    ours = signal.getsignal(signal.SIGTERM)
    # Ray puts the current folder on its workers' import path, and edits land in ours.
    with scratch_folder() as empty:
        try:
            with chdir(empty):
                ray.init(address, logging_level=logging.CRITICAL, log_to_driver=False, **options)
            _restore(ours)
            yield
        finally:
            ray.shutdown()
            _restore(ours)


def _restore(on_terminate: Any) -> None:
    if on_terminate is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, on_terminate)


@contextmanager
def _started(ray: Any) -> Iterator[None]:
    short = "/tmp" if len(tempfile.gettempdir()) > 20 else None  # a socket's path has a limit
    with tempfile.TemporaryDirectory(None, "ray-", short, ignore_cleanup_errors=True) as folder:
        members: list[psutil.Process] = []
        try:
            with _joined(
                ray,
                "local",
                include_dashboard=False,
                num_gpus=0,
                resources={"TPU": 0},  # or it would ask Google's metadata address about them
                object_store_memory=min(_STORE_BYTES, psutil.virtual_memory().total // 10),
                _node_ip_address=LOOPBACK,
                _temp_dir=folder,
            ):
                try:
                    yield
                finally:
                    members += _processes_using(folder)  # while they are still our descendants
        finally:
            for member in {*members, *_processes_using(folder)}:
                with suppress(psutil.Error):
                    member.kill()


def _processes_using(folder: str) -> list[psutil.Process]:
    """Our children that were started with this folder, and theirs."""
    found = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if any(folder in word for word in child.cmdline()):
                found += [child, *child.children(recursive=True)]
    return found
