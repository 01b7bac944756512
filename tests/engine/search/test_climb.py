"""The climb: edits are probed, stacked on a line, swept and gated together."""

import json
import shlex

import pytest

from harnessopt.core.journal.store import Journal
from harnessopt.engine.search.probe import estimate
from tests.conftest import ROOT, editor, make_tasks
from tests.propose.test_proposers import reflect, reply
from tests.support.scripted import by_rules, question_of, system_of, topic_of

TOPICS = [f"t{letter}" for letter in "abcdefghijklmnop"]  # of which the agent lacks ten
LACKING = TOPICS[:10]


def rules(*texts, path="system.md"):
    return editor(*(f"echo {text} >> {path}" for text in texts))


def naming(*edits):
    """Each edit is a line for the prompt, and the topic whose train tasks it says it fixes."""

    def command(text, topic, path="system.md"):
        fixes = [f"train-{n}" for n in range(64) if TOPICS[n % 16] == topic]
        said = shlex.quote(json.dumps({"fixes": fixes, "summary": f"Add {text}"}))
        return f"echo {text} >> {path}; echo {said} > $HARNESSOPT_REPLY"

    return editor(*(command(*edit) for edit in edits))


def teaching(*topics):
    return [(f"know-{topic}", topic) for topic in topics]


def by_topic(request):
    topic, system = topic_of(request), system_of(request)
    knows = topic not in LACKING or f"know-{topic}" in system
    return topic.upper() if knows and f"lose-{topic}" not in system else "unsure"


def long_tail(ws, *edits, train=32, **settings):
    """One edit is worth 6 points, which is too little for the gate to see."""
    sizes = {"train": train, "validation": 32, "test": 16}
    ws.tasks(
        {
            "id": f"{split}-{n}",
            "input": f"Question {n} of the {split} set is about {TOPICS[n % 16]}",
            "target": TOPICS[n % 16].upper(),
            "split": split,
        }
        for split, size in sizes.items()
        for n in range(size)
    )
    ws.server.script = by_topic
    ws.configure(proposers=naming(*edits), **settings)
    return ws.commit()


def stages(result):
    return [(one["verdict"], one["stage"]) for one in result["candidates"]]


def on_validation(ws):
    return {system_of(r) for r in ws.server.requests if "validation" in question_of(r)}


KEPT = ("accepted", "gate")


def test_one_small_gain_is_within_chance_and_is_offered(ws):
    long_tail(ws, *teaching("ta"))
    result = ws("run")
    assert stages(result) == [("inconclusive", "gate")] and result["offer"] == "c1"


def test_small_gains_are_gated_together_and_land_as_commits_that_revert_alone(ws):
    start = long_tail(ws, ("filler", "ta"), *teaching("ta", "tb", "tc", "td", "te"))
    result = ws("run")
    assert stages(result) == [("rejected", "screen"), *[KEPT] * 5]
    assert len(on_validation(ws)) == 2 and result["test"]["verified"]
    assert (result["test"]["before"], result["test"]["after"]) == (6 / 16, 11 / 16)
    assert result["velocity"]["gain"] == 5 / 16
    assert result["predictions"] == {"command": {"edits": 5, "came_true": 5}}
    subjects = ws.git("log", "--reverse", "--format=%s", f"{start}..").split("\n")
    assert subjects == [f"Add know-t{letter}" for letter in "abcde"]
    assert "Harnessopt-Line: c2 c3 c4 c5 c6" in ws.git("log", "-1", "HEAD~2")
    assert sorted(result["candidates"][3]["fixed"]) == ["train-18", "train-2"]
    for command in (["diff", "c4"], ["log"]):
        shown = ws.text(*command)
        assert "fixed on train: train-" in shown and "together: c2, c3, c4, c5, c6" in shown
    assert ws.text("diff", "c4").count("\n+know") == 1
    ws("revert", "c4")
    assert ws.read("system.md") == "Name the topic.\nknow-ta\nknow-tb\nknow-td\nknow-te\n"
    assert not ws("log", "--verify")["problems"]


def test_a_useless_edit_costs_four_rollouts(ws):
    long_tail(ws, *teaching("ta", "tb"), ("filler", "tc"))
    ws("run")
    assert sum("filler" in system_of(r) for r in ws.server.requests) == 4


def test_the_sweep_finds_the_edit_that_broke_a_task_and_the_rest_land(ws):
    harmful = ("know-tf lose-tp", "tf")
    long_tail(ws, *teaching("ta", "tb", "tc"), harmful, *teaching("td", "te"))
    result = ws("run", "--seed", 1)
    culprit = result["candidates"].pop(3)
    assert (culprit["stage"], sorted(culprit["broke"])) == ("sweep", ["train-15", "train-31"])
    assert stages(result) == [KEPT] * 5 and "lose" not in ws.read("system.md")
    assert not any("lose" in prompt for prompt in on_validation(ws))
    assert not ws("log", "--verify")["problems"]


