"""The Ray actor around a worker. It travels by value, to a node that may lack harnessopt."""

import hashlib
import socket
import sys
import threading
from pathlib import Path
from typing import Any

import ray


def installed_version() -> str:
    """With a digest of the code, since two checkouts can differ under one number."""
    try:
        import harnessopt
    except ImportError:
        return "not installed"
    package, code = Path(harnessopt.__file__).parent, hashlib.sha256()
    for file in sorted(package.rglob("*.py")):
        if file.relative_to(package).parts[0] != "examples":  # only a wheel has them
            code.update(file.read_bytes())
    return f"{harnessopt.__version__} ({code.hexdigest()[:8]})"


class RayActor:
    def open(self, version: str, bundle: list[Any]) -> str | None:
        """Returns why it cannot work, if it cannot. The bundle is fetched once it can be read."""
        name = f"the Ray worker on {socket.gethostname()}"
        if (own := installed_version()) != version:
            return (
                f"harnessopt is {version} here and {own} for {name}; install the same one for "
                f"{sys.executable} on every node"
            )
        try:
            from harnessopt.evaluate.ray.worker import RayWorker

            self._worker = RayWorker(ray.get(bundle[0]))
        except Exception as error:
            return f"{name} cannot start: {error}"
        return None

    def live(self) -> None:
        """Never returns, so its failure tells the driver at once that this process is gone."""
        threading.Event().wait()

    def call(self, method: str, *arguments: Any) -> Any:
        return getattr(self._worker, method)(*arguments)
