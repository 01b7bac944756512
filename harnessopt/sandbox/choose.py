"""Choosing a sandbox by testing it on this machine."""

import shutil
import sys
from collections.abc import Callable

from harnessopt.core.errors import HarnessoptError
from harnessopt.core.registry import find
from harnessopt.core.result import Result
from harnessopt.sandbox.base import Sandbox
from harnessopt.sandbox.bubblewrap import Bubblewrap
from harnessopt.sandbox.landlock import Landlock
from harnessopt.sandbox.selftest import self_test
from harnessopt.sandbox.setup_hints import how_to_mend
from harnessopt.sandbox.srt import Srt
from harnessopt.sandbox.unconfined import Unconfined

BACKENDS: dict[str, Callable[[], Sandbox]] = {
    "bubblewrap": Bubblewrap,
    "landlock": Landlock,
    "srt": Srt,
    "none": Unconfined,
}
_NO_ADDRESSES = "it cannot confine addresses, which a gateway runtime or sandbox.hosts needs"
_NOTES = {"landlock": "refuses gateway runtimes and sandbox.hosts", "srt": "no Mac has tried it"}


def _automatic() -> tuple[str, ...]:
    return ("srt",) if sys.platform == "darwin" else ("bubblewrap", "landlock")


def choose_sandbox(name: str = "auto", *, network: bool = False) -> Sandbox:
    """The first backend that passes its self-test.

    With `network`, it must be able to let some addresses through and no others.
    """
    faults = []
    for option in _automatic() if name == "auto" else (name,):
        sandbox = find("sandbox", option, BACKENDS)()
        if network and option != "none" and "addresses" not in sandbox.enforces:
            other = "" if name == "auto" else f"; use --sandbox {_automatic()[0]}"
            faults.append(f"{option}: {_NO_ADDRESSES}{other}.")
        elif fault := self_test(sandbox):
            mend = how_to_mend(option)
            faults.append(f"{option}: {fault}." + (f" To mend it, {mend}." if mend else ""))
        else:
            return sandbox
    raise HarnessoptError(
        f"no sandbox works here. {' '.join(faults)} "
        "To run the command unconfined, pass --sandbox none."
    )


class SandboxReport(Result):
    """One backend's self-test."""

    name: str
    works: bool
    fault: str | None
    enforces: list[str]
    mend: str | None  # what the user can do about the fault
    note: str | None


def sandbox_report() -> list[SandboxReport]:
    """The self-test of each backend that `auto` tries here, in order, then srt's if installed."""
    report = []
    for name in dict.fromkeys([*_automatic(), *(["srt"] if shutil.which("srt") else [])]):
        sandbox = BACKENDS[name]()
        fault = self_test(sandbox)
        report.append(
            SandboxReport(
                name=name,
                works=not fault,
                fault=fault,
                enforces=sorted(sandbox.enforces),
                mend=how_to_mend(name) if fault else None,
                note=_NOTES.get(name),
            )
        )
    return report
