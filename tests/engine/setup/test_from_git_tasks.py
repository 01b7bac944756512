"""Which changes become tasks, and what their text says."""

import json
import shutil

import pytest

from harnessopt.envs.workspace.commits import SourceRepository
from harnessopt.envs.workspace.folder import Entry, Folder
from harnessopt.envs.workspace.inline_tests import graft_tests, split_tests
from harnessopt.envs.workspace.patches import patched_files
from harnessopt.suites.from_git.breaking import breaks
from harnessopt.suites.from_git.changes import Change
from harnessopt.suites.from_git.fairness import gives_away, require_fair
from harnessopt.suites.from_git.history import Dropped
from harnessopt.suites.from_git.runner import test_commands as commands_for
from harnessopt.suites.from_git.statement import plain_statement
from tests.engine.setup.test_from_git import (
    ADD,
    UNITTEST,
    attempt,
    cases,
    commit,
    from_git,
    reasons,
    rows,
)
from tests.support.coding import seen
from tests.support.scripted import Response, results_of

SIGN = "def sign(n):\n    # Below zero.\n    if n < 0:\n        return -1\n    return int(n > 0)\n"
RUST = """\
pub fn double(n: i32) -> i32 {{
    n * {}
}}

#[cfg(test)]
mod tests {{
    #[test]
    fn {}() {{
        assert_eq!(super::double({}), {}, "{{}} {{}}", "}}", '}}'); // }}
    }}
}}
"""


def entries(files):
    return {path: Entry(text.encode()) for path, text in files.items()}


def change(message, code, test="", old="", path="calc.py"):
    before, after = entries({path: old}), entries({path: code, "test_calc.py": test})
    return Change(
        "id", message, "a" * 40, "b" * 40, None, before, after, [path], ["test_calc.py"], []
    )


@pytest.mark.parametrize(
    ("message", "code", "test", "why"),
    [
        ("Tidy", ADD, "add(1, 2)", "says too little"),
        ("fix: update tests (#12)", ADD, "add(1, 2)", "says too little"),
        ("Fix add", ADD, "add(1, 2)", None),
        ("Round halves up", "def _half(n): ...", "calc._half(1)", "private name: _half"),
        ("Refuse zero", 'raise E(f"cannot divide {n} by zero")', '"cannot divide 1"', "words"),
        ("Say 'cannot divide'", 'raise E(f"cannot divide {n}")', 'match="cannot divide"', None),
        ("Refuse zero", 'raise E("cannot divide by zero")', "raises(E)", None),
    ],
)
def test_what_is_fair_as_it_stands(message, code, test, why):
    if why:
        with pytest.raises(Dropped, match=why):
            require_fair(change(message, code, test))
    else:
        assert require_fair(change(message, code, test)) is None


def test_a_text_gives_signatures_and_may_not_quote_the_logic():
    code = "def mean(\n    values: list[int],\n) -> float:\n    return sum(values) / len(values)\n"
    mean = change("Offer a mean", code, "mean([1])", old="def mean(a, b): ...\n")
    assert plain_statement(mean).endswith("- calc.py: mean(values: list[int]) -> float")
    assert gives_away("Just return sum(values) / len(values).", mean)
    assert not gives_away("`mean(values)` is their sum over their number.", mean)


