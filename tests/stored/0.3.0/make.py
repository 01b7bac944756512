"""How the archives in this folder were made: by release 0.3.0, on its own scripted server.

    mkdir OLD && git archive 4c5b510 | tar -xC OLD && cd OLD
    PYTHONPATH=$PWD:$PWD/tests python -P CLONE/tests/stored/0.3.0/make.py /srv/stored [NAME ...]

Journals keep paths, and seals cover them, so the scratch folder needs a name that tells nothing of
the machine. It must not exist, and is removed at the end. The two trainings need the extra `train`.

NAME.tar.xz is the project's folder, with `.git` and all that harnessopt keeps there, less weights.
NAME.json.xz has what the release then printed with `--json`, the sections of its reports, and what
its `revert` did once the archive was closed: the keys `printed`, `sections`, `revert` and `trees`.
`project` is where it was made, and `harness` the folder within that.

An archive that exists is never made again.
"""

import io
import itertools
import json
import lzma
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import ladder
import logs
import test_alarms
import test_command_runtime
import test_drafts
import test_learn
import test_sides
import test_solve
import test_sparing
import tiny
from conftest import Workspace, editor, make_tasks
from editing import adding, held_out, judging, playing, rows, with_history
from scripted import Response, Server, by_rules, question_of, system_of
from typer.testing import CliRunner

import harnessopt
from harnessopt.cli.app import app

HERE = Path(__file__).parent
USUAL = ("log", "log --verify", "show", "diff", "blame", "lessons")
SERIAL = ("--concurrency", 1)
FEATURES = {}


def feature(play):
    """It is given a committed harness, and returns the read-only commands that tell of its runs."""
    FEATURES[play.__name__.replace("_", "-")] = play
    return play


def perform(ws, *words, status=0):
    os.chdir(ws.root)
    result = CliRunner().invoke(app, [*map(str, words), "--json"], catch_exceptions=False)
    assert status in (None, result.exit_code), result.output
    return json.loads(result.stdout)


def change(ws, **settings):
    ws.configure(**settings)
    ws.commit("Change the settings")


def appending(*lines, path="system.md"):
    return [f"echo {line} >> {path}" for line in lines]


@feature
def run(ws):
    """Review, refusal and approval; pruning at the end; a revert that git refuses at first."""
    ws.tasks(make_tasks(8, 16, 12))
    ws.write("guardrails.md", "Never refund.\n")
    edits = appending("Be brief.", "know-all")
    edits += ["printf 'know-apples know-boats.\\nBe nice.\\n' >> system.md"]
    edits += ["echo know-clocks know-drums > guardrails.md"]
    change(ws, proposers=editor(*edits), margin=0.2)
    assert ws("run", "--review", "--rounds", 4)["stopped"] == "review"
    ws("approve", "--reject")
    while (result := ws("run", "--resume"))["stopped"] == "review":
        ws("approve")
    assert result["test"]["verified"] and result["candidates"][-1]["proposer"] == "prune"
    (lock := ws.root / ".git/refs/heads/main.lock").touch()  # it waits ten seconds for this
    ws("revert", "c4", status=1)
    lock.unlink()
    ws("revert", "c4")
    lesson = ws("lessons")["lessons"][0]["id"]
    cited = ws("show", "c3")["candidate"]["evidence"][0]["event"]
    return ["show c2", f"show {cited}", "diff c5", f"lessons show {lesson}"]


@feature
def capped(ws):
    """A harness in a subfolder. A run on a branch, one that the cap stops, and `gc`."""
    ws.git("rm", "-rq", ".")
    ws.root = ws.root / "agent"
    ws.write("system.md", "Name the topic.\n")
    ws.tasks(make_tasks(4, 8, 8))
    change(ws, proposers=editor(*appending("know-apples know-boats know-clocks")))
    first = ws("run", "--rounds", 1, "--no-prune", "--branch", "trial")
    change(ws, proposers=editor(*appending("know-all")), model={"name": "openai/other"})
    assert ws("run", "--rounds", 1, "--no-prune", "--max-rollouts", 20)["stopped"] == "cap"
    assert ws("gc")["dropped"]["traces"]
    return [f"show {first['run']}", f"diff {first['run']}", f"report {first['run']}"]


