"""The comparison's meter, jobs and table, with a scripted engine and none of the peers."""

import json
import threading
from dataclasses import replace

import pytest

from benchmarks.peers import jobs
from benchmarks.peers.client import BudgetSpent, Client, at_once
from benchmarks.peers.curves import read_results
from benchmarks.peers.meter import PROPOSER_TOKENS, Meter
from benchmarks.peers.suites import SUITES, Suite
from benchmarks.peers.table import tables
from harnessopt.core.nouns import Task
from harnessopt.models.base import CallFailed, Reply
from tests.conftest import SHARED


class Parrot:
    """Repeats the last demo's answer. A message is ten tokens, and a reply two."""

    def __init__(self):
        self.asked = []

    def generate(self, request, limit, temperature, seconds):
        self.asked.append((request.shared, limit, temperature))
        *earlier, last = (message["content"] for message in request.messages)
        if last == "break":
            raise CallFailed("out of memory")
        text = f"sample {len(self.asked)}" if temperature else earlier[-1] if earlier[1:] else "no"
        return Reply(text, False, 10 * len(request.messages), 2, 0)


@pytest.fixture
def start(tmp_path):
    """Starts a meter. All of a test's meters share the replies on disk."""
    meters = []

    def started():
        meters.append(Meter(engine := Parrot(), "parrot", tmp_path / "replies.db"))
        threading.Thread(target=meters[-1].serve_forever, args=(0.01,)).start()
        return meters[-1].url, engine

    yield started
    for meter in meters:
        meter.shutdown()
        meter.server_close()


def chat(*texts):
    roles = ["system", *["user", "assistant"] * len(texts)]
    return [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]


def test_each_account_is_counted_apart_and_on_the_meters_terms(start):
    url, engine = start()
    one, other = Client(url, 5, 20), Client(url, 5, 20)
    for client in (one, one, other):
        client.ask("agent", chat("Be brief.", "hello"), temperature=1, max_tokens=500)
    one.ask("proposer", chat("Rewrite.", "this"), temperature=0.7, max_tokens=500)
    assert one.spent() == {"rollouts": 2, "proposals": 1, "tokens": 66}
    assert other.spent() == {"rollouts": 1, "proposals": 0, "tokens": 22}
    assert engine.asked == [(1, 20, 0), (1, PROPOSER_TOKENS, 0.7)]


def test_calls_made_at_once_cannot_pass_the_budget(start):
    url, engine = start()
    client = Client(url, 7, 20)
    with pytest.raises(BudgetSpent, match="7 rollouts"):
        at_once(lambda n: client.ask("agent", chat("Be brief.", f"task {n}")), range(40))
    assert client.spent()["rollouts"] == len(engine.asked) == 7
    assert client.was_refused()


def test_a_restarted_meter_replays_a_job_at_the_same_count(start):
    def job(url, seed):
        client = Client(url, 5, 20, seed)
        samples = [client.ask("proposer", chat("Rewrite.", "this"), temperature=1) for _ in "ab"]
        return samples, client.ask("agent", chat("Be brief.", "hello")), client.spent()

    first = job(start()[0], seed=0)
    url, engine = start()
    assert len(set(first[0])) == 2
    assert job(url, seed=0) == first
    assert not engine.asked
    job(url, seed=1)
    assert [temperature for *_, temperature in engine.asked] == [1, 1]


def test_demos_become_a_prefix_once_they_recur(start):
    url, engine = start()
    client = Client(url, None, 20)
    for demo, task in ("a1", "b2", "a3"):
        client.ask("agent", chat("Be brief.", demo, "answer", task))
    assert [shared for shared, *_ in engine.asked] == [1, 1, 3]


def test_a_failure_of_the_model_spoils_the_job_and_a_bad_call_is_not_counted(start):
    client = Client(start()[0], 5, 20)
    with pytest.raises(RuntimeError, match="'agent' or 'proposer'"):
        client.ask("another", chat("Be brief.", "hello"))
    assert client.spent() == jobs.NOTHING
    with pytest.raises(RuntimeError, match="out of memory"):
        client.ask("agent", chat("Be brief.", "break"))
    with pytest.raises(RuntimeError, match="failed on 1 call"):
        client.spent()


def test_harnessopts_curve_is_its_commits_at_the_meters_count(start, tmp_path):
    def tasks(split, size):
        topics = ["apples", "boats", "clouds"] * size
        return [Task(f"{split}{n}", f"{topics[n]} {split}{n}", topics[n]) for n in range(size)]

    splits = tasks("a", 45), tasks("b", 20), tasks("c", 6)
    suite = Suite("banking77", "exact", 20, "", "Name the topic.", *splits)
    job = jobs.Job(suite, "harnessopt", 0, 150, tmp_path / "results")
    assert not job.done
    result = jobs.run(job, start()[0])
    first, *_, last = result["curve"]
    assert (first["rollouts"], sum(first["scores"])) == (0, 0)
    assert 0 < last["rollouts"] <= result["spent"]["rollouts"] <= 150
    assert sum(last["scores"]) > 0
    own_summary = job.result.with_suffix(".log").read_text("utf-8")
    assert f'"rollouts": {result["spent"]["rollouts"]},' in own_summary
    assert job.done
    assert not replace(job, settings={"alpha": 0.2}).done


def test_the_table_compares_at_equal_budget_and_at_equal_score(tmp_path):
    curves = {"gepa": {0: 1, 120: 6, 240: 5}, "harnessopt": {0: 1, 30: 6, 90: 8}}
    for system, curve in curves.items():
        points = [
            {"rollouts": spent, "scores": [1] * right + [0] * (10 - right), "tokens_a_task": 50}
            for spent, right in curve.items()
        ]
        result = {"suite": "counting", "system": system, "row": system, "seed": 0, "curve": points}
        result |= {"setup": {"tasks": "same"}, "spent": {"rollouts": 300, "tokens": 15000}}
        (tmp_path / f"{system}.json").write_text(json.dumps(result), "utf-8")
    text = tables(read_results(tmp_path))
    assert "| GEPA | 50.0% | 50 | 300 | 15,000 | 50 | +30.0 (" in text
    assert "| GEPA | 0 | 60.0% | 120 | 30 | 0.25 |" in text


@pytest.mark.skipif(not SHARED.exists(), reason="needs the public datasets in ../shared/data")
@pytest.mark.parametrize("name", SUITES)
def test_neither_a_search_nor_a_pilot_meets_a_test_task(name):
    suite, pilot = (SUITES[name](SHARED / "tasks", pilot) for pilot in (False, True))
    seen = {task.input for task in suite.train + suite.validation + pilot.test}
    assert len({task.input for task in suite.test} - seen) == len(suite.test) > 0
    assert (pilot.train, pilot.validation) == (suite.train, suite.validation)
