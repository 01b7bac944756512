"""A scorer from another package, whose `Score` nothing has checked."""

from harnessopt.core.nouns import Score
from harnessopt.suites.scorers.matching import TargetScorer
from harnessopt.suites.suite import SCORERS
from tests.conftest import make_tasks


class Wordless(TargetScorer):
    def matches(self, target, output):
        return True

    def score(self, task, output, meter):
        return Score(True, None)


def test_a_score_without_feedback_is_recorded(bare, monkeypatch):
    monkeypatch.setitem(SCORERS, "wordless", Wordless)
    bare.tasks(make_tasks(2, 0, 0))
    bare.configure(suites=[{"path": "tasks.jsonl", "scorer": "wordless"}])
    assert bare("eval")["errors"] == 0
    recorded = [(one.event.score, one.event.feedback) for one in bare.events("rollout")]
    assert recorded == [(1, ""), (1, "")]