def test_a_branch_is_one_task_that_a_model_writes(ws):
    commit(ws, "Begin", {"calc.py": ""})
    ws.git("checkout", "-qb", "side")
    commit(ws, "Tidy", {"calc.py": f"{ADD}_CACHE = 1\n"})
    tests = cases(loads="m", both="m.add(1, 2) == 3", inner="m._CACHE")
    commit(ws, "Tests", {"tests/test_calc.py": tests})
    ws.git("checkout", "-q", "main")
    ws.git("merge", "--no-ff", "-qm", "Merge pull request #1 from a/side", "side")
    commit(ws, "Rewrite it all", {f"{'tests/' * (n == 0)}m{n}.py": "" for n in range(17)})
    plain = reasons(from_git(ws, *UNITTEST))
    assert "says too little" in plain["Merge pull request #1 from a/side"]
    assert "too large: 16 files" in plain["Rewrite it all"]

    assert from_git(ws, *UNITTEST, "--max-calls", 0, model=True)["stopped"] == "cap"
    ws.server.script = lambda _: "I would rather not."
    assert from_git(ws, *UNITTEST, model=True)["tasks"] == 0
    ws.server.script = lambda _: '{"statement": "Sums are missing.", "excused": [2]}'
    written = from_git(ws, *UNITTEST, model=True)
    assert (written["calls"], reasons(written)["Tidy"]) == (1, "it is taken with its branch")
    (row,) = rows(ws)
    assert row["input"] == "Sums are missing."
    assert row["tests"] == [f"tests.test_calc.T.test_{name}" for name in ("both", "loads")]
    assert from_git(ws, *UNITTEST, model=True)["added"] == []
    assert attempt(ws, "echo 'add = lambda a, b: b + a' > calc.py")["score"] == 1


def test_merges_that_only_move_commits_about_are_not_one_change(ws):
    def merge(into, branch):
        ws.git("checkout", "-q", into)
        ws.git("merge", "--no-ff", "-qm", f"{branch} into {into}", branch)

    for branch in ("main", "stable", "fix"):
        ws.git("checkout", "-qB", branch, "main~" if branch == "stable" else "HEAD")
        commit(ws, branch, {f"{branch}.py": ""})
    merge("stable", "fix")
    merge("stable", "main")
    merge("main", "stable")
    why = reasons(from_git(ws))
    assert "up to date" in why["main into stable"] and "each taken alone" in why["stable into main"]
    assert "no test" in why["fix into stable"]


