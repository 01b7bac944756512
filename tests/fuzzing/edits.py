"""A model's reply read as an edit, the files that an edit may write, and a string put in a file."""

import json
from contextlib import suppress

from harnessopt.core.config import Config
from harnessopt.core.errors import InputError
from harnessopt.core.nouns import Edit
from harnessopt.engine.search.checks import edit_fault
from harnessopt.envs.base import Tool
from harnessopt.harness.layout import NATIVE_PATHS, Layout
from harnessopt.harness.parts.splice import outside_parts, read_part, write_part
from harnessopt.harness.settings import parse_structured
from harnessopt.harness.snapshot import File, Harness
from harnessopt.models.base import Reply
from harnessopt.propose.reply import Malformed, parse_edit
from harnessopt.runtimes.native import Native
from harnessopt.runtimes.native.dialects import Text

FILES = {  # no script or plugin, since loading one starts a sandbox
    "system.md": b"One.\r\nTwo\r\nlines.\r\n",
    "guardrails.md": b"---\ndeny:\n  - {tool: bash, match: 'rm -rf', reason: No}\n---\nBe kind.\n",
    "memory/notes.md": "Caf\xe9.\n".encode("utf-16"),
    "memory/examples.jsonl": b'{"input": [{"role": "user", "content": "a"}], "output": "b"}\n',
    "memory/retrieval.yaml": b"policy: nearest\nk: 2\n",
    "skills/sums/SKILL.md": b"---\nname: sums\ndescription: Use when: adding\n---\nCarry.\n",
    "subagents/helper.md": b"---\ndescription: Helps\ntools: [bash]\n---\nHelp.\n",
}
HARNESS = Harness({path: File(data) for path, data in FILES.items()}, Layout(NATIVE_PATHS))
HOSTS = {
    "a.py": [
        b'a = ("x\\n"  # c\n  f"{y!r:>3} z" r\'\\d\')\n',
        b"a = dedent('''\n  x\n''').strip()",
    ],
    "a.yaml": [b"a: &x >-  # c\n  one\n  two\n\nb: *x\n", b"{a: 'x''y'}", b'a: "x\\n" # c\r\n'],
    "a.jsonc": [b'{/* c */ "b": [1,], // d\n "a": "x\\u00e9",}'],
}
SETTINGS = {"s.toml": b'[a.b]\nc = [{d = "e"}]\n', "s.json": b'{"hooks": {"a": [{"b": 1}]}}'}
TOOLS = [Tool("bash", "Run.", {"command": "It."}), Tool("put", "Put.", {"a": "A.", "b": "B."})]


def seeds():
    for path in FILES:
        change = {"file": path, "old": "Two lines." * (path == "system.md"), "new": "More."}
        yield "reply", json.dumps({"reason": "Why.", "edits": [change], "fixes": [1]}).encode()
    yield "reply", b'Here:\n```json\n{"file": "./notes.md", "new": "a,]\nb",}\n```'
    yield from FILES.items()
    yield from SETTINGS.items()
    yield from ((path, b"New\n 'text'\0" + host) for path in HOSTS for host in HOSTS[path])
    for action in (
        'put {"a": 1, "b": "c"}',
        'bash("ls")',
        "`bash ls`\nResult: x",
        "put(a=1, b='')",
    ):
        yield "action", f"Hm.\n**Action:** {action}".encode()


def check(kind, content, folder):
    text = content.decode("utf-8", "replace")
    if kind == "reply":
        with suppress(Malformed):
            _screen(parse_edit(text, HARNESS, []))
    elif kind in FILES:
        _screen(Edit({kind: content}, "Why."))
    elif kind in SETTINGS:
        with suppress(InputError):
            parse_structured(text, kind)
    elif kind in HOSTS:
        value, _, host = content.partition(b"\0")
        _splice(host, kind, value.decode("utf-8", "replace"))
    elif kind == "action":
        calls = Text(TOOLS, strict=False).read(Reply(text, False, 1, 1, 0))
        for call in () if isinstance(calls, str) else calls:
            json.dumps(call.action.arguments, ensure_ascii=False, allow_nan=False).encode()


def _screen(edit):
    """What passes is committed, and its reason is shown to models."""
    edit_fault(HARNESS, edit, Config(), Native())
    edit.reason.encode()
    assert not any(b"\0" in path.encode() for path in HARNESS.edited(edit).files)


def _splice(host, path, value):
    try:
        written = write_part(host, path, "a", value)
    except InputError:
        return
    read_part(written, path, "a")
    assert outside_parts(written, path, ["a"]) == outside_parts(host, path, ["a"])
