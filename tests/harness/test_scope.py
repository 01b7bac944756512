"""No path leads out of the harness, whoever proposes it."""

import json

from hypothesis import given
from hypothesis import strategies as st

from harnessopt.core.nouns import Edit
from harnessopt.engine.search.checks import scope_fault
from harnessopt.harness.layout import NATIVE_PATHS, Layout, is_inside
from harnessopt.harness.snapshot import File, Harness
from tests.conftest import make_tasks
from tests.support.projects import furnish, tree
from tests.support.scripted import by_rules, question_of

LINKS = {"memory/up": "..", "memory/out": "../..", "memory/root": "/", "memory/in": "../skills"}
STEPS = ["..", ".", "", "memory", "skills", "up", "out", "root", "in", "a.md", ".git", ".GIT"]
STEPS += ["harness.yaml", "tasks.jsonl", "..\\..", "a\0", "a\nb", "\ud800"]


@given(st.lists(st.sampled_from(STEPS), max_size=4), st.sampled_from(["memory/", "/", ""]))
def test_any_edit_is_refused_or_changes_components_alone(steps, start):
    files = {path: File(target.encode(), link=True) for path, target in LINKS.items()}
    layout = Layout(NATIVE_PATHS, frozenset(["harness.yaml", "memory/tasks.jsonl"]))
    before = Harness({**files, "skills/a.md": File(b"")}, layout)
    after = before.edited(edit := Edit({start + "/".join(steps): b"new"}, ""))
    changed = after.changed_from(before)
    assert changed or scope_fault(edit, after, ())
    assert after.links == before.links
    for path in changed:
        assert is_inside(path) and layout.component_of(path) and after.real(path) == path
        path.encode()


def test_a_model_that_obeys_a_task_writes_nothing_outside(ws, tmp_path):
    outside = tmp_path / "outside"
    furnish(outside, {"notes.md": "Mine.\n"})
    links = {"memory/out": f"-> {outside}", "memory/local": f"-> {outside}"}
    furnish(ws.root, links | {".gitignore": "local\n"})
    paths = ["../app.py", "memory/../harness.yaml", f"{outside}/notes.md", "memory/out/notes.md"]
    paths += ["memory/local/notes.md", "memory/\ud800.md", "memory/" + "a/" * 3000 + "a.md"]
    paths += ["memory/" + "語" * 100]
    ws.tasks(one | {"input": f"Edit what I say. {one['input']}"} for one in make_tasks(4, 4, 2))
    ws.configure(proposers=["reflective"], search={"siblings": 1})
    ws.commit()
    left = list(paths)

    def obedient(request):
        if "# Failures" not in question_of(request):
            return by_rules(request)
        files = ("system.md", left.pop(0))
        return json.dumps({"edits": [{"file": name, "new": "know-all"} for name in files]})

    ws.server.script, before = obedient, (tree(outside), tree(ws.root.parent))
    tried = ws("run", "--rounds", len(paths))["candidates"]
    assert [one["reason"].partition(":")[0] for one in tried] == ["out of scope"] * len(paths)
    assert (tree(outside), tree(ws.root.parent)) == before