@pytest.mark.parametrize("model", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_thin_history_is_filled_by_breaking_tested_code(ws, model):
    tests = cases(minus="m.sign(-2) == -1", plus="m.sign(2) == 1")
    commit(ws, "Tidy", {"calc.py": SIGN + SIGN.replace("sign", "untested")})
    commit(ws, "Tests", {"tests/test_calc.py": tests})
    ws.server.script = lambda _: json.dumps({"statement": "The sign of -2 is 0."})
    assert [task["made"] for task in from_git(ws, *UNITTEST, model=model)["added"]] == [True]
    (row,) = rows(ws)
    assert row["made"] and row["split"] == "train"
    assert row["failing_before"] == ["tests.test_calc.T.test_minus"]
    assert from_git(ws, *UNITTEST, model=model)["added"] == []
    looked = attempt(ws, "head -3 calc.py; git log --oneline | wc -l; ls tests")
    assert seen(looked)[0].startswith("def sign(n):\n    return int(n > 0)\ndef untested(n):\n1\n")
    assert ("test_calc.py" in seen(looked)[0], looked["score"]) == (not model, 0)
    assert attempt(ws, "sed -i.old 's/int(n > 0)/(n > 0) - (n < 0)/' calc.py")["score"] == 1


def test_a_history_that_since_cuts_short_is_not_filled(ws):
    commit(ws, "Begin", {"calc.py": SIGN, "tests/test_calc.py": cases(minus="m.sign(-2) == -1")})
    commit(ws, "Note", {"NEWS.md": "Signs."})
    assert from_git(ws, *UNITTEST, "--since", "HEAD~")["tasks"] == 0


def test_no_key_is_billed_on_a_subscription(ws):
    assert from_git(ws, "--at-least", 0, model=True)["model"]
    ws.configure(runtime={"type": "claude-code", "auth": "subscription"})
    assert not from_git(ws, "--at-least", 0, model=True)["model"]


def test_a_refused_key_leaves_the_commits_that_are_fair_as_they_stand(ws):
    commit(ws, "Begin", {"calc.py": ""})
    commit(ws, "Offer add", {"calc.py": ADD, "tests/test_calc.py": cases(a="m.add(1, 2) == 3")})
    ws.server.script = lambda _: Response("Invalid key", status=401)
    assert from_git(ws, *UNITTEST, "--repeats", 2, model=True)["tasks"] == 1
    assert "written_by" not in rows(ws)[0]


LOOK = ("shell", {"command": "grep -Hn '' calc.py"})


def with_a_made_task_held_out(ws):
    """In the one train task, the agent reads the function that the held-out one has broken."""
    head = commit(ws, "Begin", {"calc.py": SIGN})
    files = entries({"calc.py": SIGN, "test_calc.py": "sign(1)\n"})
    ((broken, _),) = breaks(head, None, files, "calc.py".__eq__)
    task = {"commit": head, "verify": "false"}
    held_out = task | {"start_patch": broken.patch, "split": "validation", "input": "Mend it."}
    ws.tasks([task | {"input": "Look around.", "split": "train"}, held_out])
    ws.server.script = lambda r: "Done." if results_of(r) else Response(tool_calls=[LOOK])
    ws.configure(suites=[{"path": "tasks.jsonl", "environment": "workspace"}])


def test_no_proposer_reads_the_code_that_mends_a_held_out_task(ws):
    with_a_made_task_held_out(ws)
    hidden = "grep -qF 'int(n > 0)' $T && ! grep -q 'n < 0' $T"
    quote = "echo 'Below zero: if n < 0, return -1.' >> system.md"
    ws.configure(
        proposers=[{"command": f"T=$(ls $HARNESSOPT_EVIDENCE/trace-*); {hidden} && {quote}"}]
    )
    ws.commit()
    (edit,) = ws("run", "--rounds", 1)["candidates"]
    assert edit["reason"] == "leak: system.md quotes a held-out task"


def test_nor_do_the_models_that_write_rigs_and_skills(ws):
    with_a_made_task_held_out(ws)
    agent, shown = ws.server.script, []

    def script(request):
        if request.get("tools"):
            return agent(request)
        shown.append(request["messages"][-1]["content"])
        return json.dumps({"explore": [dict([LOOK])]} if len(shown) == 1 else {"wrappers": []})

    ws.server.script = script
    ws.configure(proposers=[{"command": "true"}])
    ws.commit()
    ws("rig", "--writer", "model", "--rollouts", 1)
    assert "# You explored" in shown[1] and "# Your skills so far" in shown[2]
    assert all("int(n > 0)" in text and "n < 0" not in text for text in shown)


def test_breaks_leave_whole_statements():
    code = "export function clamp(n) {\n  if (\n    n < 0\n  ) {\n    return 0;\n  }\n"
    code += "  if (n > 9) {\n    return 9;\n  } else {\n    return n;\n  }\n}\n"
    files = entries({"a.js": code, "examples/b.js": code, "a.test.js": "clamp(1)\n"})
    ((first, second),) = breaks("c", None, files, lambda _: True)
    assert first.before["a.js"].data.decode() == code[:27] + code[code.index("  if (n > 9") :]
    assert second.before["a.js"].data.decode() == code.replace("> 9", ">= 9")


@pytest.mark.parametrize("saved", [SIGN.replace("\n", "\r\n"), f"\ufeff# \xe9\f\n{SIGN}"])
def test_a_break_applies_to_a_file_however_it_was_saved(ws, saved):
    head = commit(ws, "Begin", {"calc.py": saved, "test_calc.py": "sign(1)\n"})
    history = SourceRepository(ws.root)
    (broken, _), *_ = breaks(head, None, history.files(head, None), "calc.py".__eq__)
    assert patched_files(history, head, None, broken.patch) == {"calc.py": broken.before["calc.py"]}
    assert b"Below zero" not in broken.before["calc.py"].data


def test_rust_tests_are_grafted_onto_the_agents_code(tmp_path):
    theirs, ours = RUST.format(2, "zero", 0, 0) + "fn last() {}\n", RUST.format(3, "one", 1, 2)
    (tmp_path / "lib.rs").write_text(theirs)
    graft_tests(Folder(tmp_path), entries({"lib.rs": ours, "gone.rs": ours}))
    code, tests = split_tests("lib.rs", (tmp_path / "lib.rs").read_bytes())
    assert code.strip() == b"pub fn double(n: i32) -> i32 {\n    n * 2\n}\nfn last() {}"
    assert tests.decode() == ours[ours.index("#[cfg") :].strip()


def test_cargo_is_given_the_features_of_the_new_tests():
    test = '#[cfg(feature = "on")]\n#[cfg(not(feature = "off"))]\n'
    after = entries({"Cargo.toml": "", "tests/a.rs": test})
    one = Change("id", "", "a", "b", None, {}, after, [], ["tests/a.rs"], [])
    assert commands_for(one, None, False).own.endswith(" --features on --tests")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cargo"), reason="needs cargo")
def test_a_rust_crate_with_inline_tests_needs_no_grant(ws, tmp_path):
    manifest = '[package]\nname = "doubling"\nversion = "0.1.0"\nedition = "2021"\n'
    commit(ws, "Begin", {"Cargo.toml": manifest, "src/lib.rs": RUST.format(3, "zero", 0, 0)})
    commit(ws, "Mend double", {"src/lib.rs": RUST.format(2, "one", 1, 2)})
    assert "Mend double" not in reasons(from_git(ws, "--repeats", 2))
    assert rows(ws)[0]["failing_before"] == ["tests::one"]
    assert not list((tmp_path / "cache/harnessopt/builds").rglob("*doubling*"))
    assert attempt(ws, "sed -i.old 's/zero/one/' src/lib.rs")["score"] == 0
    mended = attempt(ws, "sed -i.old 's/n . 3/n + n/' src/lib.rs; cargo test")
    assert "tests::zero ... ok" in seen(mended)[0] and mended["score"] == 1


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("go"), reason="needs go")
def test_a_go_module_shares_a_build_cache_that_no_agent_can_change(ws, tmp_path):
    code = 'package calc\n\nfunc Name() string { return "%s" }\n'
    test = 'package calc\n\nimport "testing"\n\nfunc TestName(t *testing.T) {\n'
    test += '\tif Name() != "SOLVED" {\n\t\tt.Fail()\n\t}\n}\n'
    commit(ws, "Begin", {"go.mod": "module calc\n\ngo 1.20\n", "calc.go": code % ""})
    commit(ws, "Let Name say SOLVED", {"calc.go": code % "SOLVED", "calc_test.go": test})
    assert from_git(ws, "--repeats", 2)["tasks"] == 1
    shared = set((tmp_path / "cache/harnessopt/builds").rglob("*-d"))
    look = 'grep -rlw SOLVED "$GOCACHE"; find "$GOCACHE" -name "*-d" | wc -l; rm -r "$GOCACHE"/*; '
    played = attempt(ws, look + 'sed -i.old \'s/""/"SOLVED"/\' calc.go')
    assert (int(seen(played)[0]), played["score"]) == (len(shared), 1) and shared
    assert all(file.exists() for file in shared)


