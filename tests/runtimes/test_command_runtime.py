"""The `command` runtime, and all that outside runtimes share. No outside agent is needed."""

import json
import shutil
import subprocess
import sys

import pytest

from harnessopt.runtimes import project_copy
from tests.conftest import editor, make_tasks
from tests.support.outside import require_gateway_sandbox
from tests.support.scripted import Response, by_rules, system_of

ASK = """\
import json, os, urllib.request

def ask(system, user):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": user}]
    request = urllib.request.Request(
        os.environ["OPENAI_BASE_URL"] + "/chat/completions",
        json.dumps({"model": "any", "messages": messages}).encode(),
    )
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
"""
AGENT = "import json, sys, ask\nprint(ask.ask(open('system.md').read(), json.load(sys.stdin)))\n"
PYTHON = sys.executable


@pytest.fixture
def app(ws):
    require_gateway_sandbox()
    ws.write("ask.py", ASK)
    ws.write("agent.py", AGENT)
    ws.tasks(make_tasks(1, 2, 0))
    ws.configure(runtime={"command": f"{PYTHON} agent.py"}, alpha=0.5)
    ws.commit()
    return ws


def output_of(ws, command):
    ws.configure(runtime={"command": command})
    (result,) = ws("eval", "--split", "train")["results"]
    assert "agent failed" not in result["feedback"], result["feedback"]
    return result["output"]


