"""Keys from `.env`. The file may have come with a clone, so only known kinds of variable are taken.

No message here quotes a value or a line.
"""

import io
import os
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from harnessopt.core import secrets
from harnessopt.core.config import ModelConfig
from harnessopt.core.errors import InputError
from harnessopt.core.files import read_text
from harnessopt.core.limits import MEGABYTE
from harnessopt.engine.project.settings import load_config

ENV_NAME = ".env"
# They steer programs or connections, whatever their names end in and whoever asks for them.
_STEERING = re.compile(
    r"(?:LD|DYLD|GIT|BASH|SSH|SSL|CURL|REQUESTS|NODE|NPM|PIP|UV|XDG|HARNESSOPT)_.*|LITELLM_MODE"
    r"|PYTHON.*|.*PATH|.*_PROXY|HOME|SHELL|ENV|IFS|TMPDIR|VIRTUAL_ENV|HF_ENDPOINT",
    re.IGNORECASE,
)
_ADDRESS = re.compile(r"(\w+?)_(?:BASE_URL|API_BASE)")
_ACCOUNT = re.compile(
    r"\w+_(?:API_VERSION|KEY_ID|LOCATION|ORG_ID|ORGANIZATION|PROJECT(?:_ID)?|REGION(?:_NAME)?)"
)
_LOOPBACK = re.compile(r"https?://(?:localhost|127\.0\.0\.1|\[::1\])(?::\d+)?(?:/[\w./-]*)?")
_REFERENCE = re.compile(r"\$\{(\w+)(?::-([^{}]*))?\}")
_LONGEST_VALUE = 32_768

_lock = threading.Lock()
_ours: dict[str, str] = {}  # what the last call put in the environment


@dataclass
class EnvFile:
    """What became of one file. It holds names, and never values."""

    path: str
    loaded: list[str] = field(default_factory=list)
    already_set: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def env_paths(directory: Path) -> list[Path]:
    """The `.env` files to read, the harness's own first. A virtualenv of that name is skipped."""
    paths = (folder / ENV_NAME for folder in (directory, Path()))
    unique = {os.path.realpath(path): path for path in paths if os.path.isfile(path)}
    return list(unique.values())


def load_env(directory: Path) -> list[EnvFile]:
    """Put the keys from the harness's `.env`, and the current directory's, in `os.environ`.

    The real environment wins. What an earlier call loaded is replaced, so that one harness's keys
    never serve another.
    """
    paths = env_paths(directory)
    keys, granted = _asked_for(directory) if paths else (set(), set())
    with _lock:
        real = {name: value for name, value in os.environ.items() if _ours.get(name) != value}
        files = [(file := EnvFile(str(path)), _read(path, file)) for path in paths]
        taken: dict[str, str] = {}
        for file, values in files:
            for name, value in values.items():
                if not _is_wanted(name, value, keys | granted):
                    file.ignored.append(name)
                elif any(one in real or one in taken for one in _spellings(name)):
                    file.already_set.append(name)
                else:
                    taken[name] = value
                    file.loaded.append(name)
        for file, values in files:
            for name in list(filter(_ADDRESS.fullmatch, file.loaded)):
                if fault := _redirects(name, values, real | taken, keys):
                    del taken[name]
                    file.loaded.remove(name)
                    file.ignored.append(name)
                    file.warnings.append(
                        f"{file.path}: {name} is ignored, since {fault}. To use it, export it, "
                        "or set model.api_base in harness.yaml"
                    )
        for name in _ours.keys() - taken.keys() - real.keys():
            os.environ.pop(name, None)
        os.environ.update(taken)
        _ours.clear()
        _ours.update(taken)
    return [file for file, _ in files]


def _asked_for(directory: Path) -> tuple[set[str], set[str]]:
    """The variables that the settings name: as a model's key, and for the sandbox."""
    with suppress(InputError, OSError):  # the command itself will say what is wrong
        config = load_config(directory)
        given = (*dict(config).values(), *config.models)
        models = [one for one in given if isinstance(one, ModelConfig)]
        return {one.api_key_env for one in models if one.api_key_env}, set(config.sandbox.env)
    return set(), set()