def test_the_node_that_nvm_pins_and_uv_are_lent_without_their_homes(ws, tmp_path, monkeypatch):
    for version in ("18.2.0", "20.1.0"):
        prefix = tmp_path / f"nvm/versions/node/v{version}"
        ws.write(prefix / "include/node/node.h", "")
        ws.write(prefix / "bin/node", f"#!/bin/sh\necho {version}\n")
        (prefix / "bin/node").chmod(0o755)
    ws.write(uv := tmp_path / "tools/uv", '#!/bin/sh\necho "uv $UV_NO_SYNC"\n')
    uv.chmod(0o755)
    ws.write(secret := tmp_path / "nvm/.npmrc", "SECRET")
    monkeypatch.setenv("NVM_DIR", str(tmp_path / "nvm"))
    monkeypatch.setenv("PATH", str(uv.parent), prepend=":")
    start = commit(ws, "Pin", {".nvmrc": "v18\n", "package.json": "{}", "uv.lock": ""})
    ws.tasks([{"id": "t", "input": "Look.", "commit": start, "verify": "false"}], "from-git.jsonl")
    ws.configure(suites=[{"path": "from-git.jsonl", "environment": "workspace"}])
    said = seen(attempt(ws, f"node; {uv}; cat {secret}"))[0]
    assert said.startswith("18.2.0\nuv 1\n") and "SECRET" not in said