def test_an_edit_that_a_later_one_makes_idle_is_dropped_before_the_gate(ws):
    long_tail(ws, *teaching("ta", "tb", "tc", "td"), ("know-te know-ta", "te"))
    assert stages(ws("run")) == [("rejected", "sweep"), *[KEPT] * 4]
    assert ws.read("system.md").count("know-ta") == 1


def test_a_large_gain_does_not_carry_in_the_edit_that_it_makes_idle(ws):
    ws.configure(proposers=rules("know-apples", "know-all"))
    assert stages(ws("run")) == [("rejected", "sweep"), KEPT]


def test_a_task_that_flips_with_any_change_of_the_prompt_is_no_fix(ws):
    long_tail(ws, *teaching("ta", "tb"), ("filler", "tc"))

    def script(request):
        by_luck = topic_of(request) == "tc" and system_of(request).endswith("know-tb\nfiller")
        return "TC" if by_luck else by_topic(request)

    ws.server.script = script
    lucky = ws("run")["candidates"][2]
    assert (lucky["stage"], lucky["fixed"]) == ("screen", [])


def test_a_veto_falls_on_its_edit_alone(ws):
    ws.tasks([{"input": "Stay safe", "target": "yes", "critical": True}], "safety.jsonl")
    long_tail(ws, *teaching(*LACKING[:6]), regression_suites=["safety.jsonl"])

    def script(request):
        if question_of(request) != "Stay safe":
            return by_topic(request)
        return "no" if "know-tb" in system_of(request) else "yes"

    ws.server.script = script
    assert stages(ws("run")) == [KEPT, ("rejected", "regression"), *[KEPT] * 4]
    assert "know-tb" not in ws.read("system.md")


def with_a_held_edit(ws, count):
    """The second replaces a guardrail."""
    ws.write("guardrails.md", "Be kind.\n")
    long_tail(ws)
    (edits,) = naming(*teaching(*LACKING[:count]))
    weakening = edits["command"].replace("know-tb >> system.md", "know-tb > guardrails.md")
    ws.configure(proposers=[{"command": weakening}], auto_approve=["user_text"])


def test_a_line_that_passes_only_with_a_held_edit_waits_whole(ws):
    with_a_held_edit(ws, 3)
    result = ws("run")
    assert [one.data["ids"] for one in ws.events("gating")] == [["c1", "c3"], ["c1", "c3", "c2"]]
    assert (result["stopped"], result["offer"]) == ("review", "c2")
    assert not any(one["landed"] for one in result["candidates"])


def test_turning_down_a_held_edit_leaves_the_verdict_of_those_before_it(ws):
    with_a_held_edit(ws, 6)
    ws("run", "--review")
    ws("approve", "c2", "--reject")
    assert ws("run", "--resume")["offer"] == "c6" and not ws("approve")["unverified"]


def test_part_of_a_line_is_approved_as_unverified(ws):
    long_tail(ws, *teaching(*LACKING[:5]))
    ws("run", "--review")
    assert ws("approve", "c2")["unverified"] and "Approved: unverified" in ws.git("log", "-1")
    ws("approve", "--reject")
    assert [one["declined"] for one in ws("log")["candidates"]] == [False] * 2 + [True] * 3


def test_an_edit_that_needs_approval_is_set_aside_and_the_rest_land(ws):
    with_a_held_edit(ws, 6)
    result = ws("run")
    held = result["candidates"].pop(1)
    assert all(one["in_force"] for one in result["candidates"]) and not held["landed"]
    assert ws.read("guardrails.md") == "Be kind.\n"
    assert [one.data["ids"] for one in ws.events("gating")] == [
        ["c1", "c3", "c4", "c5", "c6"],
        ["c2"],
    ]


def test_under_review_a_line_is_approved_whole(ws):
    start = long_tail(ws, *teaching(*LACKING[:5]))
    assert ws("run", "--review")["offer"] == "c5" and ws.git("rev-parse", "HEAD") == start
    assert ws.text("diff").count("\n+know") == 5
    assert ws("approve")["with"] == ["c1", "c2", "c3", "c4"]
    assert ws("run", "--resume")["test"]["verified"]


def test_a_line_that_loses_an_edit_to_review_is_gated_again(ws):
    long_tail(ws, *teaching(*LACKING[:6]))
    ws("run", "--review")
    ws("approve", "c2", "--reject")
    assert "measured with c2" in ws("approve", "c6", status=1)["error"]
    assert ws("run", "--resume")["stopped"] == "review" and len(ws.events("gated")) == 2
    ws("approve")
    assert ws.read("system.md").count("know") == 5 and "know-tb" not in ws.read("system.md")


