"""Any order of run, resume, approve, revert, kills and the user's own edits, against a model.

Each edit adds a note that teaches one topic, so the files say which edits are in force. For a
longer search, set HARNESSOPT_TEST_SEQUENCES to the number of sequences.
"""

import itertools
import os
import sys

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.conftest import Workspace
from tests.support.scripted import TOPICS
from tests.support.striking import Fault, attempt

SEQUENCES = int(os.environ.get("HARNESSOPT_TEST_SEQUENCES", 0))
NEXT_TOPIC = (
    f"mkdir -p memory; for t in {' '.join(TOPICS)}; do "
    "[ -e memory/$t.md ] || { echo know-$t > memory/$t.md; echo $t; break; }; done"
)
RUN = ("run", "--rounds", 1, "--no-prune", "--sandbox", "none")
KILLS = st.sampled_from([None, "after landing", "git moves the branch", "git merge-base"])


class History(RuleBasedStateMachine):
    def __init__(self, root, server):
        super().__init__()
        self.ws = ws = Workspace(root, server)
        ws.tasks(
            {
                "input": f"Question {n} in {split} on {topic}",
                "target": topic.upper(),
                "split": split,
            }
            for split, size in (("train", 1), ("validation", 5))
            for topic, n in itertools.product(TOPICS, range(size))
        )
        ws.configure(proposers=[{"command": NEXT_TOPIC}], lessons="off")
        ws.git("init", "-q", "-b", "main")
        self.head = ws.commit()
        ws.write("theirs.txt", "Staged.\n")
        ws.git("add", "theirs.txt")
        self.kept = []  # the topics in force, the oldest edit first
        self.waiting = None  # the topic that awaits review
        self.began = None  # the harness that it was measured on
        self.commits, self.system = 1, ws.read("system.md")

    def perform(self, line, kill):
        """A command that was killed is given again, or resumed if it had begun a run."""
        if not kill:
            return self.ws(*line)
        runs = len(self.ws.events("started"))
        assert attempt(self.ws, line, Fault("kill", kill)).status == -9
        return self.ws(*line, *["--resume"] * (len(self.ws.events("started")) > runs))

    def keep(self, topic):
        self.kept.append(topic)
        self.waiting, self.commits = None, self.commits + 1

    @initialize()
    def begin(self):
        self.run(True, None)

    @precondition(lambda self: len(self.kept) < len(TOPICS))
    @rule(review=st.booleans(), kill=KILLS)
    def run(self, review, kill):
        topic = next(one for one in TOPICS if one not in self.kept)
        result = self.perform([*RUN, *["--review"] * review], not review and kill)
        assert result["stopped"] == ("review" if review else "rounds")
        self.waiting, self.began = topic, self.harness()
        if not review:
            self.keep(topic)

    def harness(self):
        return sorted(self.kept), self.system

    @precondition(lambda self: self.waiting)
    @rule()
    def resume(self):
        stopped = self.ws(*RUN, "--resume")["stopped"]
        assert stopped == ("review" if self.harness() == self.began else "edited")

    @precondition(lambda self: self.waiting)
    @rule(kill=KILLS)
    def approve(self, kill):
        if self.harness() != self.began:
            assert "no longer holds" in self.ws("approve", status=1)["error"]
            return
        assert self.perform(["approve"], kill)["commit"]
        self.keep(self.waiting)
        assert self.ws(*RUN, "--resume")["stopped"] == "rounds"

    @precondition(lambda self: self.waiting)
    @rule()
    def turn_down(self):
        assert self.ws("approve", "--reject")["commit"] is None
        self.waiting = None

    @precondition(lambda self: self.kept)
    @rule(kill=KILLS, oldest=st.booleans())
    def revert(self, kill, oldest):
        topic = self.kept.pop(0 if oldest else -1)
        named = [self.in_force[topic]] * oldest
        assert self.perform(["revert", *named], kill)["files"] == [f"memory/{topic}.md"]
        self.commits += 1

    @rule()
    def edit_by_hand(self):
        self.system += "Mine.\n"
        self.ws.write("system.md", self.system)
        self.ws.git("commit", "-qm", "Mine", "system.md")
        self.commits += 1

    @invariant()
    def files_git_and_the_journal_agree(self):
        ws = self.ws
        self.in_force = {c["rationale"]: c["id"] for c in ws("log")["candidates"] if c["in_force"]}
        assert list(self.in_force) == self.kept
        assert sorted(path.stem for path in ws.root.glob("memory/*")) == sorted(self.kept)
        assert (ws.read("system.md"), ws.git("status", "-s")) == (self.system, "A  theirs.txt")
        commits = ws.git("rev-list", "HEAD").split()
        assert len(commits) == self.commits and self.head in commits  # none lost, doubled or redone
        self.head = commits[0]


@pytest.mark.skipif(sys.platform != "linux", reason="faults are injected on Linux only")
def test_any_order_of_commands_keeps_the_history_whole(tmp_path, server):
    folders = (tmp_path / str(n) for n in itertools.count())
    limits = settings(
        max_examples=SEQUENCES or 2,
        stateful_step_count=12 if SEQUENCES else 5,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],  # shrinking takes many minutes, and sequences are short
    )
    run_state_machine_as_test(lambda: History(next(folders), server), settings=limits)
