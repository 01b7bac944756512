"""How to install an optional extra. harnessopt is on no registry, so its name will not do."""

import re
import shlex
import sys
from importlib import metadata
from pathlib import Path

from harnessopt.core.errors import InputError

_ABOVE_PACKAGE = Path(__file__).parents[2]


def install_command(extra: str) -> str:
    """The command that installs an extra into this Python, with the tool that installed us."""
    installed = next(iter(metadata.distributions(name="harnessopt")), None)
    by_uv = installed and (installed.read_text("INSTALLER") or "").strip() == "uv"
    tool = [sys.executable, "-m", "pip", "install"]
    if by_uv:  # its environments have no pip
        tool = ["uv", "pip", "install", "--python", sys.executable]
    if not installed or (_ABOVE_PACKAGE / "harnesses").is_dir():  # a checkout's list may be newer
        return shlex.join([*tool, "-e", f"{_ABOVE_PACKAGE}[{extra}]"])
    marker = re.compile(rf"""extra == ['"]{re.escape(extra)}['"]""")
    needed = [one.split(";")[0].strip() for one in installed.requires or () if marker.search(one)]
    return shlex.join([*tool, *needed])


def missing_extra(extra: str, who: str) -> InputError:
    """The error for a missing extra. `who` is what needs it, such as a flag or a file."""
    return InputError(f"{who} needs the extra harnessopt[{extra}]. Run: {install_command(extra)}")
