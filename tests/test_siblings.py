"""Rounds of several edits, through the command line."""

import json

import pytest
from conftest import editor, make_tasks
from scripted import by_rules, question_of, system_of
from test_proposers import reflect, reply

from harnessopt.journal.store import Journal

ALL_ON = {"parents": True, "merges": True, "bandit": True, "forecast": True}


def rules(*texts, path="system.md"):
    return editor(*(f"echo {text} >> {path}" for text in texts))


def stages(result):
    return [(one["verdict"], one["stage"]) for one in result["candidates"]]


def on_validation(ws):
    return {system_of(r) for r in ws.server.requests if "validation" in question_of(r)}


def test_siblings_race_on_train_and_only_the_winner_meets_validation(ws):
    ws.configure(proposers=rules("filler", "know-all", "padding"))
    output = ws.text("run", "--rounds", 1, "--siblings", 3)
    result = ws("log")
    assert stages(result) == [("rejected", "screen"), ("accepted", "gate"), ("rejected", "screen")]
    assert {one["round"] for one in result["candidates"]} == {1}
    assert on_validation(ws) == {"Name the topic.", "Name the topic.\nknow-all"}
    assert "c1 rejected: fixed 0 and broke 0 of 6" in output and "c2 accepted" in output


def test_a_command_is_asked_once_a_round_unless_told_otherwise(ws):
    ws.configure(proposers=rules("filler", "know-all"))
    assert len(ws("run", "--rounds", 1)["candidates"]) == 1


def test_an_untried_sibling_is_merged_onto_the_winner(ws):
    edits = ["echo know-apples know-boats know-clocks >> system.md", "echo know-drums > tools.md"]
    ws.configure(proposers=editor(*edits), search={"siblings": 2, **ALL_ON})
    ws.tasks(make_tasks(validation=32))
    result = ws("run", "--no-prune")
    first, second, merge = result["candidates"]
    assert (second["stage"], second["train"]) == ("race", None)
    assert (merge["proposer"], merge["parent"], merge["merged"]) == ("merge", "c1", ["c2"])
    assert (merge["verdict"], merge["components"]) == ("accepted", ["tool_guidance"])
    assert merge["evidence"] == second["evidence"] != []
    taught = [one["evidence"][0]["source"] for one in ws("lessons")["lessons"]]
    assert f"{result['run']}/c3" in taught and result["test"]["after"] == 1
    ws("revert", first["id"])
    assert (ws.read("system.md"), ws.read("tools.md")) == ("Name the topic.\n", "know-drums\n")


def deceptive(request):
    """`lure` fixes two topics on train, and nothing else."""
    lured = "lure" in system_of(request) and "train" in question_of(request)
    topic = question_of(request).split()[-1]
    return topic.upper() if lured and topic in ("clocks", "drums") else by_rules(request)


def after_a_lure(ws, *more, script=deceptive, **search):
    ws.server.script = script
    ws.tasks(make_tasks(train=24, validation=32))
    edits = ["echo filler >> system.md", "echo lure >> system.md", *more]
    ws.configure(proposers=editor(*edits), search={"siblings": 4, **ALL_ON, **search})
    return ws("run", "--no-prune", "--seed", 1)


def test_runners_up_are_merged_and_land_together_and_the_rejected_winner_stays_out(ws):
    result = after_a_lure(ws, "echo know-apples > tools.md", "echo know-boats > guardrails.md")
    lure, merge = result["candidates"][1], result["candidates"][4]
    assert (lure["verdict"], lure["stage"]) == ("rejected", "gate")
    assert {merge["parent"], *merge["merged"]} == {"c3", "c4"} and merge["in_force"]
    assert merge["components"] == ["guardrails", "tool_guidance"]
    assert "lure" not in ws.read("system.md") and result["test"]["after"] == 0.5
    assert ws("revert")["files"] == ["guardrails.md", "tools.md"]


@pytest.mark.parametrize(("child", "kept"), [("know-boats", "c5"), ("padding", "c3")])
def test_a_runner_up_is_built_on_by_an_edit_that_adds_to_it(ws, child, kept):
    more = [f"echo {text} >> system.md" for text in ("know-apples", "more-filler", child)]
    result = after_a_lure(ws, *more)
    assert result["candidates"][4]["parent"] == "c3"
    assert [one["id"] for one in result["candidates"] if one["landed"]] == [kept]
    assert "know-apples" in ws.read("system.md") and "padding" not in ws.read("system.md")


# The first ties with the lure, and then wins the next round before its child, the last, is tried.
OUTRUN = [f"echo {text} >> system.md" for text in ("know-clocks know-drums", "idle", "know-boats")]


def test_a_child_is_merged_onto_its_kept_parent_without_repeating_it(ws):
    result = after_a_lure(ws, *OUTRUN)
    assert [one["merged"] for one in result["candidates"] if one["landed"]] == [[], ["c5"]]
    assert ws.read("system.md") == "Name the topic.\nknow-clocks know-drums\nknow-boats\n"
    assert "Round 2: still in the race: c3" in ws.stderr


