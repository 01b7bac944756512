"""Promoting an editor, and rolling it back. Each is a tiny model that always says one thing."""

import shutil
import sys
import time

import pytest

from harnessopt.core.config import Caps
from harnessopt.engine.project import Project
from harnessopt.engine.search.division import rows_of
from harnessopt.features.train.editor.comparison import EditorSearch, compared
from harnessopt.features.train.events import StageOutcome
from harnessopt.features.train.job import TrainingJob, TrainOptions, training_lock, versions_of
from harnessopt.features.train.versions import CARD, Card, ModelVersions
from tests.support import tiny
from tests.support.editing import adding, held_out, judging, playing, role_of
from tests.support.scripted import PRICE, Response

pytestmark = tiny.needs_torch


@pytest.fixture
def other(ws):
    """The editor that proposes now is hosted, and writes edits that do nothing."""
    hosted = {"name": "openai/e", "api_base": ws.server.url, "price": PRICE}
    ws.configure(proposer_model=hosted, proposers=None, train={"repeats": 4, "rounds": 1})
    ws.commit()
    ws.server.script = playing(lambda _: adding("Hi."), lambda _: judging("same", "keep"))
    return held_out(ws)


def add_version(ws, text, tasks=()):
    weights, versions = ws.root.parents[1] / "weights", versions_of(Project(ws.root), "editor")
    tiny.llama(weights, adding(text))
    about = {"role": "editor", "method": "sft", "base": "x", "training": "t", "stage": "sft"}
    card = Card(**about, steps=1, briefing="short", tasks=sorted(rows_of(tasks)))
    return versions.folder / versions.add(weights, card)


def promote(ws, other, *flags, status=0):
    return ws("train promote", "--held-out", other.root, *flags, status=status)


def current(ws):
    return [one["name"] for one in ws("train versions")["editors"] if one["current"]]


def test_only_a_better_editor_is_promoted_and_each_promotion_can_be_undone(ws, other):
    files, spent = (ws.files(), other.files()), []
    for text in ("Hello.", "know-apples know-boats know-clocks", "know-all", "Hello."):
        add_version(ws, text)
        spent += [promote(ws, other)]
    assert [one["promoted"] for one in spent] == [False, True, True, False]
    assert sum(one["cost"] for one in spent) == pytest.approx(ws.server.spent)
    assert current(ws) == ["v3"] and (ws.files(), other.files()) == files
    assert ws("train rollback")["current"] == "v2"
    assert ws("train rollback")["current"] is None and current(ws) == []
    assert "never promoted" in ws("train rollback", "v4", status=2)["error"]
    assert ws("train rollback", "v3")["current"] == "v3"
    assert len(ws("train versions")["editors"]) == 4


@pytest.mark.slow
def test_a_promoted_editor_proposes_in_a_run_and_so_does_a_copy(ws, other):
    folder = add_version(ws, "know-all")
    copy = shutil.copytree(folder, ws.root.parents[1] / "copy")
    for number, model in enumerate((promote(ws, other)["model"], f"local/{copy}")):
        ws.configure(proposer_model=model)
        ws.commit()
        edit = ws("run", "--rounds", 1, "--branch", f"try-{number}")["candidates"][0]
        assert (edit["proposer"], edit["verdict"]) == ("editor", "accepted")


def test_a_suite_that_an_editor_learnt_from_cannot_promote_it(ws, other):
    add_version(ws, "know-all", Project(other.root).suites.tasks)
    assert "shares 60 tasks" in promote(ws, other, status=2)["error"]
    assert not ws.server.requests


def test_the_cap_promotes_nothing_and_resuming_pays_for_no_call_twice(ws, other, monkeypatch):
    add_version(ws, "know-all")
    first = promote(ws, other, "--max-cost", 0.012)
    assert first["stopped"] == "cap" and 0 < ws.server.spent <= 0.012 and current(ws) == []
    with monkeypatch.context() as patch:  # and then a crash, just after the verdict
        patch.setattr(ModelVersions, "point_to", lambda *_: sys.exit(9))
        ws.text("train promote", "--resume", "--max-cost", 5, status=9)
    second = ws("train promote", "--resume")
    assert len(ws.events("contested")) == 1 and current(ws) == ["v1"]
    assert second["promoted"] and second["cost"] == pytest.approx(ws.server.spent)
    assert sum(role_of(one) == "proposer" for one in ws.server.requests) == 4


