"""A command line of the user's, and the installed programs that it names."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from harnessopt.sandbox.programs import installation_of

# Many agents use LiteLLM, which would wait for a price list that it cannot fetch.
CLIENT_SETTINGS = {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
_BEFORE_A_PROGRAM = re.compile(
    r"\w+=.*|-.*|[\d.]+[smh]?|[!{]|env|exec|command|time|timeout|nice|nohup|xargs"
    r"|if|then|elif|else|while|until|do",
    re.DOTALL,
)
_INTERPRETER = re.compile(r"(python|node|ruby|perl|bun|deno|(ba|da|z)?sh)[\d.]*")
_SCRIPT = re.compile(r"/.*\.(py|[cm]?js|ts|rb|pl|sh)")


class ShellCommand:
    def __init__(self, line: str, root: Path, search: str | None = None) -> None:
        self._root, self._search = root, search
        self._named = list(_programs_in(line))
        # The original is out of reach, and is not the candidate.
        inside = any(name.startswith(f"{root}/") for name in self._named)
        self.line = line.replace(f"{root}/", "./") if inside else line

    @cached_property
    def programs(self) -> list[Path]:
        """The programs that it names and that are installed outside the project."""
        found = (
            name if "/" in name else shutil.which(name, path=self._search) for name in self._named
        )
        paths = (Path(os.path.expanduser(name)) for name in filter(None, found))
        outside = (p for p in paths if p.is_absolute() and not p.is_relative_to(self._root))
        return [path for path in dict.fromkeys(outside) if path.is_file()]

    @cached_property
    def installations(self) -> list[Path]:
        """The paths that those programs need to read in the sandbox."""
        needed = (path for program in self.programs for path in installation_of(program))
        return [path for path in needed if not self._root.is_relative_to(path.resolve())]


def _programs_in(line: str) -> Iterator[str]:
    """Each word that is run, and each script that an interpreter is given. Never a mere argument.

    This is no parser of the shell. What it misses can be granted in `sandbox.read`.
    """
    words = shlex.shlex(line, posix=True, punctuation_chars=";&|()\n")
    words.whitespace, words.whitespace_split, words.commenters = " \t\r", True, ""
    expecting = "program"
    try:
        for word in words:
            if word and not word.strip(";&|()\n"):
                expecting = "program"
            elif expecting == "program" and not _BEFORE_A_PROGRAM.fullmatch(word):
                yield word
                expecting = "script" if _INTERPRETER.fullmatch(os.path.basename(word)) else ""
            elif expecting == "script" and not word.startswith("-"):
                yield from [word] if _SCRIPT.fullmatch(word) else []
                expecting = ""
    except ValueError:  # an odd quote, as in a here-document
        return
