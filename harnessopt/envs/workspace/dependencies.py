"""Telling a package that this machine lacks from a module that the agent failed to write."""

import json
import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress

from harnessopt.core.limits import parse_toml
from harnessopt.envs.box import Box
from harnessopt.envs.workspace.folder import Entry
from harnessopt.envs.workspace.spec import Spec
from harnessopt.envs.workspace.tampering import belongs_to_tests

_PYTHON = re.compile(r"ModuleNotFoundError: No module named '(\w+)'")
_NODE = re.compile(r"Cannot find (?:module|package) '((?:@[\w.-]+/)?\w[\w.-]*)['/]")
_REQUIREMENTS = re.compile(r"(^|/)[^/]*requirements[^/]*(/[^/]+)?\.(txt|in)$")
_ABSENT = 3  # a probe's status; a crash gives 1
_PYTHON_PROBE = (
    f"import sys, importlib.util as u; sys.exit(0 if u.find_spec(sys.argv[1]) else {_ABSENT})"
)
_NODE_PROBE = (
    "try { require.resolve(process.argv[1]) } "
    f"catch (error) {{ if (error.code == 'MODULE_NOT_FOUND') process.exit({_ABSENT}) }}"
)


def named_as_missing(output: str) -> bool:
    """Whether the output says that Python or Node could not find a module."""
    return bool(_PYTHON.search(output) or _NODE.search(output))


def missing_package(
    output: str, start: Mapping[str, Entry], task: str, spec: Spec, box: Box
) -> str | None:
    """A package that the tests could not import, and that the project needed before the agent came.

    `start` holds the project's files as they were then. The agent's code could print the same
    complaint, so the package is also looked for.
    """
    paths = (*start, spec.answer_file or "")
    own = {part.partition(".")[0] for path in paths for part in path.split("/")}
    declared = {_plain(name) for path, entry in start.items() for name in _declared(path, entry)}
    python = next((w for w in spec.verify_words if re.search(r"(^|/)python[\d.]*$", w)), "python")
    suspects = {name: [python, "-c", _PYTHON_PROBE] for name in _PYTHON.findall(output)}
    suspects |= {name: ["node", "-e", _NODE_PROBE] for name in _NODE.findall(output)}
    for name, probe in suspects.items():
        # To write that module, or to do without it, may be the task.
        if name in own or re.search(rf"(?i)(?<!\w){re.escape(name)}(?!\w)", task):
            continue
        if not (_plain(name) in declared or _is_imported(name, start)):
            continue
        if box.run(shlex.join([*probe, name]), seconds=30, fresh=True).status == _ABSENT:
            return str(name)
    return None


def _is_imported(name: str, start: Mapping[str, Entry]) -> bool:
    """Whether the project's own code imports it. A test also imports what is yet to be written."""
    word = re.escape(name.encode())
    statement = re.compile(
        rb"(?m)^\s*(?:from|import)\s+%b\b|(?:require\(|from |import )['\"]%b['\"/]" % (word, word)
    )
    return any(
        statement.search(entry.data)
        for path, entry in start.items()
        if re.search(r"\.(py|[cm]?[jt]sx?)$", path) and not belongs_to_tests(path)
    )


def _declared(path: str, entry: Entry) -> Iterator[str]:
    """The names of the packages that this file lists, if it is a manifest."""
    name, lines = posixpath.basename(path), []
    with suppress(ValueError, AttributeError, TypeError, RecursionError):
        if name == "package.json":
            manifest = json.loads(entry.data)
            yield from (*manifest.get("dependencies", ()), *manifest.get("devDependencies", ()))
        elif name == "pyproject.toml":
            manifest = parse_toml(entry.data.decode("utf-8-sig"))
            project = manifest.get("project", {})
            groups = project.get("optional-dependencies", {}), manifest.get("dependency-groups", {})
            lines += project.get("dependencies", [])
            lines += [line for group in groups for listed in group.values() for line in listed]
        elif _REQUIREMENTS.search(path):
            lines += entry.data.decode("utf-8-sig").splitlines()
    yield from (found[0] for line in lines if (found := re.match(r"\w[\w.-]*", str(line))))


def _plain(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name.lower())
