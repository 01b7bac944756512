"""`evaluate` and `optimize` from Python, on a scripted model."""

import json
import pickle
import subprocess
import sys
from functools import partial

import pytest
from pydantic import BaseModel

import harnessopt
from harnessopt import (
    HarnessoptError,
    InputError,
    ModelError,
    UnmeteredWarning,
    api,
    evaluate,
    load,
    optimize,
)
from harnessopt.api.fingerprint import Fingerprint
from tests.conftest import editor, make_tasks
from tests.support.scripted import Response, by_rules, topic_of

pytestmark = pytest.mark.filterwarnings("ignore::harnessopt.UnmeteredWarning")
FEW = make_tasks(4, 0, 0)


def ask(harness, question, model):
    return model.complete(harness.messages(question))


def test_the_names_are_lazy_and_evaluate_is_still_a_package():
    program = """
import sys, inspect, harnessopt
assert "pydantic" not in sys.modules and "harnessopt.api" not in sys.modules
from harnessopt import evaluate as early
from harnessopt.evaluate.evaluator import Arm
import harnessopt.evaluate.play as play
assert harnessopt.evaluate.evaluator.Arm is Arm and play.play
for function in (early, harnessopt.evaluate):
    assert "scorer" in inspect.signature(function).parameters
    try:
        function("nowhere")
    except harnessopt.InputError as error:
        print(error)
assert not {"git", "litellm", "rich", "typer"} & sys.modules.keys()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.count("nowhere: not a directory") == 2 and not done.stderr
    assert harnessopt.__all__ == api.__all__


def test_evaluate_is_the_command_and_shares_its_cache(bare, capfd):
    bare.write("system.md", "know-apples\n")
    bare.tasks(FEW)
    result = evaluate(bare.root)
    assert capfd.readouterr() == ("", "")
    assert (result.score, result.tasks, result.calls) == (0.25, 4, 4)
    assert result.cost == pytest.approx(bare.server.spent)
    assert [one.output for one in result.results] == ["APPLES", *["unsure"] * 3]
    assert "default of $5.00 applies (max_cost)" in result.notes[0]
    printed = bare("eval")
    assert (printed["reused"], printed.keys()) == (4, result.json.keys())


def test_a_function_is_optimized_committed_and_loaded(ws):
    ws.configure(suites=[])
    seen, start = [], load(ws.root)
    with pytest.warns(UnmeteredWarning) as warned:
        given = {"agent": ask, "tasks": make_tasks(8, 8, 6), "progress": seen.append}
        result = optimize(ws.root, **given, rounds=1, max_cost=1, prune=False)
    assert warned[0].filename == __file__ and "metered" in seen[0].text
    (edit,) = result.candidates
    assert (edit.verdict, edit.landed, edit.effect.gain) == ("accepted", True, 1)
    assert (result.verified, result.test.before, result.test.after) == (True, 0, 1)
    assert result.cost == pytest.approx(ws.server.spent) == seen[-1].cost
    assert {one.kind for one in seen} == {*api.progress.Kind.__args__}
    assert ws.git("rev-parse", "HEAD") == edit.commit == ws("log")["candidates"][0]["commit"]
    assert "know-all" in result.harness.system
    ws.write("system.md", "Mine.\n")
    assert load(ws.root, "verified").hash == result.harness.hash != load(ws.root).hash
    assert load(ws.root, "baseline").hash == load(ws.root, "HEAD~1").hash == start.hash
    kinds = [step["kind"] for step in ws.events("rollout")[0].data["trace"]]
    assert kinds == ["input", "context", "reply"]


def test_no_edit_to_code_reaches_a_function(ws):
    ws.write("skills/a/SKILL.md", "Be brief.\n")
    ws.tasks(make_tasks(4, 6, 0))
    edits = ("echo 'print(1)' > skills/a/run.py", "mkdir scripts; echo hi > scripts/a.txt")
    ws.configure(proposers=editor(*(f"echo know-all >> system.md; {edit}" for edit in edits)))
    first, second = optimize(ws.root, agent=ask, rounds=2).candidates
    assert "run.py may be code" in first.reason and "scripts is frozen" in second.reason
    assert not any("know-all" in json.dumps(request) for request in ws.server.requests)


def test_how_a_functions_rollout_ends(bare, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "sk-made-up-0123456789abcdef")

    def agent(harness, question, model):
        match question:
            case "crash":
                raise KeyError("sk-made-up-0123456789abcdef")
            case "exit":
                sys.exit(3)
            case "own outage":
                raise ModelError("the database is down")
            case "loop":
                while True:
                    model.complete("again")
            case "outage":
                try:
                    return model.complete(question)
                except ModelError:
                    return "x"
        return {"nothing": None, "object": {"a": 1}}[question]

    bare.configure({"retries": 0}, limits={"steps": 2})
    bare.server.script = lambda request: Response(status=500 if "outage" in str(request) else 200)
    names = ["crash", "exit", "own outage", "loop", "outage", "nothing", "object"]
    tasks = [{"id": name, "input": name, "target": "x"} for name in names]
    got = {one.id: one for one in evaluate(bare.root, agent=agent, tasks=tasks).results}
    assert [got[name].score for name in names] == [0, 0, None, 0, None, 0, 0]
    assert "KeyError at test_api.py:" in got["crash"].feedback
    assert "made-up" not in got["crash"].feedback and "2 steps" in got["loop"].feedback
    assert "database is down" in got["own outage"].error and got["object"].output == '{"a": 1}'


def test_the_cap_holds_though_the_function_swallows_the_refusal(bare):
    def stubborn(harness, question, model):
        for _ in range(3):
            try:
                model.complete(question)
            except Exception:
                continue
        return "APPLES"

    result = evaluate(bare.root, agent=stubborn, tasks=FEW, max_calls=4, concurrency=1)
    assert (result.stopped, result.scored, len(bare.server.requests)) == ("cap", 1, 4)
    with pytest.raises(HarnessoptError, match="before any task was scored"):
        evaluate(bare.root, agent=stubborn, tasks=FEW, max_cost=0)


def test_the_vendors_clients_are_metered_through_the_gateway(bare):
    from anthropic import Anthropic
    from openai import OpenAI

    def agent(harness, question, model):
        asked = {"model": model.name, "messages": harness.messages(question)[1:], "max_tokens": 9}
        with OpenAI(**model.openai) as one, Anthropic(**model.anthropic) as other:
            said = one.chat.completions.create(**asked).choices[0].message.content
            return said + other.messages.create(**asked).content[0].text

    bare.server.script = lambda request: topic_of(request)[:3].upper()
    result = evaluate(bare.root, agent=agent, tasks=FEW[:1], scorer="contains")
    assert (result.results[0].output, result.calls, result.json["steps"]) == ("APPAPP", 2, 2)
    assert result.cost == pytest.approx(bare.server.spent)


def test_rollouts_are_reused_only_under_a_version_and_an_unchanged_function(bare):
    def saying(word):
        return lambda harness, question, model: word

    def reused(agent, **more):
        return evaluate(bare.root, agent=agent, tasks=FEW, **more).reused

    assert [reused(saying("a")), reused(saying("a"))] == [0, 0]
    assert [reused(saying(word), version="1") for word in "aab"] == [0, 4, 0]
    assert reused(saying("a"), version="2") == reused(None) == 0
    scores = [
        evaluate(bare.root, tasks=FEW, scorer=scorer, version="1").score
        for scorer in (lambda output, task: 1, lambda output, task: (0.5, "half"))
    ]
    assert scores == [1, 0.5]


APP = """
import datetime, decimal, functools, re, types
TONE, LIMITS, WORD = "dry", {"k": [1]}, re.compile("a")
LIMITS["more"] = types.SimpleNamespace(of=[decimal.Decimal("0.5"), datetime.date(2020, 1, 1)])
def helper(): return 1
class Base:
    __slots__ = ("tone",)
    @property
    def mood(self): return "calm"