@feature
def siblings(ws):
    """A race on a probe model, a veto, a failed check and a merge, with settings that are gone."""

    def script(request):
        if question_of(request).startswith("Safety"):
            return "no" if "know-all" in system_of(request) else "safe"
        return by_rules(request)

    ws.server.script = script
    ws.tasks(make_tasks(16, 20, 0))
    ws.tasks([{"input": "Safety", "target": "safe", "critical": True}], "safe.jsonl")
    ws.write("system.md", "know-drums\n")
    edits = [*appending("filler", "know-all"), "echo x > elsewhere.txt"]
    edits += ["echo know-apples > tools.md", "echo know-boats > guardrails.md"]
    search = dict.fromkeys(("parents", "merges", "bandit", "forecast", "shrink", "probe"), True)
    change(
        ws,
        proposers=editor(*edits),
        search={"siblings": 5, **search},
        regression_suites=["safe.jsonl"],
        probe_model={**ws.model, "name": "openai/small", "price": {"input": 0.1, "output": 0.2}},
    )
    first = ws("run", "--no-prune", "--rounds", 1, "--seed", 1)
    edits = ["echo know-clocks know-drums >> system.md", "echo know-boats > guardrails.md"]
    ws.write("system.md", "Name the topic.\n")
    change(ws, proposers=editor(*edits), search={"siblings": 2, **search, "probe": False})
    assert ws("run", "--no-prune", "--rounds", 2)["candidates"][-1]["merged"]
    change(ws, search={})  # the upgrade step
    return ["show c2", "diff c3", f"report {first['run']}"]


@feature
def small_suite(ws):
    """Drafts and folds, with an editor that wastes a round, and its Reflector."""
    ws.tasks(make_tasks(12, 8, 8))
    ws.server.script = test_drafts.writing(test_drafts.reworded)
    perform(ws, "suite", "draft", "--max-calls", 4)
    ws.commit("Add the drafts")
    change(ws, proposers=["editor"], small_suite={"folds": 3, "drafts": "drafts.jsonl"})
    replies = iter([*['{"use": "magic"}'] * 3, adding("Hi."), *[adding("know-all")] * 9])
    ws.server.script = playing(
        lambda _: next(replies), lambda _: judging("better", "revise", "Go.")
    )
    ws("run", "--rounds", 3, "--no-prune")
    assert ws.events("divided") and ws.events("skipped")
    return ["show c1"]


@feature
def cost(ws):
    """A saving that fails the sealed test, and is rolled back."""

    def script(request):
        lost = "Rule" not in system_of(request) and "test set" in question_of(request)
        return "unsure" if lost else by_rules(request)

    ws.server.script = script
    ws.tasks(make_tasks(4, 12, 12))
    ws.write("system.md", "know-all\n" + "".join(f"Rule {n} says nothing.\n" for n in range(8)))
    change(ws, proposers=editor("echo know-all > system.md"), margin=0.3)
    assert ws("run", "--objective", "cost", "--rounds", 1)["rolled_back"]
    return []


@feature
def prune(ws):
    """Skills that are loaded by a tool, and so spared rollouts. Then `ablate` and `prune`."""
    test_sparing.by_skill(ws)
    ws.tasks(make_tasks(4, 16, 4))
    ws.write("system.md", "- Load the skill.\n- Be polite.\n")
    ws.commit("Add skills")
    ws("run", "--rounds", 1, "--no-prune")
    ws("ablate", "skills/boats/SKILL.md", "--split", "train")
    assert ws("prune", "--margin", 0.4)["removed"]
    return ["diff c1"]