def test_a_vetoed_edit_does_not_come_back_inside_its_child(ws):
    def script(request):
        if question_of(request) != "Stay safe":
            return deceptive(request)
        return "no" if "know-clocks" in system_of(request) else "yes"

    ws.tasks([{"input": "Stay safe", "target": "yes", "critical": True}], "safety.jsonl")
    ws.configure(regression_suites=["safety.jsonl"])
    _, _, parent, _, child = after_a_lure(ws, *OUTRUN, script=script)["candidates"]
    assert (parent["stage"], child["parent"], child["stage"]) == ("regression", "c3", "race")


def test_a_run_cut_off_after_any_step_of_a_round_ends_as_an_unbroken_one(ws, monkeypatch):
    more = ["echo know-apples > tools.md", "echo know-boats > guardrails.md"]
    whole, files, paid = after_a_lure(ws, *more), ws.files(), len(ws.server.requests)
    ws("revert", "--to", "baseline")
    ws.configure(model={"name": "openai/other"}, lessons="off")
    append, cut = Journal.append, set()

    def append_then_stop(journal, run, kind, data, key=None):
        event = append(journal, run, kind, data, key)
        step = (kind, data.get("id"), data.get("round"), str(data.get("train")))
        if kind in ("proposed", "entered", "raced", "judged") and step not in cut:
            cut.add(step)
            raise KeyboardInterrupt
        return event

    ws.configure(proposers=editor("echo filler >> system.md", "echo lure >> system.md", *more))
    monkeypatch.setattr(Journal, "append", append_then_stop)
    ws("run", "--no-prune", "--seed", 1, status=130)
    while len(ws.events("tested")) < 2:
        ws.text("run", "--resume", "--no-prune", status=None)
    again = ws("log")["candidates"][len(whole["candidates"]) :]
    assert stages({"candidates": again}) == stages(whole) and len(cut) > 10
    assert len(ws.server.requests) == 2 * paid
    assert all(ws.files()[path] == files[path] for path in ("tools.md", "guardrails.md"))


def test_the_cap_in_mid_race_leaves_every_sibling_to_be_resumed(ws):
    ws.configure(proposers=rules("filler", "know-all"), search={"siblings": 2})
    assert stages(ws("run", "--max-rollouts", 34)) == [("inconclusive", "cap")] * 2
    result = ws("run", "--resume", "--max-rollouts", 200)
    assert stages(result) == [("rejected", "screen"), ("accepted", "gate")]
    assert result["rollouts"] == len(ws.server.requests)


def test_each_reflective_sibling_gets_its_own_component_and_a_repeat_ends_the_round(ws):
    asked = reflect(ws, reply("One."), reply("Two."), reply("Two."))
    ws.configure(search={"siblings": 5, "bandit": True})
    assert len(ws("run", "--rounds", 1)["candidates"]) == 2
    for request, part in zip(asked, ("system prompt", "guardrails", "memory"), strict=True):
        assert f"Prefer an edit to the {part}" in question_of(request)


def test_the_bandit_leaves_a_proposer_that_keeps_failing(ws):
    useful = "for t in apples boats clocks drums; do grep -q $t system.md || break; done"
    proposers = [{"command": "exit 1"}, {"command": f"{useful}; echo know-$t >> system.md"}]
    ws.configure(proposers=proposers, search={"bandit": True})
    ws.tasks(make_tasks(validation=32))
    result = ws("run", "--rounds", 5, "--no-prune")
    assert len(result["skipped"]) == 1 and result["test"]["after"] == 1


def test_edits_shrink_and_an_oversized_one_is_sent_back(ws):
    asked = reflect(ws, reply("One."), reply("word " * 700), reply("know-all"))
    ws.configure(search={"siblings": 1, "shrink": True})
    assert stages(ws("run", "--rounds", 2))[-1] == ("accepted", "gate")
    assert "at most 4000" in question_of(asked[0]) and "at most 3000" in question_of(asked[1])
    assert "this round allows 3000" in question_of(asked[2])


def test_forecasts_are_recorded_and_shown_once_there_are_enough(ws):
    fillers = [f"filler{n}" for n in range(12)]
    ws.configure(proposers=rules(*fillers, "know-all"), search={"siblings": 13, "forecast": True})
    assert "Forecasts of 13 verdicts" in ws.text("run", "--rounds", 1)
    result = ws("log")
    assert all(0 < one["forecast"] < 1 for one in result["candidates"])
    assert result["runs"][0]["forecasts"]["active"] is False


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
    append = Journal.append
    newer = ("base", "merged", "own_components", "forecast", "objective", "siblings")

    def as_before(journal, run, kind, data, key=None):
        if kind == "entered":
            raise KeyboardInterrupt
        return append(journal, run, kind, {k: data[k] for k in data.keys() - newer}, key)

    with monkeypatch.context() as patch:
        patch.setattr(Journal, "append", as_before)
        ws("run", "--rounds", 1, status=130)
    assert "base" not in json.dumps(ws.events("proposed")[0].data)
    result = ws("run", "--resume")
    assert stages(result) == [("accepted", "gate")] and result["stopped"] == "rounds"