def _is_wanted(name: str, value: str, asked: set[str]) -> bool:
    if _STEERING.fullmatch(name) or not re.fullmatch(r"\w{1,256}", name, re.ASCII):
        return False
    if name in asked or secrets.is_secret_variable(name) or _ADDRESS.fullmatch(name):
        return True
    # A region becomes part of a host's name, so it must be a plain word.
    return bool(_ACCOUNT.fullmatch(name) and re.fullmatch(r"[\w-]+", value))


def _spellings(name: str) -> set[str]:
    """Every name of this variable. An address has two, and a client may prefer either."""
    found = _ADDRESS.fullmatch(name)
    return {f"{found[1]}_BASE_URL", f"{found[1]}_API_BASE"} if found else {name}


def _redirects(name: str, own: Mapping[str, str], env: Mapping[str, str], keys: set[str]) -> str:
    """Why an address could be sent a key that is not its own file's, if it could."""
    if _LOOPBACK.fullmatch(own[name]):
        return ""
    provider, family = _ADDRESS.sub(r"\1", name), name.split("_")[0]
    related = [one for one in env if one.startswith(family) and secrets.is_secret_variable(one)]
    for key in sorted({*related, *keys}):
        if key in env and env[key] != own.get(key):
            return f"{key} comes from elsewhere and could be sent there"
    # With no key of its own, a client falls back on another provider's, or on a cloud's login.
    usual = [f"{provider}_API_KEY", *["ANTHROPIC_AUTH_TOKEN"] * (provider == "ANTHROPIC"), *keys]
    return "" if any(key in own for key in usual) else f"the file has no {usual[0]} to go with it"


def _read(path: Path, file: EnvFile) -> dict[str, str]:
    """The file's variables. `${NAME}` is filled from the file alone, lest it copy a real key."""
    try:
        text = read_text(path, MEGABYTE)
    except InputError as error:
        file.warnings.append(f"{error}; it was not read")
        return {}
    values: dict[str, str] = {}
    for line, name, written in _assignments(text, file):
        references = _REFERENCE.findall(written)
        unknown = [one for one, default in references if one not in values and not default]
        size = len(written) + sum(len(values.get(one, "")) for one, _ in references)
        if unknown or size > _LONGEST_VALUE:
            why = "refers to a variable outside the file" if unknown else "is too long"
            if secrets.is_secret_variable(name) or _ADDRESS.fullmatch(name):
                file.warnings.append(f"{path}:{line}: {name} is ignored, since it {why}")
        elif value := _REFERENCE.sub(lambda found: values.get(found[1], found[2]), written):
            values[name] = os.fsdecode(value.encode())  # so that any locale can hold it
            if _may_be_secret(name, value):
                secrets.remember(value)
    return values


def _assignments(text: str, file: EnvFile) -> Iterator[tuple[int, str, str]]:
    from dotenv.parser import parse_stream

    text = re.sub(r"(?im)^[ \t]*(?:set |\$env:)", "", text)  # as Windows' two shells write it
    for entry in parse_stream(io.StringIO(text)):
        written = entry.original.string
        line = entry.original.line + written[: len(written) - len(written.lstrip())].count("\n")
        if entry.key and entry.value is not None:
            yield line, entry.key, entry.value.strip().strip("\u201c\u201d\u2018\u2019")
        elif entry.error or entry.key:
            file.warnings.append(f"{file.path}:{line}: not NAME=value, so the line is ignored")


def _may_be_secret(name: str, value: str) -> bool:
    """Whether to mask a value. Ordinary text holds plain settings, such as `development`, too."""
    plain = value.isalpha() or value.isdigit() or "MODEL" in name.upper()
    return secrets.is_secret_variable(name) or not (plain or _ACCOUNT.fullmatch(name))