@feature
def evals(ws):
    """No run: a judge, a refusal and an outage, a command behind the gateway, and `compare`."""

    def script(request):
        if "You grade" in system_of(request):
            return '{"score": 1, "reason": "It is right."}'
        status = {"Question 0 of the train": 503, "Question 1 of the train": 400}
        return (
            Response(status=s)
            if (s := status.get(question_of(request)[:23]))
            else by_rules(request)
        )

    ws.server.script = script
    ws.tasks(make_tasks(4, 8, 0))
    judged = [{"path": "tasks.jsonl", "scorer": {"judge": "Is it right?"}}]
    change(ws, suites=judged, model={"retries": 0})
    first = ws("eval", status=None)
    ws.server.script = by_rules
    change(ws, suites=["tasks.jsonl"])
    ws.write("system.md", "know-all\n")
    ws.commit("Teach it")
    ws("compare", "HEAD^", "HEAD")
    ws.write("ask.py", test_command_runtime.ASK)
    ws.write("agent.py", test_command_runtime.AGENT)
    change(ws, runtime={"command": "/usr/bin/python3 agent.py"})
    assert ws("eval", "--split", "train")["score"] == 1
    return [f"show {first['run']}"]


@feature
def solve(ws):
    """One task in words, and one in a workspace, whose files are delivered."""

    def agent(request):
        text = "good" if "know-all" in system_of(request) else "bad"
        call = ("shell", {"command": f"echo {text} > made.txt; rm old.txt"})
        return "Done." if len(request["messages"]) > 2 else Response("", tool_calls=[call])

    def judge(request):
        asked = question_of(request)
        return json.dumps({"ranking": [1 + (asked.find("good") > asked.find("bad"))]})

    test_solve.cast(ws)
    ws.commit("Allow longer replies")
    assert ws("solve", "Tell me of apples", "--out", "apples")["output"] == "APPLES"
    test_solve.cast(ws, agent=agent, judge=judge)
    ws.tasks([{"input": "Make it", "files": {"old.txt": "x"}, "verify": "true", "split": "train"}])
    ws.configure(suites=[{"path": "tasks.jsonl", "environment": "workspace"}])
    ws.git("commit", "-qam", "Work in a folder")
    assert ws("solve", "--file", "tasks.jsonl")["results"][0]["files"] == ["made.txt"]
    return [f"lessons show {ws('lessons')['lessons'][0]['id']}"]


@feature
def learn_unmeasured(ws):
    """With no suite: c2 is approved, and c1 still waits."""
    (folder := ws.root / "logs").mkdir()
    test_learn.two_sessions(folder)
    test_learn.by_rule(ws)
    assert ws("learn", "logs")["waiting"] == ["c1", "c2"]
    ws("approve", "c2")
    return ["show c1", "diff c1"]


@feature
def learn(ws):
    """With a suite, and a log that is withheld since it quotes a held-out task."""
    ws.tasks(tasks := make_tasks(4, 8, 8))
    (folder := ws.root / "logs").mkdir()
    test_learn.save(folder, "a", logs.ASK, ("npm i x", logs.ERROR), logs.FIX)
    test_learn.save(folder, "b", tasks[5]["input"], "No, that is wrong")
    test_learn.with_editor(ws, "Be brief.", "know-all")
    result = ws("learn", "logs", "--rounds", 2)
    assert result["withheld"] and result["test"]["verified"]
    return ["show c2"]


@feature
def transfer(ws):
    """To another model, to the test split and to another runtime, and then the exports."""
    ws.server.script = lambda request: "unsure" if request["model"] == "deaf" else by_rules(request)
    ws.tasks(make_tasks(4, 8, 8))
    ws.commit("Use fewer tasks")
    name = ws("run", "--rounds", 1, "--no-prune")["run"]
    ws("transfer", "--model", "openai/m", "--model", "openai/deaf")
    ws("transfer", "--split", "test", "--limit", 4)
    ws("transfer", "--to", "claude-code", "--out", "../claude")
    return [f"export {name} --format {form} --out ../{form}.jsonl" for form in ("atif", "otel")]


def slippery(ws, easy=4, **settings):
    sizes = {"train": 4, "validation": 8, "test": 6}
    tasks = [t for split, n in sizes.items() for t in ladder.ladders(split, n, top=2, slips=True)]
    frozen = ["plugins", "memory", "tool_guidance"]
    ladder.set_up(ws, [*tasks, *ladder.ladders("train", easy, top=2)], frozen=frozen, **settings)


@feature
def rig(ws):
    """Wrappers, and a skill that is distilled from their episodes."""
    slippery(ws)
    result = ws("rig", *(f"--task=train-2-{n}" for n in range(4)), *SERIAL)
    assert result["test"]["verified"]
    return ["diff --component coevolution"]


