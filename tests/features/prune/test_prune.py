"""`ablate`, `prune`, and the end of a run."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harnessopt.core import stats
from harnessopt.harness.layout import NATIVE_PATHS, Layout
from harnessopt.harness.pieces import pieces_of, removal
from harnessopt.harness.snapshot import File, Harness
from tests.conftest import editor
from tests.support.scripted import Response, results_of, system_of, text_of

SUBJECTS = ("apples", "boats", "clocks", "drums", "eels")
MATTER = [f"- Always shout when asked about {subject}." for subject in SUBJECTS]
IDLE = ["Be polite", "Think first", "Use plain words", "Check your spelling", "Stay on topic"]
IDLE += ["Keep it short", "Respect the reader", "Mind the details", "Trust the input", "Be calm"]
PLANTED = [f"- {rule}." for rule in IDLE] + MATTER[:3] + ["- Be polite."]
PLANTED += [f"- Shout when asked about {subject}, please." for subject in SUBJECTS[3:]]
PLANTED += ["- Never shout when asked about apples.", "- Do not shout when asked about boats."]
PLANTED += ["- Clocks deserve a whisper.", "- Never be calm."]
AGAINST = {"apples": "Never shout when asked about apples", "boats": "Do not shout when"}
AGAINST["clocks"] = "Clocks deserve a whisper"


def obedient(request):
    """Shouts a subject if a rule says to and none says otherwise."""
    subject, system = text_of(request["messages"][-1]).split()[-1], system_of(request)
    told = f"Always shout when asked about {subject}" in system
    return subject.upper() if told and AGAINST.get(subject, "?") not in system else subject


def subject_tasks(train=10, validation=15):
    return [
        {"input": f"{split} question {n} on {SUBJECTS[n % 5]}", "split": split}
        | {"target": SUBJECTS[n % 5].upper()}
        for split, size in (("train", train), ("validation", validation), ("test", 5))
        for n in range(size)
    ]


@pytest.fixture
def ruled(ws):
    ws.server.script = obedient
    ws.tasks(subject_tasks())
    ws.configure(auto_approve="user_text")
    ws.configure(margin=0.2)  # so few tasks cannot rule out the usual five points
    return ws


@pytest.mark.parametrize("seed", [0, 1])
def test_planted_rules_go_and_those_that_matter_stay(ruled, seed):
    rules = random.Random(seed).sample(MATTER + PLANTED, 25)
    ruled.write("system.md", "# Rules\r\n\r\n" + "\r\n".join(rules) + "\r\n")
    ruled.commit()
    before = ruled.files()
    result = ruled("prune")
    assert len(PLANTED) == len(result["removed"]) == 20
    assert sorted(ruled.read("system.md").split("\r\n")) == ["", "", "# Rules", *MATTER]
    reasons = {one["reason"].split()[0] for one in result["removed"]}
    assert reasons == {"repeats", "contradicts", "does", "makes"}
    assert result["test"] is None
    assert not any(event.data["split"] == "test" for event in ruled.events("rollout"))
    ruled("revert")
    assert ruled.files() == before


def test_long_plain_lines_and_copies_of_a_harmful_rule_in_several_files(ruled):
    matter = [f"{rule[2:-1]}, whatever else the question may hold" for rule in MATTER]
    idle = [f"{rule}, whatever the question is and whoever it is that asks it" for rule in IDLE]
    ruled.write("system.md", "\n".join([*idle[:5], *matter, "Clocks deserve a whisper"]) + "\n")
    ruled.write("memory/notes.md", "\n".join([*idle[5:], "Clocks deserve a whisper"]) + "\n")
    assert len(ruled("prune")["removed"]) == 12
    assert ruled.read("system.md").splitlines() == matter


def test_two_rules_that_cancel_out_go_together(ruled):
    def script(request):
        lone = system_of(request).count("rhyme") == 1
        return "confused" if lone else obedient(request)

    ruled.server.script = script
    ruled.write("system.md", "\n".join(["- Always rhyme.", *MATTER, "- Never rhyme."]) + "\n")
    ruled("prune")
    assert ruled.read("system.md").splitlines() == MATTER


def test_nothing_goes_when_the_agent_fails_every_task(ruled):
    ruled.server.script = lambda _: "broken"
    ruled.write("system.md", "\n".join(MATTER) + "\n")
    assert ruled("prune")["candidates"] == [] and "No train task scores" in ruled.stderr


def test_a_rule_that_only_validation_needs_is_kept(ruled):
    ruled.tasks([t for t in subject_tasks() if t["split"] != "train" or "eels" not in t["input"]])
    ruled.write("system.md", "\n".join(MATTER) + "\n")
    result = ruled("prune")
    assert (result["removed"], result["candidates"][0]["verdict"]) == ([], "rejected")
    assert ruled.read("system.md").count("\n") == 5


def test_a_margin_that_the_tasks_cannot_show_waits_for_approval(ruled):
    ruled.write("system.md", "\n".join([*MATTER, "- Be polite."]) + "\n")
    ruled.write("guardrails.md", "Do no harm.\n")
    ruled.write("skills/idle/SKILL.md", "---\ndescription: Idle.\n---\nNothing.\n")
    ruled.write("skills/idle/more.md", "More.\n")
    ruled.write("memory/examples.jsonl", '{"input": "hello there", "output": "hi"}\n')
    ruled.configure(frozen=["guardrails"])
    result = ruled("prune", "--margin", 0.01)
    assert result["removed"] == []
    assert [one["kind"] for one in result["not_removed"]] == ["rule", "example", "skill"]
    assert ruled("approve")["unverified"]
    assert not (ruled.root / "skills").exists() and ruled.read("guardrails.md") == "Do no harm.\n"


def test_the_cap_holds_and_resuming_finishes(ruled):
    ruled.write("system.md", "\n".join([*MATTER, "- Be polite."]) + "\n")
    capped = ruled("prune", "--max-rollouts", 30)
    assert (capped["stopped"], capped["removed"]) == ("cap", []) and capped["rollouts"] <= 30
    ruled("run", "--resume", "--max-rollouts", 500)
    assert "polite" not in ruled.read("system.md")
    assert "only prunes" in ruled("run", "--resume", "--rounds", 2, status=2)["error"]


# The second edit makes the first idle.
OUTGROWN = editor("echo know-apples know-boats. >> system.md", "echo know-all. >> system.md")


def test_a_removal_at_the_end_of_a_run_waits_for_review(ws):
    ws.configure(proposers=OUTGROWN, margin=0.15)
    result = ws("run", "--rounds", 2, "--review")
    for name in ("c1", "c2", "c3"):
        assert (result["stopped"], result["offer"], result["test"]) == ("review", name, None)
        ws("approve")
        result = ws("run", "--resume")
    assert result["test"]["verified"] and ws.read("system.md") == "Name the topic.\nknow-all.\n"


def test_a_run_prunes_only_its_own_additions_and_says_what_each_edit_contributes(ws):
    first, second = "printf 'know-apples know-boats.\\nBe nice.\\n'", "echo know-clocks know-drums."
    ws.configure(proposers=editor(f"{first} >> system.md", f"mkdir memory; {second} > memory/a.md"))
    result = ws("run", "--rounds", 2, "--margin", 0.15)
    assert [one["proposer"] for one in result["candidates"]] == ["command", "command", "prune"]
    assert ws.read("system.md") == "Name the topic.\nknow-apples know-boats.\n"
    shares = {one["id"]: one["effect"] and one["effect"]["gain"] for one in result["contributions"]}
    assert shares == {"c1": 0.5, "c2": 0.5}
    assert result["test"]["commit"] == ws.git("rev-parse", "HEAD")
    velocity = result["velocity"]
    assert velocity["per_rollout"] == pytest.approx(1 / result["rollouts"])
    assert velocity["per_dollar"] == pytest.approx(1 / result["cost"])
    assert "Velocity, in test points" in ws.text("run", "--resume")
    pruned = ws.git("rev-parse", "HEAD")
    ws("revert")
    assert "Be nice." in ws.read("system.md") and not (ws.root / "memory").exists()
    ws.git("reset", "--hard", pruned)
    ws("revert", "c1")
    assert ws.read("system.md") == "Name the topic.\n" and (ws.root / "memory").exists()


def test_pruning_leaves_the_sealed_test_its_share_and_goes_on_under_a_higher_cap(ws):
    ws.configure(proposers=OUTGROWN, margin=0.15)
    capped = ws("run", "--rounds", 2, "--max-rollouts", 130)
    assert (capped["stopped"], capped["test"]["tasks"]) == ("rounds", 12)
    assert [one["verdict"] for one in capped["candidates"]] == ["accepted"] * 2
    assert ws("run", "--resume", "--max-rollouts", 400)["test"]["verified"]
    assert "apples" not in ws.read("system.md")


def test_the_bound_on_a_loss_holds_in_simulation():
    pick = random.Random(0)
    for tasks, wins in ((20, 0), (50, 0), (50, 0.05), (200, 0.1)):
        margin = max(stats.largest_loss([0] * tasks, 0.1), 0.05)
        weights = (wins, wins + margin, 1 - 2 * wins - margin)
        draws = (pick.choices((1, -1, 0), weights, k=tasks) for _ in range(1000))
        assert sum(stats.largest_loss(gains, 0.1) <= margin for gains in draws) <= 115


def native(text):
    return Harness({"system.md": File(text.encode())}, Layout(NATIVE_PATHS))


def test_rules_are_split_as_people_write_them():
    rules = [
        "A long paragraph that someone has wrapped by hand, so that it runs\non to a second line.",
        "One rule a line",
        "- An item\n  that goes on\n  - and has a child",
        "1. Run this:\n\n```sh\n# not a heading\n\n- not an item\n```",
    ]
    harness = native(
        "---\nname: x\n---\n# Title\n@other.md\n{}\n{}\n\n## Empty\n{}\n{}\n".format(*rules)
    )
    pieces = pieces_of(harness)
    assert [piece.text for piece in pieces] == rules
    rest = harness.edited(removal(harness, pieces[1:])).text("system.md")
    assert rest.rstrip() == f"---\nname: x\n---\n# Title\n@other.md\n{rules[0]}"


def test_a_comment_stays_whole_and_code_holds_no_heading():
    harness = native("<!--\nWhy.\n-->\n## Build\nRun:\n```\n# all\nmake\n```\n\nKeep it green.\n")
    first, _ = pieces_of(harness)
    rest = harness.edited(removal(harness, [first])).text("system.md")
    assert rest == "<!--\nWhy.\n-->\n## Build\n\nKeep it green.\n"


@given(st.lists(st.sampled_from(["", "# H", "- a", "  b", "text.", "text", "```", "---", "| x |"])))
def test_pieces_never_overlap_and_removing_one_adds_nothing(lines):
    harness = native("\n".join(lines))
    pieces = pieces_of(harness)
    numbers = [number for piece in pieces for number in piece.lines]
    assert numbers == sorted({*numbers})
    for piece in pieces:
        rest = iter(lines)
        left = harness.edited(removal(harness, [piece])).text("system.md")
        assert all(line in rest for line in left.split("\n") if line)


def test_ablate_measures_each_file_and_changes_nothing(ws):
    def script(request):
        topic = next(m for m in request["messages"] if m["role"] == "user")["content"].split()[-1]
        if (
            topic == "boats"
            and "load_skill" in str(request.get("tools"))
            and not results_of(request)
        ):
            return Response("", tool_calls=[("load_skill", {"name": "boats"})])
        known = system_of(request) + "".join(results_of(request))
        return topic.upper() if f"know-{topic}" in known else "unsure"

    ws.server.script = script
    ws.write("system.md", "know-apples know-clocks\n")
    ws.write("memory/idle.md", "Words that cost money. " * 20)
    ws.write("skills/boats/SKILL.md", "---\ndescription: Boats.\n---\nknow-boats\n")
    ws.configure(runtime={"type": "native", "skills": "on-demand"})
    before = ws.files(), ws.git("rev-parse", "HEAD")
    result = ws("ablate")
    rows = {row["path"]: row for row in result["files"]}
    assert {path: (row["verdict"], row["score"]["gain"]) for path, row in rows.items()} == {
        "(everything)": ("helps", 0.75),
        "system.md": ("helps", 0.5),
        "memory/idle.md": ("unclear", 0),
        "skills/boats/SKILL.md": ("helps", 0.25),
    }
    assert rows["memory/idle.md"]["cost"]["low"] > 0
    assert [(one["loaded"], one["rollouts"]) for one in result["skills"]] == [(9, 36)]
    assert (ws.files(), ws.git("rev-parse", "HEAD")) == before
    one = ws("ablate", "system.md")
    assert ([row["path"] for row in one["files"]], one["calls"]) == (["system.md"], 0)
    assert "did you mean 'system.md'" in ws("ablate", "sytem.md", status=2)["error"]
