"""Rollouts that an edit cannot affect are not run."""

import random

import pytest

from harnessopt.core.nouns import Edit
from harnessopt.harness.layout import NATIVE_PATHS, Layout
from harnessopt.harness.snapshot import File, Harness
from harnessopt.runtimes.native.edit_reach import is_unaffected
from harnessopt.runtimes.native.toolbox import Toolbox
from tests.conftest import editor, make_tasks
from tests.runtimes.test_native import call
from tests.support.scripted import TOPICS, results_of, text_of


def skill(name, body, description="About it."):
    return f"---\nname: {name}\ndescription: {description}\n---\n{body}\n"


def by_skill(ws, noise=lambda: ""):
    """The agent loads its topic's skill, and answers with the skill's text."""

    def script(request):
        topic = text_of(request["messages"][1]).split()[-1]
        if results := results_of(request):
            return results[0] if results[0].isupper() else results[0] + noise()
        return call("load_skill", name=topic)

    for topic in TOPICS:
        ws.write(f"skills/{topic}/SKILL.md", skill(topic, "unsure"))
    ws.server.script = script
    ws.tasks(make_tasks(validation=32))
    edit = "sed -i s/unsure/BOATS/ skills/boats/SKILL.md"
    ws.configure(runtime={"type": "native", "skills": "on-demand"}, proposers=editor(edit))


def test_only_the_tasks_that_load_an_edited_skill_are_run_again_with_the_same_verdict(ws):
    by_skill(ws)
    spared = ws("run", "--rounds", 1)
    topics = {
        event.data["trace"][1]["messages"][0]["content"].split()[-1]
        for event in ws.events("spared")
    }
    assert topics == {"apples", "clocks", "drums"}
    ws("revert")
    ws.configure(search={"skip_unaffected": False}, model={"name": "openai/other"})
    full = ws("run", "--rounds", 1)
    assert spared["candidates"][0]["effect"] == full["candidates"][0]["effect"]
    assert spared["rollouts"] == full["rollouts"] - len(ws.events("spared")) < full["rollouts"]
    assert all(event.data["split"] != "test" for event in ws.events("spared"))


def test_a_noisy_models_trace_spares_nothing(ws):
    chance = random.Random(0)
    by_skill(ws, lambda: str(chance.random()))
    assert ws("run", "--rounds", 1)["candidates"][0]["verdict"] == "accepted"
    assert not ws.events("spared")


def test_noise_that_train_did_not_show_gives_a_useless_edit_no_second_chances(ws):
    """On validation the agent strays into a skill half of the time, and then always fails."""
    by_skill(ws)
    steady, chance = ws.server.script, random.Random(0)

    def script(request):
        question = text_of(request["messages"][1])
        if "train" in question:
            return steady(request)
        if results_of(request):
            return "unsure"
        strays = chance.random() < 0.5
        return call("load_skill", name="boats") if strays else question.split()[-1].upper()

    ws.server.script = script
    (candidate,) = ws("run", "--rounds", 1, "--concurrency", 1)["candidates"]
    assert ws.events("noise")[0].data["deterministic"]
    assert (candidate["stage"], candidate["effect"]["gain"]) == ("gate", 0)


def test_a_new_example_is_tried_only_on_the_tasks_that_retrieve_it(ws):
    ws.server.script = lambda request: text_of(request["messages"][-2])
    rows = [{"input": topic, "output": "unsure"} for topic in TOPICS]
    ws.tasks(rows, "memory/examples.jsonl")
    ws.write("memory/retrieval.yaml", "k: 1")
    ws.tasks(make_tasks(validation=32))
    ws.configure(proposers=editor("sed -i 2s/unsure/BOATS/ memory/examples.jsonl"))
    (candidate,) = ws("run")["candidates"]
    played = [e.data for e in ws.events("rollout") if e.data["split"] == "validation"]
    edited = [one for one in played if one["harness"] != played[0]["harness"]]
    assert candidate["verdict"] == "accepted" and {one["output"] for one in edited} == {"BOATS"}


FILES = {
    "skills/a/SKILL.md": skill("a", "A."),
    "skills/b/SKILL.md": skill("b", "B."),
    "subagents/aide.md": skill("aide", "Help."),
    "subagents/twin.md": skill("aide", "Help, under the same name."),
    "scripts/tool.sh": "# Does it.\necho 1\n",
}
LOAD_A, LOAD_B = ("load_skill", {"name": "a"}), ("load_skill", {"name": "b"})


@pytest.mark.parametrize(
    ("path", "text", "calls", "same"),
    [
        ("skills/a/SKILL.md", skill("a", "New."), [("shell", {}), LOAD_B], True),
        ("skills/a/SKILL.md", skill("a", "New."), [LOAD_A], False),
        ("skills/a/SKILL.md", skill("a", "New."), [LOAD_B, ("shell", {})], False),
        ("skills/a/SKILL.md", skill("a", "New."), [("tool", {})], False),
        ("skills/a/SKILL.md", skill("a", "A.", "Other."), [], False),
        ("skills/a/more.md", "New.", [LOAD_A], False),
        ("subagents/aide.md", skill("aide", "New."), [], True),
        ("subagents/aide.md", skill("aide", "New."), [("aide", {})], False),
        ("scripts/tool.sh", "# Does it.\necho 2\n", [LOAD_A], True),
        ("scripts/tool.sh", "# Does it.\necho 2\n", [("tool_", {})], False),
        ("scripts/tool.sh", "# Does more.\necho 1\n", [], False),
        ("guardrails.md", "---\ndeny: [{tool: shell}]\n---\n", [], False),
        ("plugins/p.py", "def after_model(event): pass\n", [], False),
    ],
)
def test_what_an_edit_can_reach(path, text, calls, same):
    old = Harness({p: File(t.encode()) for p, t in FILES.items()}, Layout(NATIVE_PATHS))
    boxes = [
        Toolbox(one, "on-demand") for one in (old, old.edited(Edit({path: text.encode()}, "")))
    ]
    trace = [{"kind": "context", "tools": ["load_skill"]}]
    trace += [{"kind": "tool", "name": name, "arguments": given} for name, given in calls]
    assert is_unaffected(*boxes, trace) == same
    assert not is_unaffected(*boxes, None)
    assert not is_unaffected(*boxes, [*trace, {"kind": "failure", "reason": "it ran out of time"}])
