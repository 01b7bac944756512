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
_CONTAINER_MARKS = ("/.dockerenv", "/run/.containerenv")


def how_to_mend(backend: str) -> str | None:
    if backend == "bubblewrap":
        return _missing({"bwrap": "bubblewrap"}) or _allow_namespaces()
    if backend == "landlock":
        return "use Linux 5.13 or later, with `landlock` among the kernel's security modules"
    if backend != "srt":
        return None
    if not (shutil.which("srt") and shutil.which("node")):
        return "install Node.js, then run `npm install -g @anthropic-ai/sandbox-runtime`"
    if sys.platform == "darwin":
        return "update it: `npm install -g @anthropic-ai/sandbox-runtime`"
    packages = {"bwrap": "bubblewrap", "socat": "socat", "rg": "ripgrep"}
    return _missing(packages) or _allow_namespaces()


def _missing(packages: dict[str, str]) -> str | None:
    absent = " ".join(name for program, name in packages.items() if not shutil.which(program))
    return f"install {absent}, as with `sudo apt install {absent}`" if absent else None


def _allow_namespaces() -> str:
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