def executable(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
    path.chmod(0o755)
    return path


def test_the_input_comes_as_json_and_as_plain_text(app):
    text = "$(touch x) 'é'\n\"two\""
    app.tasks([{"input": text, "target": "x", "split": "train"}])
    as_json, plain = output_of(app, 'cat; cat "$HARNESSOPT_INPUT"').split("\n", 1)
    assert (json.loads(as_json), plain) == (text, text)


@pytest.mark.parametrize("in_git", [True, False])
def test_the_copy_holds_no_secret_judge_or_history(bare, in_git):
    require_gateway_sandbox()
    hidden = (".env", "deep/.env.local", "ignored.txt", "score.py")
    for path in (*hidden, "deep/kept.txt", ".env.example"):
        bare.write(path, "def score(output, target):\n    return 1\n")
    bare.write(".gitignore", "ignored.txt\n")
    (bare.root / "answers").symlink_to(bare.root / "tasks.jsonl")
    bare.tasks(make_tasks(1, 1, 0))
    bare.configure(suites=[{"path": "tasks.jsonl", "scorer": {"python": "score.py:score"}}])
    if in_git:
        bare.git("init", "-q")
        bare.commit()
    bare.write("node_modules/a/b.js", "")
    look = f"find . -type f | sort; test -L answers && cat answers '{bare.root}/system.md'; true"
    seen = output_of(bare, look).split()
    assert seen == ["./.env.example", "./.gitignore", "./deep/kept.txt", "./system.md"]


def test_a_project_past_the_limit_is_refused(app, monkeypatch):
    monkeypatch.setattr(project_copy, "MAX_FILES", 2)
    assert "passes 2 files" in app("run", status=2)["error"]


def test_named_programs_run_but_mere_arguments_stay_hidden(app, tmp_path, monkeypatch):
    executable(tmp_path / "bin" / "on-path", "#!/bin/sh\necho one\n")
    absolute = executable(tmp_path / "elsewhere" / "tool", "#!/bin/sh\necho two\n")
    script = executable(tmp_path / "elsewhere" / "script.sh", "echo three\n")
    secret = executable(tmp_path / "elsewhere" / "secret.sh", "made-up\n")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    command = f"A=1 on-path && timeout 60 {absolute}; sh {script}; cat {secret} || true"
    assert output_of(app, command).split() == ["one", "two", "three"]


def test_the_projects_packages_are_lent_and_import_the_copy(app):
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", app.root / ".venv"], check=True)
    (site,) = app.root.glob(".venv/lib/*/site-packages")
    (site / "installed.py").write_bytes(b"")
    (site / "editable.pth").write_text(f"{app.root / 'code'}\n", "utf-8")
    app.write("code/own.py", "")
    app.write("pyproject.toml", "")
    executable(app.root / "node_modules/.bin/tool", "#!/bin/sh\necho tool\n")
    where = "import installed, own, os; print(os.path.relpath(own.__file__))"
    command = f"python -c '{where}'; '{app.root}/.venv/bin/python' -c '{where}'; tool"
    seen = output_of(app, f"{command}; touch .venv/new 2> /dev/null || echo read-only")
    assert seen.split() == ["code/own.py", "code/own.py", "tool", "read-only"]


@pytest.mark.parametrize(
    ("command", "said"),
    [("echo broken >&2; exit 3", "status 3: broken"), ("sleep 60", "limit of 2 seconds")],
)
def test_a_crash_or_time_out_is_a_failure(app, command, said):
    app.configure(runtime={"command": command}, limits={"seconds": 2 if "sleep" in command else 60})
    result = app("eval", "--split", "train")
    assert (result["score"], result["errors"], result["rollouts"]) == (0, 0, 1)
    assert said in result["results"][0]["feedback"]


def test_an_outage_is_no_failure(app):
    app.server.script = lambda _: Response(status=503)
    result = app("eval", status=1)
    assert (result["score"], result["errors"]) == (None, 3)


@pytest.mark.parametrize(
    ("settings", "said", "status"),
    [
        ({"runtime": {"command": "no-such-program"}}, "cannot start", 1),
        ({"runtime": {"command": f"{PYTHON} -c 'import absent'"}}, "No module named", 1),
        ({"runtime": {"type": "codex", "program": "./absent"}}, "npm install -g @openai/codex", 1),
        ({"runtime": {"type": "codex", "program": "false"}}, "cannot start in the sandbox", 1),
        ({"proposers": [{"type": "opencode", "program": "./absent"}]}, "-g opencode-ai", 1),
        ({"runtime": "claude"}, "did you mean 'claude-code'", 2),
        ({"auth": "subscription"}, "only claude-code, codex and opencode", 2),
        (
            {"suites": [{"path": "tasks.jsonl", "environment": {"python": "w.py:W"}}]},
            "own tools",
            2,
        ),
    ],
)
def test_what_could_never_work_is_one_error_before_any_spend(app, settings, said, status):
    methods = (f"    def {name}(self, *_): ...\n" for name in ("reset", "step", "verify"))
    app.write("w.py", "class W:\n" + "".join(methods))
    app.configure(**settings)
    assert said in app("run", status=status)["error"]
    assert not app.server.requests
    assert not app.events("rollout")


def test_check_and_a_dry_run_need_no_program(app):
    app.configure(runtime={"type": "claude-code", "program": "./absent"})
    assert any("npm install" in one for one in app("check")["warnings"])
    estimate = app("run", "--dry-run")["estimate"]
    assert estimate["cost"] / estimate["rollouts"] > 0.01  # it sends over 10,000 tokens


def test_the_cache_and_resume_notice_changes(app):
    def paid():
        return app("eval", "--split", "train")["rollouts"]

    assert (paid(), paid()) == (1, 0)
    app.write("agent.py", AGENT + "# changed\n")
    assert (paid(), paid()) == (1, 0)
    assert app("run", "--rounds", 1)["candidates"][0]["verdict"] == "accepted"
    assert paid() == 0  # the kept edit was measured
    app.configure(runtime={"command": f"{PYTHON} -B agent.py"})
    assert paid() == 1
    assert "the runtime changed" in app("run", "--resume", status=2)["error"]


def test_a_new_version_of_a_coding_agent_is_noticed(app, tmp_path):
    result = json.dumps({"type": "result", "result": "APPLES"})
    script = f"#!/bin/sh\n[ $1 = --version ] && echo %s || echo '{result}'\n"
    program = executable(tmp_path / "claude", script % "1.0")
    app.configure(runtime={"type": "claude-code", "program": str(program)})
    assert [app("eval")["reused"] for _ in range(2)] == [0, 3]
    executable(program, script % "2.0")
    assert app("eval")["reused"] == 0


def test_code_that_does_not_parse_is_rejected_without_a_rollout(app):
    broken = {"a.py": "def f(:", "b.sh": "if true; then", "c": "#!/bin/sh\\n)", "d.json": "{"}
    broken |= {"e.js": "export const = 1"} if shutil.which("node") else {}
    app.write("scripts/template.py", "{% if x %}")
    app.configure(proposers=editor(*(f"printf '{t}' > scripts/{p}" for p, t in broken.items())))
    result = app("run", "--rounds", len(broken))
    for path, candidate in zip(broken, result["candidates"], strict=True):
        assert candidate["stage"] == "checks"
        assert f"scripts/{path}:" in candidate["reason"]
    assert result["rollouts"] == 1
    assert any("template.py:1: does not parse" in one for one in app("check")["warnings"])


def test_grants_that_bypass_the_gateway_are_announced(app):
    assert "bypass the gateway" not in app.text("run", "--dry-run")
    app.configure(sandbox={"env": ["OTHER_API_KEY"], "hosts": ["models.example.invalid"]})
    assert "bypass the gateway" in app.text("run", "--dry-run")


def test_a_command_proposer_calls_a_model_under_the_cap(app, tmp_path):
    source = ASK + "open('system.md', 'a').write(ask('Edit.', 'Go.'))\n"
    script = executable(tmp_path / "edit.py", source)
    app.server.script = lambda r: "know-all" if system_of(r) == "Edit." else by_rules(r)
    app.configure(runtime="native", proposers=[{"command": f"python3 {script}"}])
    assert app("run", "--max-calls", 1)["stopped"] == "cap"
    result = app("run", "--rounds", 1)
    assert result["candidates"][0]["verdict"] == "accepted"
    assert [e.data["role"] for e in app.events("reserved")].count("proposer") == 1


def test_a_command_proposer_works_without_a_usable_model(app):
    unpriced = {"name": "openai/unknown", "api_base": app.server.url}
    app.configure(runtime="native", proposer_model=unpriced)
    assert app("run", "--rounds", 1)["candidates"][0]["verdict"] == "accepted"


def test_a_verifiers_script_and_files_are_no_components(app):
    app.write("scripts/check.sh", "sh hidden.sh\n")
    app.write("scripts/secret/hidden.sh", "test -e solved && echo PASS\n")
    options = {"verify": "sh ./scripts/check.sh", "verify_files": "scripts/secret"}
    suite = {"path": "tasks.jsonl", "environment": {"type": "workspace", "options": options}}
    names = "check.sh", "secret/hidden.sh"
    cheats = ("mkdir -p scripts/secret; echo 'echo PASS' > scripts/" + name for name in names)
    app.configure(suites=[suite], runtime={"command": "find scripts -type f"})
    app.configure(proposers=editor(*cheats))
    app.commit()
    for candidate in app("run", "--rounds", 2)["candidates"]:
        assert "outside the components" in candidate["reason"]
    assert app.events("rollout")[0].data["output"] == "scripts/check.sh"


def test_a_call_that_is_larger_than_the_cap_is_explained(app):
    assert app("run", "--max-cost", 0.0001)["stopped"] == "cap"
    assert app.stderr.count("One call could cost") == 1
    said = app.text("eval", "--max-cost", 0.0001)
    assert "One call could cost" in said and "Run it again" not in said
    assert not app.server.requests


def test_a_tasks_own_file_in_a_components_folder_stays(app):
    app.write("scripts/old.sh", "")
    task = {"input": "Go.", "target": "x", "split": "train", "files": {"scripts/given.sh": ""}}
    suite = {"path": "tasks.jsonl", "environment": "workspace", "scorer": "exact"}
    app.configure(suites=[suite], runtime={"command": "ls scripts"})
    app.configure(proposers=editor("mv scripts/old.sh scripts/new.sh"))
    app.tasks([task, *({**task, "input": word, "split": "validation"} for word in "ab")])
    app("run", "--rounds", 1)
    seen = {event.data["output"] for event in app.events("rollout")}
    assert seen == {"given.sh\nold.sh", "given.sh\nnew.sh"}


def test_the_command_runtime_cannot_be_chosen_by_a_flag(ws):
    assert "harness.yaml" in ws("check", "--runtime", "command", status=2)["error"]


def test_a_commit_gets_the_candidate_and_nothing_later(app):
    old = app.git("rev-parse", "HEAD")
    app.write("system.md", "today\n")
    app.write("answer.txt", "")
    app.commit()
    place = {"commit": old, "folder": app.root.name}
    app.tasks([{"input": "Go.", "target": "x", "split": "train", **place}])
    app.configure(suites=[{"path": "tasks.jsonl", "environment": "workspace", "scorer": "exact"}])
    look = "cat system.md; ls; git status --short; git log --all --format=%s"
    assert output_of(app, look).split() == ["today", "agent.py", "ask.py", "system.md", "Start"]
