"""The commands in the README and the docs are run as written, on a scripted model.

Only the model is swapped, and the examples' suites are thinned. This checks the steps, not a gain.
"""

import csv
import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import typer

from harnessopt.cli.app import app
from harnessopt.core.nouns import digest
from tests.conftest import editor, make_tasks
from tests.support import logs
from tests.support.manual import PAGES, ROOT, shell_lines, typed, use_scripted, words_of
from tests.support.scripted import by_rules, question_of, text_of

FOLLOWED_BY = {
    "applications.md": "a test for each of its guides, such as test_pipeline_guide.py",
    "ci.md": "test_ci.py and test_pytest_plugin.py",
    "coding-agent.md": "test_api_guides.py",
    "python.md": "test_api_guides.py",
}
NOT_RUN = {
    r"make (demo|test)$": "test_real_model.py runs the embedded model, and this is `make test`",
    r"\. CLONE|export \w+=\.\.\.$|\S*pip install|python -m venv": "test_install.py installs",
    r".*python (-m )?(benchmarks|tests)": "each takes minutes or hours",
    r".* --(ray-address|executor ray)": "test_executors.py has a cluster of its own",
    r".* --watch": "it never ends; test_learn.py interrupts one",
    r"harnessopt view": "it never ends; the tests of the report start and stop one",
    r".* --model=local/": "it needs three real models",
    r"harnessopt suite add|python3.12 -m venv": "it downloads; test_benchmarks.py has a server",
    r"harnessopt run household": "it needs ALFWorld, which `suite add` downloads",
    r"harnessopt suite from-git": "test_api_guides.py has a history to read",
}
# Where a page goes on to what another test follows.
ENDS_AT = {"coevolution.md": "harnessopt coevolve"}  # test_coevolve.py, test_textworld.py
WALKED = [page for page in PAGES if shell_lines(page) and page not in FOLLOWED_BY]


def is_run(line):
    return not any(re.match(pattern, line) for pattern in NOT_RUN)


def copying(request):
    """Knows a topic by the rule, or once it has been shown any example."""
    shown = [text_of(one) for one in request["messages"] if one["role"] == "assistant"]
    if " set is about " not in question_of(request):
        return shown[-1] if shown else "Answer: billing"
    return question_of(request).split()[-1].upper() if shown else by_rules(request)


def after_a_run(ws):
    ws.configure(proposers=editor("echo know-all >> system.md"))
    ws.commit("Configure") if ws.git("status", "--porcelain") else None
    assert ws("run", "--rounds", 1)["test"]["verified"]


def with_cases(ws):
    ws.write("prompt.md", "Name the topic.\n")
    with open("cases.csv", "w", encoding="utf-8", newline="") as file:
        rows = [(one["input"], one["target"]) for one in make_tasks(60, 0, 0)]
        csv.writer(file).writerows([("Question", "Answer"), *rows])


def with_logs(ws):
    ws.write("../home/logs/one.jsonl", logs.claude("one", logs.ASK, logs.FIX))
    own = {"type": "user", "cwd": str(ws.root), "message": {"content": logs.ASK}}
    ws.write("../home/.claude/projects/own/two.jsonl", logs.lines([own]))
    ws.configure(suites=[], proposers=None)
    ws.server.script = lambda _: json.dumps(
        {"reason": "Asked for.", "edits": [{"path": "system.md", "old": "", "new": "Use pnpm."}]}
    )


def with_a_claude_file(ws):
    ws.write("CLAUDE.md", "Be brief.\n\nUse tabs.\n")
    ws.configure(components={"system_prompt": ["system.md", "CLAUDE.md"]})


def with_a_skill(ws):
    ws.write("skills/pdf/SKILL.md", "---\nname: pdf\ndescription: Fills forms.\n---\nFill it.\n")
    ws.configure(suites=[], proposers=["mined"])
    ws.commit()
    ws.server.script = lambda _: json.dumps([digest(len(ws.server.requests), n) for n in range(10)])


def with_a_workspace(ws):
    ws.write("system.md", "Never edit `gen/`.\n")
    ws.tasks([{"input": "Mend it.", "verify": "echo PASS"}])
    ws.configure(suites=[{"path": "tasks.jsonl", "environment": "workspace"}])


def with_other_tasks(ws):
    ws.tasks(make_tasks(2, 0, 0), "other.jsonl")
    after_a_run(ws)