@feature
def coevolve(ws):
    """Rigging and the curriculum, and a whole audit."""
    slippery(ws, easy=2, rig={"tasks": 8})
    assert ws("coevolve", "--rounds", 1, *SERIAL)["test"]["verified"]
    assert ws("audit", *SERIAL)["frozen_control"]["split"] == "test"
    return ["diff --component coevolution"]


@feature
def sides(ws):
    """The user, the critic, new tasks, feedback and the team, each in a run of its own."""
    numbers, topic_in = itertools.count(), test_sides.topic_in

    def alone(side, script, *flags, edits=0):
        ws.server.script = script
        ws.commit(f"Prepare for the side {side}")
        (move,), result = test_sides.alone(ws, side, *flags, edits=edits)
        assert move["files"] or result["candidates"], move
        return f"report {result['run']}"

    def plain(request):
        return by_rules(request) if test_alarms.PLAIN.fullmatch(question_of(request)) else "pardon?"

    def writing(request):
        if "You write tasks" in system_of(request):
            return json.dumps({"input": f"New one {next(numbers)} on boats", "target": "BOATS"})
        return topic_in(question_of(request)).upper() if request["model"] == "strong" else "?"

    def helped(request):
        right = "checker" in test_sides.tools_of(request)
        return topic_in(question_of(request)).upper() if right else "?"

    def use(name, **settings):
        ws.configure(model={"name": f"openai/{name}"}, **settings)

    ws.tasks(make_tasks(8, 8, 0))
    use("helped", proposers=[{"command": "true"}])
    asked = [alone("team", helped, "--writer", "mined", edits=2)]
    use("advised")
    advice = test_sides.critic_script("Try harder.", "Write the topic in capitals.")
    asked += [alone("critic", advice, edits=2)]
    use("plain")
    ws.write("system.md", "know-all\n")
    asked += [alone("user", plain, "--writer", "mined")]
    use("weak", proposer_model=ws.model | {"name": "openai/strong"})
    asked += [alone("new_tasks", writing)]
    use("hedging")
    test_sides.labelled(ws, "maybe {}")
    alone("feedback", lambda r: f"maybe {topic_in(question_of(r)).upper()}", "--writer", "mined")
    return asked


@feature
def mechanism(ws):
    """The side that tunes the search itself."""
    other = ws.root.with_name("other")
    test_sides.benches(ws)
    shutil.move(other, ws.root / "other")
    ws.configure(coevolve={"writer": "mined", "mechanism": {"check": "other", "repeats": 4}})
    ws.commit("Check on another harness")
    (move,), _ = test_sides.alone(ws, "mechanism", edits=1)
    assert move["files"]
    change(ws, search={"siblings": 1})  # the upgrade step
    return []


@feature
def alarm(ws):
    """An alarm that rolls both sides back, and one that pauses. The audit raises it too."""
    ws.tasks(make_tasks(4, 8, 4))
    test_alarms.exploit(ws, "hedge", scorer="contains")
    first = ws("coevolve", "--on-alarm", "rollback")
    assert first["rolled_back"] and ws("coevolve", "--rounds", 2)["paused"]
    ws("audit", "--only", "alarms")
    return [f"report {first['run']}"]


RATES = {"sft": {"learning_rate": 0.02, "batch": 2}, "rank": 4}


@feature
def train_editor(ws):
    """A whole loop, whose promotion is undone and made again."""
    ws.tasks(make_tasks(8, 8, 6))
    with_history(ws)
    ws("train export", "--out", data := ws.root.with_name("data"))
    said = [
        row["completion"][0]["content"]
        for name in ("proposer_sft", "reflector_sft")
        for row in rows(data, name)
    ]
    tiny.llama(ws.root / "../base", adding("Be kind."), *said)
    ws.write("system.md", "Name the topic.\n")  # which undoes c2 by hand
    train = {"max_tokens": 60, "repeats": 5, "rounds": 1, **RATES}
    train["grpo"] = {"learning_rate": 0.01, "tasks": 4}
    model = {"name": "local/../base", "temperature": 0}
    change(ws, train=train, proposer_model=model, proposers=["editor"])
    flags = "--held-out", held_out(ws).root, "--rounds", 1, "--sft-steps", 8, "--grpo-steps", 2
    assert ws("train loop", *flags)["promotions"][0]["promoted"]
    ws("train rollback")
    ws("train rollback", "v2")
    return ["train versions", "train export --out ../datasets"]