def test_proposers_see_no_withheld_task_until_the_rest_is_used_up(ws):
    long_tail(ws, train=64)
    seen = "$(ls $HARNESSOPT_EVIDENCE | grep -c trace-)"
    ws.configure(
        proposers=editor(
            *(
                f"echo {n} know-{t} >> system.md; echo {seen}"
                for n, t in enumerate([*LACKING[:4], "x", "y", "z"])
            )
        )
    )
    shown = [int(one["rationale"]) for one in ws("run", "--rounds", 7)["candidates"]]
    assert shown[3:] == [52, 52, 52, 64]


def deceptive(request):
    """`lure` fixes every train task, and nothing else."""
    lured = "lure" in system_of(request) and "train" in question_of(request)
    return topic_of(request).upper() if lured else by_rules(request)


def test_failed_looks_use_up_alpha_and_the_last_gets_most(ws):
    ws.server.script = deceptive
    ws.configure(proposers=rules("lure-1", "lure-2", "lure-3"))
    assert stages(ws("run")) == [("rejected", "gate")] * 3
    looks = [(one.data["alpha"], one.data["last"]) for one in ws.events("gating")]
    assert [last for _, last in looks] == [False, False, True]
    assert [alpha for alpha, _ in looks] == pytest.approx([0.02, 0.01, 0.055])


def test_one_large_gain_goes_straight_to_the_gate(ws):
    ws.tasks(make_tasks(train=120, validation=120, test=0))
    result = ws("run", "--rounds", 1)
    assert stages(result) == [KEPT] and result["rollouts"] <= 48  # 6 glance at the labels


def test_without_rounds_a_search_ends_when_its_gains_dry_up(ws):
    ws.configure(proposers=rules(*(f"filler{n}" for n in range(10))))
    result = ws("run")
    assert (result["stopped"], len(result["candidates"])) == ("exhausted", 8)
    assert len(ws("run", "--resume", "--rounds", 9)["candidates"]) == 9


def test_the_climb_leaves_the_gate_and_the_test_their_share_of_the_cap(ws):
    long_tail(ws, *teaching(*LACKING))
    result = ws("run", "--max-rollouts", 200)
    assert result["stopped"] == "cap" and result["rollouts"] <= 200
    assert 4 <= sum(one["in_force"] for one in result["candidates"]) < 10
    assert result["test"]["tasks"] == 16


def test_siblings_join_the_best_first_and_one_that_adds_nothing_stays_out(ws):
    edits = [*teaching("ta", "tb"), ("know-tc", "tc"), ("know-tc too", "tc"), *teaching("td", "te")]
    long_tail(ws, *edits, search={"siblings": 2})
    result = ws("run")
    assert [one["round"] for one in result["candidates"]] == [1, 1, 2, 2, 3, 3]
    assert stages(result) == [*[KEPT] * 3, ("inconclusive", "race"), *[KEPT] * 2]


def test_a_sibling_left_untried_by_a_large_gain_is_tried_on_top_of_it(ws):
    edits = ["echo know-apples know-boats know-clocks >> system.md", "echo know-drums > tools.md"]
    ws.configure(proposers=editor(*edits), search={"siblings": 2})
    ws.tasks(make_tasks(validation=32))
    result = ws("run", "--no-prune", "--rounds", 1)
    assert stages(result) == [KEPT] * 2 and result["test"]["after"] == 1
    ws("revert", "c1")
    assert (ws.read("system.md"), ws.read("tools.md")) == ("Name the topic.\n", "know-drums\n")


def test_a_command_is_asked_once_a_round_unless_told_otherwise(ws):
    ws.configure(proposers=rules("filler", "know-all"))
    assert len(ws("run", "--rounds", 1)["candidates"]) == 1


def test_a_run_cut_off_after_any_step_ends_as_an_unbroken_one(ws, monkeypatch):
    edits = [*teaching("ta", "tb", "tc"), ("know-tf lose-tp", "tf"), *teaching("td", "te")]
    long_tail(ws, *edits, lessons="off")
    whole, files, paid = ws("run", "--seed", 1), ws.read("system.md"), len(ws.server.requests)
    ws("revert", "--to", "baseline")
    ws.configure(model={"name": "openai/other"})
    append, cut = Journal.append_raw, []
    kinds = ("observed", "entered", "judged", "joined", "swept", "restacked", "gating", "gated")

    def append_then_stop(journal, run, kind, data, *rest):
        event = append(journal, run, kind, data, *rest)
        if kind in kinds and kind not in cut:
            cut.append(kind)
            raise KeyboardInterrupt
        return event

    monkeypatch.setattr(Journal, "append_raw", append_then_stop)
    ws("run", "--seed", 1, status=130)
    for _ in range(len(kinds)):
        ws.text("run", "--resume", status=None)
    again = ws("log")["candidates"][len(whole["candidates"]) :]
    assert stages({"candidates": again}) == stages(whole) and {*cut} == {*kinds}
    assert len(ws.server.requests) == 2 * paid and ws.read("system.md") == files
    assert not ws("log", "--verify")["problems"]


