"""The command that runs a commit's tests."""

import re
import shlex
from collections.abc import Mapping

from harnessopt.envs.workspace.folder import Entry
from harnessopt.envs.workspace.tampering import is_test_file
from harnessopt.suites.from_git.changes import Change, Dropped

_JAVASCRIPT = re.compile(r"\.[cm]?[jt]sx?$")
_NODE_RUNNERS = {
    "vitest": "node_modules/.bin/vitest run --reporter=verbose {files}",
    "jest": "node_modules/.bin/jest --verbose {files}",
    "mocha": "node_modules/.bin/mocha --reporter tap {files}",
}


def test_command(
    change: Change, files: Mapping[str, Entry], given: str | None, has_pytest: bool
) -> str:
    """The command for a change's tests. In a `given` one, `{files}` is the changed test files."""
    changed = [path for path in change.tests if path not in change.removed]
    tests = list(filter(is_test_file, changed))
    tests = tests or [path for path in changed if _JAVASCRIPT.search(path) or path.endswith(".rs")]
    if given:
        # Without -v, unittest names no test that passes.
        command = re.sub(r"(-m unittest\b(?: discover)?)(?!.* -v\b)", r"\1 -v", given)
        tests = tests or changed
    elif python := [path for path in tests if path.endswith(".py")]:
        runner = "pytest -q --tb=short" if has_pytest else "unittest -v"
        command, tests = f"python -m {runner} {{files}}", python
    else:
        command = _other_command(tests, files)
    words = shlex.join(f"./{path}" if path.startswith("-") else path for path in tests)
    return command.replace("{files}", words)


def _other_command(tests: list[str], files: Mapping[str, Entry]) -> str:
    if any(map(_JAVASCRIPT.search, tests)):
        manifest = files.get("package.json", Entry(b"")).data
        known = (line for name, line in _NODE_RUNNERS.items() if f'"{name}"'.encode() in manifest)
        return next(known, "node --test --test-reporter=tap {files}")
    if "go.mod" in files and any(path.endswith(".go") for path in tests):
        return "go test ./..."
    if "Cargo.toml" in files and any(path.endswith(".rs") for path in tests):
        return "cargo test --offline --no-fail-fast"
    raise Dropped("it is not clear how to run its tests (--test-command)")
