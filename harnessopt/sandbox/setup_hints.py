"""What to do about a backend that fails its self-test."""

import shutil
import sys
from pathlib import Path

_NAMESPACE_SETTINGS = (
    (
        "kernel/apparmor_restrict_unprivileged_userns",
        "1",
        "AppArmor keeps user namespaces from bubblewrap, as on Ubuntu 24.04 and later: save "
        "`abi <abi/4.0>, profile bwrap /usr/bin/bwrap flags=(unconfined) { userns, }` as "
        "/etc/apparmor.d/bwrap, then run `sudo systemctl reload apparmor`",
    ),
    (
        "kernel/unprivileged_userns_clone",
        "0",
        "allow user namespaces: `sudo sysctl kernel.unprivileged_userns_clone=1`",
    ),
    (
        "user/max_user_namespaces",
        "0",
        "allow user namespaces: `sudo sysctl user.max_user_namespaces=15000`",
    ),
)
_SRT = "@anthropic-ai/sandbox-runtime@0.0.78"
_CONTAINER_MARKS = ("/.dockerenv", "/run/.containerenv")


def how_to_mend(backend: str) -> str | None:
    """What the user can do to make this backend work here, if we know."""
    if backend == "bubblewrap":
        return _mend_bubblewrap()
    if backend == "landlock":
        return "use Linux 5.13 or later, with `landlock` among the kernel's security modules"
    if backend != "srt":
        return None
    if not (shutil.which("srt") and shutil.which("node")):
        return f"install Node.js 20.11 or later, then run `npm install -g {_SRT}`"
    update = f"install the version that was tested: `npm install -g {_SRT}`"
    return update if sys.platform == "darwin" else f"{_mend_bubblewrap()}; or else {update}"


def _mend_bubblewrap() -> str:
    if not shutil.which("bwrap"):
        return "install bubblewrap, as with `sudo apt install bubblewrap`"
    if any(Path(mark).exists() for mark in _CONTAINER_MARKS):
        return (
            "a container's default seccomp profile blocks user namespaces: start it with "
            "`--security-opt seccomp=unconfined --security-opt apparmor=unconfined "
            "--security-opt systempaths=unconfined`"
        )
    for name, blocking, advice in _NAMESPACE_SETTINGS:
        setting = Path("/proc/sys", name)
        if setting.exists() and setting.read_text("ascii").strip() == blocking:
            return advice
    return "allow user namespaces, so that `bwrap --unshare-all --ro-bind / / true` succeeds"