@pytest.mark.parametrize(
    ("text", "cause"),
    [("{\n", ":2: not the card"), ("{}", ":1: not the card"), ('{"version": 2}', "a newer")],
)
def test_a_damaged_card_is_named(ws, text, cause):
    (add_version(ws, "Hi.") / CARD).write_text(text, "utf-8")
    assert cause in ws("train versions", status=2)["error"]


def test_an_editor_cannot_win_by_giving_up_early():
    old, new = (
        [EditorSearch(gain, cost, 1, 0, 1, [])] * 8 for gain, cost in ((0.5, 100), (0.2, 10))
    )
    assert "gains less" in compared(old, new, 0.1).reason


def test_an_editor_cannot_win_by_losing_more_slowly():
    old, new = ([EditorSearch(-0.1, cost, 1, 0, 1, [])] * 8 for cost in (10, 100))
    assert not compared(old, new, 0.1).promoted


def test_the_old_editors_outage_promotes_nothing(ws, other):
    add_version(ws, "know-all")
    ws.server.script = playing(lambda _: Response(status=503))
    assert "old editor could not be measured" in promote(ws, other, status=1)["error"]
    assert current(ws) == []


@pytest.mark.slow
def test_a_deleted_version_is_named_and_rolled_back_past(ws, other):
    folders = [
        add_version(ws, text) for text in ("know-apples know-boats know-clocks", "know-all", "Hi")
    ]
    assert all(promote(ws, other, one.name)["promoted"] for one in folders[:2])
    for one in folders[:2]:
        shutil.rmtree(one)
    assert "was deleted; run `harnessopt train rollback`" in promote(ws, other, status=2)["error"]
    assert "no editor 'v1'" in ws("train sft", "--model", "v1", status=2)["error"]
    with training_lock(Project(ws.root)):
        assert "at work" in ws("train rollback", status=1)["error"]
    assert ws("train rollback")["current"] is None


def test_a_cap_lowered_in_the_settings_holds_on_resuming(ws, other):
    add_version(ws, "know-all")
    ws.configure(budget={"max_calls": 30})
    promote(ws, other, "--max-rollouts", 5)
    ws.configure(budget={"max_calls": 10})
    assert ws("train promote", "--resume", "--max-rollouts", 500)["calls"] == 10


def test_a_promotion_is_told_in_words(ws, other):
    add_version(ws, "know-all")
    said = ws.text("train promote", "--held-out", other.root)
    told = "new editor, ", "search 4 of 4", "Promoted editor v1", "proposer_model: ", "rollback"
    assert all(words in said for words in told), said
    assert "editor v1  sft  promoted" in ws.text("train versions")


def test_gc_keeps_an_unfinished_training_and_drops_the_checkpoints_of_others(ws, other):
    add_version(ws, "know-all")
    name = promote(ws, other, "--max-calls", 1)["training"]
    folder = Project(ws.root).journal_path.with_name("trainings")
    for one in (name, "t000000"):
        (folder / one).mkdir(parents=True)
    assert name in ws("gc")["kept_runs"]
    assert [one.name for one in folder.iterdir()] == [name]


def searching(ws, watch, **options):
    job = TrainingJob(ws.root, "loop", TrainOptions(**options), watch)
    return job.run({"rounds": 1}, list, lambda: job.search("search", {}, 1))


def test_the_time_before_a_search_begins_counts_against_the_cap(ws):
    def slowly(event):
        time.sleep(3 * (event.kind == "started"))

    assert searching(ws, slowly, caps=Caps(max_minutes=0.05)).stopped == "cap"
    assert not ws.server.requests


def test_the_minutes_of_a_search_that_was_killed_are_not_forgotten(ws):
    def killing(event):
        time.sleep(1.2 * (event.kind == "plan"))
        if event.kind == "proposed":
            raise SystemExit

    with pytest.raises(SystemExit):
        searching(ws, killing)
    job = TrainingJob(ws.root, "loop", TrainOptions(resume=True), None)
    assert job.run({}, list, StageOutcome).minutes > 0.02