# What each page takes the reader to have. By default, a harness on which one run has been made.
BEFORE = {
    "README.md": with_cases,
    "harness.md": lambda ws: ws.write("CLAUDE.md", "Be brief.\n"),
    "learning.md": with_logs,
    "logs.md": lambda ws: ws.write("export.jsonl", '{"prompt": "Where?", "reply": "Here."}\n'),
    "metrics.md": with_a_workspace,
    "pruning.md": with_a_claude_file,
    "skills.md": with_a_skill,
    "solve.md": lambda ws: ws.tasks(make_tasks(1, 0, 0)),
    "transfer.md": with_other_tasks,
}
FROM_NOTHING = {"README.md", "benchmarks.md", "coevolution.md", "harness.md", "prompt.md"}


@pytest.mark.parametrize("page", [page for page in WALKED if any(map(is_run, shell_lines(page)))])
def test_a_pages_commands_run(page, ws, monkeypatch):
    monkeypatch.chdir(ws.root)
    monkeypatch.setenv("HOME", str(ws.root.parent / "home"))
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    ws.server.script = copying
    if page in FROM_NOTHING:
        ws.git("rm", "-q", "harness.yaml", "system.md", "tasks.jsonl", "--cached")
        for name in ("harness.yaml", "system.md", "tasks.jsonl"):
            Path(name).unlink()
    BEFORE.get(page, (lambda _: None) if page in FROM_NOTHING else after_a_run)(ws)
    for line in filter(is_run, shell_lines(page)):
        if line.startswith(ENDS_AT.get(page, "\0")):
            break
        if line.startswith("cd "):
            os.chdir(words_of(line)[1])
        elif not line.startswith("harnessopt "):
            subprocess.run(["bash", "-ec", line], check=True)
        else:
            if " ID" in line and "lessons" in line:
                line = line.replace("ID", ws("lessons")["lessons"][0]["id"])
            known = set(Path().rglob("harness.yaml"))
            assert typed(line) or " > " in line
            for path in set(Path().rglob("harness.yaml")) - known:
                use_scripted(path, ws.server, limits={"steps": 2})
                if "--example" in line:
                    rows = path.with_name("tasks.jsonl").read_bytes().splitlines(keepends=True)
                    path.with_name("tasks.jsonl").write_bytes(b"".join(rows[::5]))


TOP = typer.main.get_command(app)  # which is slow to build


def resolved(words):
    """The command that these words name, and the words that follow."""
    found = TOP
    while words and words[0] in getattr(found, "commands", ()):
        found, words = found.commands[words[0]], words[1:]
    return found, words


def flags_of(command):
    own = {flag for one in command.params for flag in (*one.opts, *one.secondary_opts)}
    return own.union({"--help"}, *map(flags_of, getattr(command, "commands", {}).values()))


@pytest.mark.parametrize("page", PAGES)
def test_every_command_flag_and_script_that_is_named_exists(page):
    text = PAGES[page].read_text("utf-8")
    quoted = re.findall(r"`([^`]+)`", re.sub(r"(?ms)^```.*?^```", "", text))
    for line in (*shell_lines(page), *quoted):
        words = re.sub(r"'.*?'|\".*?\"", "", line).split()
        if words[:1] == ["harnessopt"] and words[1:] and re.fullmatch(r"[a-z-]+", words[1]):
            assert words[1] in TOP.commands or words[1].startswith("-"), line
            words = words[1:]
        if words and words[0] in TOP.commands:
            command, rest = resolved(words)
            named = {word.split("=")[0] for word in rest if word.startswith("--")}
            assert named <= flags_of(command), line
    for script in re.findall(r"(?<![\w/])(?:benchmarks|tests)/[\w/]+\.py\b", text):
        assert (ROOT / script).is_file() or f"pytest {script}" in text, script


def test_the_table_of_commands_is_whole_and_true():
    table = PAGES["commands.md"].read_text("utf-8").partition("\n## ")[0]
    listed = set()
    for names, flags in re.findall(r"(?m)^\| (`.*?) \| .* \|(.*)\|$", table):
        for name in re.findall(r"`(.*?)`", names):
            listed.add(name.split()[0])
            assert {*re.findall(r"`(--[\w-]+)", flags)} <= flags_of(resolved(name.split())[0]), name
    assert listed == set(TOP.commands)


def anchors(path):
    titles = re.findall(r"(?m)^#+ (.*)", re.sub(r"(?ms)^```.*?^```", "", path.read_text("utf-8")))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_somewhere_and_the_readme_to_every_page():
    broken = []
    for path in PAGES.values():
        text = re.sub(r"(?ms)^```.*?^```|`[^`]*`", "", path.read_text("utf-8"))
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            file = path.parent / (target or path.name)
            if not file.exists() or (anchor and anchor not in anchors(file)):
                broken.append(f"{path.name}: {target}#{anchor}")
    assert not broken
    readme = PAGES["README.md"].read_text("utf-8")
    assert [page for page in PAGES if f"(docs/{page})" not in readme] == ["README.md"]