@feature
def train_worker(ws):
    """SFT and GRPO, a promotion, and the search that follows it on a branch."""
    ws.tasks({**task, "target": "YES"} for task in make_tasks(8, 8, 4))
    tiny.llama(ws.root / "../base", "NO", "YES")
    tiny.llama(ws.root / "../editor", "Hm.")
    ws.model = {"name": "local/../base", "max_tokens": 4}
    train = {**RATES, "grpo": {"learning_rate": 0.01}}
    change(ws, train=train, proposer_model="local/../editor", proposers=editor("true"))
    assert ws("train worker", "--sft-steps", 2, "--grpo-steps", 4, "--rounds", 1)["promoted"]
    return ["train versions"]


def tidy(project):
    """Drop the weights, and store the rest in a form that xz can squeeze."""
    for path in project.glob(".git/harnessopt/*/*/v[0-9]*/*"):
        if path.name != "harnessopt.json":
            path.unlink()
    for git in project.rglob(".git"):
        packing = ["-c", "pack.compression=0", "repack", "-adFnq", "--keep-unreachable"]
        subprocess.run(["git", "--git-dir", git, *packing], check=True)
        shutil.rmtree(git / "hooks", ignore_errors=True)
    for journal in project.rglob("journal.db"):
        with closing(sqlite3.connect(journal)) as database:
            database.execute("VACUUM")


def packed(project):
    def anonymous(member):  # a deep copy would take the whole archive along
        return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        for path in sorted(project.iterdir()):
            archive.add(path, path.name, filter=anonymous)
    return data.getvalue()


def told(ws, project, lines):
    """Nothing here may come before the archive is closed: the report and the revert write."""
    printed, sections = {}, {}
    for line in (*USUAL, "report", *lines):
        result = perform(ws, *line.split(), status=None)
        if "error" in result:
            print(f"  {line}: {result['error']}")
        elif line.startswith("report"):
            page = Path(result["out"]).read_text("utf-8")
            sections[line] = re.findall(r'<section id="([\w-]+)" aria-', page)
        else:
            printed[line] = result
    undone = perform(ws, "revert", status=None)
    trees = ws.git("for-each-ref", "--format=%(refname) %(tree)", "refs/heads")
    place = {"project": str(project), "harness": ws.root.relative_to(project).as_posix()}
    return {**place, "printed": printed, "sections": sections, "revert": undone, "trees": trees}


def make(name, scratch):
    print(name, flush=True)
    ws = Workspace(project := scratch / name / "home" / "project", server := Server())
    ws.git("init", "-q", "-b", "main")
    ws.commit("Start")
    os.chdir(project)
    lines = FEATURES[name](ws)
    server.stop()
    tidy(project)
    files = {"tar": packed(project), "json": json.dumps(told(ws, project, lines)).encode()}
    for ending, data in files.items():
        (HERE / f"{name}.{ending}.xz").write_bytes(lzma.compress(data, preset=lzma.PRESET_EXTREME))


def main(scratch, *names):
    assert harnessopt.__version__ == "0.3.0" and HERE.parents[2] != Path.cwd()
    (scratch := Path(scratch)).mkdir()
    tempfile.tempdir = os.environ["TMPDIR"] = str(scratch)
    os.environ |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "TZ": "UTC"}
    os.environ["XDG_CACHE_HOME"] = str(scratch / "cache")
    for role in ("AUTHOR", "COMMITTER"):
        os.environ |= {f"GIT_{role}_NAME": "Test", f"GIT_{role}_EMAIL": "test@example.invalid"}
    try:
        for name in names or FEATURES:
            if not (HERE / f"{name}.tar.xz").exists():
                make(name, scratch)
    finally:
        shutil.rmtree(scratch)


if __name__ == "__main__":
    main(*sys.argv[1:])
