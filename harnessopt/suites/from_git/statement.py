"""A task's text: enough to solve it, and none of its solution. No model writes it."""

import re
from collections.abc import Iterator, Mapping, Sequence

from harnessopt.core.text import clip
from harnessopt.envs.workspace.folder import Entry
from harnessopt.suites.from_git.changes import Change, is_prose

Files = Mapping[str, Entry]
_NAMES, _TESTS, _MESSAGE_CHARACTERS = 60, 10, 4000
_GIVEAWAYS = re.compile(
    r"^ *(```|~~~)(?s:.*?)(^ *\1.*|\Z)"  # code blocks
    r"|^(diff --git |--- a/|@@ -\d)(?s:.*)"
    r"|^(    |\t)(?![-*] ).*[=(){};].*"
    r"|^(?i:[\w-]+-(by|id|on|to)|harnessopt-[\w-]+|cc|link|see-also|git-svn-id): .*"  # trailers
    r"|^(?i:fixes|closes|resolves|refs?):? +\S*\d\S*( \(.*\))?$"
    r"|^(\(cherry picked from|This reverts commit) .*"
    r"|https?://\S+| ?\(#\d+\)"
    r"|\b(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{7,64}\b",
    re.MULTILINE,
)
_DEFINED = re.compile(
    r"\b(?:def|class|function\*?|fn|struct|enum|trait|interface|type|func(?: \(.*?\))?) +(\w+)"
    r"|^(?:(?:export|pub) )?(?:(?:const|let|var|static) |(?:module\.)?exports\.)?(\w+) *[:=]"
    r"|[\"'](--[\w-]+)"
)
_MEMBER = re.compile(r"^\s+(?:self|this)\.(\w+) *[:=]|^ {4,8}(\w+): |^\s+(\w+)=.*,$")
_SOURCE = re.compile(r"\.(pyi?|[cm]?[jt]sx?|go|rs|rb|java|kt|cs|swift|php|[ch](pp)?|cc|sh)$")
_WORD = re.compile(r"--[\w-]+|\w+")


def statement(change: Change, before: Files, after: Files) -> str:
    added = {path: _added(path, before, after) for path in change.code if not is_prose(path)}
    message = _scrubbed(change, [line for lines in added.values() for line in lines])
    tests = "\n".join(_text(after, path) for path in change.tests)
    needed = list(_needed(added, tests, before))[:_NAMES]
    listed = "\n".join(["The tests use these new names:", *needed]) if needed else ""
    return f"Make this change to the project:\n\n{message}\n\n{listed}".strip()


def with_test_names(text: str, tests: Sequence[str]) -> str:
    """Add the tests' names, without their parameters, which may be the expected values."""
    short = (
        re.sub(r"^.*\.py::(\w+::)*|^\S*(::| > |\.(?=test\w*$))", "", test.partition("[")[0])
        for test in tests
    )
    names = list(dict.fromkeys(short))
    more = f", and {len(names) - _TESTS} more" if len(names) > _TESTS else ""
    told = f"\n\nHidden tests will judge it: {', '.join(names[:_TESTS])}{more}"
    return text + told if names else text


def _text(files: Files, path: str) -> str:
    return files[path].data.decode("utf-8", "replace") if path in files else ""


def _added(path: str, before: Files, after: Files) -> list[str]:
    old = set(_text(before, path).splitlines())
    return [line for line in _text(after, path).splitlines() if line not in old and len(line) < 500]


def _scrubbed(change: Change, added: Sequence[str]) -> str:
    message = _GIVEAWAYS.sub("", clip(change.commit.message, _MESSAGE_CHARACTERS))
    for commit in (change.commit.id, *change.commit.parents):
        message = re.sub(rf"\b{commit[:7]}[0-9a-f]*\b", "", message)
    lines = {" ".join(line.split()).rstrip(";") for line in added}
    # A line's expression gives as much away as the line.
    lines |= {line[line.find("return ") :] for line in lines if "return " in line}
    lines |= {re.sub(r"^(return|if|elif|while|[\w.]+ =) |:$", "", line) for line in lines}
    code = [line for line in lines if len(line) >= 5 and re.search(r"\w.*[ (\[].", line)]
    flat = "".join(message.split())
    for line in sorted(code, key=lambda line: (-len(line), line)):
        if line.replace(" ", "") in flat:
            spaced = r"\s*".join(map(re.escape, line.split()))
            message = re.sub(rf"(?<!\w){spaced}(?!\w)", "[...]", message)

    def quoted(found: re.Match[str]) -> str:
        is_code = re.search(r"[ (\[]\S*\w", found[1]) and any(found[1] in line for line in code)
        return "[...]" if is_code else found[0]

    message = re.sub(r"`([^`\n]+)`", quoted, message)
    return re.sub(r"\n\s*\n\s*\n", "\n\n", message).strip()


def _needed(added: Mapping[str, list[str]], tests: str, before: Files) -> Iterator[str]:
    """The definitions, parameters and flags that are new, and that the tests mention."""
    used = set(_WORD.findall(tests))
    members = {name for found in re.findall(r"\.(\w+)|[(,]\s*(\w+)=", tests) for name in found}
    for path in filter(_SOURCE.search, added):
        names = []
        for line in added[path]:
            defined = [name for found in _DEFINED.findall(line) for name in found]
            parts = [name for found in _MEMBER.findall(line) for name in found]
            if re.search(r"\bdef ", line):
                parts += re.findall(r"[(,]\s*(\w+)\s*(?=[:=,)])", line)
            names += defined + [name for name in parts if name in members]
        new = used - set(_WORD.findall(_text(before, path))) - {"__init__"}
        fresh = ", ".join(name for name in dict.fromkeys(names) if name in new)
        imported = path not in before and path.rpartition("/")[2].partition(".")[0] in used
        if fresh or imported:
            yield f"- {path}{'' if path in before else ' (a new file)'}: {fresh}".removesuffix(": ")