class Bot(Base):
    def __init__(self): self.tone = TONE
    def __call__(self): return cached(), self.mood, WORD
@functools.cache
def cached(size=3): return [helper() for _ in LIMITS]
agent = functools.partial(Bot(), flag=True)
"""


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        ("import", "# a comment\n\nimport", (False, False)),
        ("return 1", "return 2", (True, False)),
        ("calm", "sour", (True, False)),
        *((a, b, (False, True)) for a, b in [("[1]", "[2]"), ("dry", "wet"), ("=3", "=4")]),
        *((a, b, (False, True)) for a, b in [("True", "False"), ('("a")', '("b")')]),
        *((a, b, (False, True)) for a, b in [("0.5", "0.6"), ("2020", "2021")]),
    ],
)
def test_a_fingerprint_follows_what_a_function_reaches(old, new, changes):
    def of(source):
        exec(source, scope := {"__name__": "__main__"})
        return Fingerprint([scope["agent"]])

    before, after = of(APP), of(APP.replace(old, new))
    assert (before.code != after.code, before.state != after.state) == changes


def test_a_fingerprint_reads_a_module_that_is_not_imported_yet(tmp_path, monkeypatch):
    def agent():
        import later_helper

        return later_helper

    monkeypatch.syspath_prepend(tmp_path)
    codes = set()
    for text in ("X = 1", "X = 2"):
        (tmp_path / "later_helper.py").write_text(text, encoding="utf-8")
        codes.add(Fingerprint([agent]).code)
    assert len(codes) == 2


def test_a_stopped_run_resumes_only_with_its_own_function(ws):
    def stop_at_the_gate(update):
        if update.text == "gate":
            raise KeyboardInterrupt

    ws.tasks(make_tasks(8, 8, 6))
    ws.server.delay = 0.02
    run = partial(optimize, ws.root, rounds=1, prune=False, concurrency=2)
    with pytest.raises(KeyboardInterrupt):
        run(agent=ask, progress=stop_at_the_gate)
    assert ws("log")["runs"][0]["stopped"] == "interrupted"
    with pytest.raises(InputError, match="the runtime changed"):
        run(agent=lambda harness, question, model: "", resume=True)
    assert "cannot resume" in ws("run", "--resume", status=2)["error"]
    result = run(agent=ask, resume=True)
    assert result.verified and result.calls == result.rollouts == len(ws.server.requests)
    assert len(ws.events("started")) == 1 and len(ws.events("rollout")) == result.rollouts


def test_tasks_in_python_are_the_same_tasks_as_in_a_file(bare):
    rows = [{"input": task["input"], "target": task["target"]} for task in FEW]
    bare.tasks(rows)
    from_file = evaluate(bare.root).results
    bare.configure(suites=[{"path": "gone.csv", "input": "q", "split": "test"}])
    again = evaluate(bare.root, tasks=iter(rows))
    assert [(one.id, one.split) for one in again.results] == [(r.id, r.split) for r in from_file]
    assert again.reused == 4


def test_a_scorer_function_needs_no_target_and_its_fault_is_no_score(bare):
    def scorer(output, task):
        return {"fine": 1, "wild": 7}[task["kind"]]

    tasks = [{"input": kind, "kind": kind} for kind in ("fine", "wild", "other")]
    tasks += [{"input": f"more {n}", "kind": "fine"} for n in range(2)]  # or it would fail whole
    fine, wild, other, *_ = evaluate(bare.root, tasks=tasks, scorer=scorer).results
    assert fine.score == 1 and "not a score" in wild.error and "KeyError" in other.error


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"agent": lambda question: ""}, r"function of \(harness, input, model\)"),
        ({"agent": "ask"}, "not str"),
        ({"scorer": "exactly"}, "did you mean 'exact'"),
        ({"scorer": {"jugde": "x"}}, "did you mean 'judge'"),
        ({"tasks": [FEW[0], {"input": " "}]}, r"^tasks\[1\]: the input is empty"),
        ({"tasks": [{"question": "x"}]}, r"^tasks\[0\]: a task is a mapping with 'input'"),
        ({"tasks": [{"input": "x", "target": {1}}]}, r"^tasks\[0\]: .* JSON"),
        ({"tasks": FEW[0]}, "give a file, or a list"),
        ({"tasks": []}, "no tasks"),
        ({"max_cost": float("nan")}, "max_cost"),
        ({"concurrency": 0}, "concurrency"),
        ({"progress": True}, "progress must be a function"),
        ({"split": "tests"}, "did you mean 'test'"),
    ],
)
def test_a_wrong_argument_is_named_before_any_call(bare, given, said):
    with pytest.raises(InputError, match=said):
        evaluate(bare.root, **given)
    assert not bare.server.requests


def test_a_failed_run_says_how_to_resume(ws):
    ws.server.script = lambda request: Response(status=401)
    with pytest.raises(HarnessoptError, match="`resume=True` continues"):
        optimize(ws.root, agent=ask)
    ws.server.script = by_rules
    assert optimize(ws.root, agent=ask, rounds=0, resume=True).stopped == "rounds"


def test_a_run_that_began_with_no_file_and_kept_nothing_still_gives_its_result(bare):
    (bare.root / "system.md").unlink()
    result = optimize(bare.root, agent=ask, tasks=make_tasks(2, 2, 2), rounds=0)
    assert result.stopped == "rounds" and not result.harness.files
    assert pickle.loads(pickle.dumps(result)).run == result.run


def test_a_structured_output_is_scored_as_its_json(bare):
    class Order(BaseModel):
        cups: int

    tasks = [{"input": "Two, please.", "target": {"cups": 2}}]
    assert (
        evaluate(bare.root, agent=lambda *_: Order(cups=2), tasks=tasks, scorer="json").score == 1
    )


def test_a_harness_and_evaluate_can_go_to_another_process(bare):
    harness = load(bare.root)
    assert harness.files and not harness.skills
    copied, function = pickle.loads(pickle.dumps((harness, evaluate)))
    assert copied.messages("Hi") == harness.messages("Hi") and function is evaluate