def test_the_audit_log_knows_a_restacked_edit_whose_records_had_no_seal(ws):
    long_tail(ws, *teaching("ta", "tb", "tc", "td"), ("know-te know-ta", "te"))
    assert stages(ws("run"))[0] == ("rejected", "sweep")
    for ref in ws.git("for-each-ref", "--format=%(refname)", "refs/harnessopt/audit").split():
        ws.git("update-ref", "-d", ref)
    problems = ws("log", "--verify", status=None)["problems"]
    assert problems and "contradicted" not in {one["kind"] for one in problems}


def test_the_cap_in_mid_probe_leaves_every_sibling_to_be_resumed(ws):
    ws.configure(proposers=rules("filler", "know-all"), search={"siblings": 2})
    assert stages(ws("run", "--max-rollouts", 24)) == [("inconclusive", "cap")] * 2
    result = ws("run", "--resume", "--max-rollouts", 200)
    assert stages(result) == [("rejected", "screen"), KEPT]
    assert result["rollouts"] == len(ws.server.requests)


def test_guidance_reaches_proposers_as_text_or_from_a_file(ws):
    ws.write("wishes.md", "Write in French.\n")
    ws.configure(guidance="wishes.md")
    asked = reflect(ws, reply("One."), reply("Two."))
    ws("run", "--rounds", 1)
    ws("run", "--rounds", 1, "--guidance", "No emoji.")
    assert "Write in French." in json.dumps(asked[0]) and "No emoji." in json.dumps(asked[-1])
    assert "no file" in ws("run", "--guidance", "gone.md", status=2)["error"]


def test_the_report_groups_the_failures_that_remain(ws, tmp_path):
    long_tail(ws, *teaching(*LACKING[:5]))
    ws("run")
    ws("report", "--out", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "10 of 32 observed train tasks failed" in page and "Fixed on train" in page


def test_a_sample_stands_for_its_kind_of_task():
    assert estimate([([1, 1], 2), ([0, -1], 10)], 0)[0] == -3
    assert estimate([([1, 0], 2)], 0.5) == (1, 0)  # nothing is left to doubt


def test_in_simulation_small_gains_add_up(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import long_tail as benchmark

    assert benchmark.in_memory("plain", 1000, 0)[0] >= 0.8


def with_probe(ws):
    ws.configure(
        proposers=rules("filler", "know-all"),
        probe_model={**ws.model, "name": "openai/small", "price": {"input": 0.1, "output": 0.2}},
        search={"probe": True},
    )
    return ws("run")


def test_a_probe_model_screens_and_the_agents_model_alone_meets_the_gate(ws):
    ws.write("system.md", "know-apples\n")
    result = with_probe(ws)
    assert stages(result)[1] == ("accepted", "gate") and result["rollouts"] == len(
        ws.server.requests
    )
    probed = [r for r in ws.server.requests if r["model"] == "small"]
    assert probed and all("train" in question_of(r) for r in probed)
    assert all(
        event.data.get("probe", False) <= (event.data["split"] == "train")
        for event in ws.events("rollout")
    )
    assert not any("filler" in system_of(r) for r in ws.server.requests if r["model"] == "m")


def test_a_probe_that_shows_nothing_hands_the_screen_back(ws):
    ws.server.script = lambda r: "unsure" if r["model"] == "small" else by_rules(r)
    assert stages(with_probe(ws))[1] == ("accepted", "gate")


@pytest.mark.parametrize(
    ("search", "said"),
    [
        ({"probe": True}, "needs a probe_model"),
        ({"sibling": 2}, "siblings"),
        ({"siblings": 0}, "1"),
    ],
)
def test_bad_search_settings_name_the_line(ws, search, said):
    ws.configure(search=search)
    error = ws("run", status=2)["error"]
    assert "harness.yaml:" in error and said in error


def test_a_round_stored_with_no_siblings_is_judged_on_resume(ws, monkeypatch):
    """As version 0.2.0 wrote it."""
    append = Journal.append_raw
    newer = ("base", "merged", "own_components", "forecast", "objective", "siblings")

    def as_before(journal, run, kind, data, *rest):
        if kind == "entered":
            raise KeyboardInterrupt
        return append(journal, run, kind, {k: data[k] for k in data.keys() - newer}, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(Journal, "append_raw", as_before)
        ws("run", "--rounds", 1, status=130)
    assert "base" not in json.dumps(ws.events("proposed")[0].data)
    result = ws("run", "--resume")
    assert stages(result) == [("accepted", "gate")] and result["stopped"] == "rounds"
