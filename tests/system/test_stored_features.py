"""What each feature of a release stored opens whole, and reads as it did then.

Only the command line, git and sqlite3 are used, so no change of the package's layout reaches here.
"""

import html
import json
import lzma
import re
from pathlib import Path

import pytest

from tests.engine.search.test_climb import by_topic
from tests.support.scripted import Response, results_of
from tests.support.stored_runs import FEATURES, STORED, events, extract, printed, rows, told

# Every kind of event that 0.3.0 can write, and then those that 0.4.0 added.
KINDS = """
audited calibrated compared contended contested controlled declined demoted divided entered
evaluated executed grouped held judged landed landing log_failure log_read log_withheld looked
malformed measuring moved noise not_landed note opened paused phase plan proposed pruned raced
reflected removals reported reserved resumed reverted rolled_back rollout sealed searched searching
settled skipped solved spared staged staging started stepped stopped tested totals training
transferred turned weighed

against_old_model climbed doubted gate_metrics gated gating joined lapsed log_files log_transcript
models_compared observed rebased released restacked swept
"""
SLOW = {f"0.3.0/{name}" for name in ("mechanism", "rig", "siblings", "sides")} | {"0.4.0/line"}
GONE = {"forecast", "forecasts"}  # the keys that CHANGELOG.md's upgrade tables name
# An edit taken out by hand now counts as reverted (docs/history.md), and teaches no editor.
CHANGED = {
    "0.3.0/train-editor": (
        "log.candidates[1].in_force:",
        "log --verify.candidates[1].in_force:",
        "train export --out ../datasets.notes[0]:",
        "train export --out ../datasets.rows.proposer_",
        "train export --out ../datasets.rows.reflector_preference:",
    )
}
# Sections of the last run's report, with words that the feature's own events put there.
SHOWN = {
    "0.3.0/alarm": {"answer": "Evaluator exploitation", "audit": "held-out evaluator agree? alarm"},
    "0.3.0/capped": {"answer": "1 cut by the cap"},
    "0.3.0/coevolve": {"rounds": "Curriculum: Order", "audit": "frozen control? yes"},
    "0.3.0/cost": {"answer": "a rollout went from $0.00025 to $0.000082"},
    "0.3.0/learn": {"answer": "from 0.0% to 100.0%", "changes": "know-all"},
    "0.3.0/learn-unmeasured": {"answer": "No suite has measured", "changes": "pnpm"},
    "0.3.0/mechanism": {"rounds": "Mechanism: Keep 1 of 6"},
    "0.3.0/prune": {"answer": "183 bytes smaller"},
    "0.3.0/rig": {"rounds": "Rigging: Rig 4 of 4"},
    "0.3.0/run": {"answer": "tried 5 edits and kept 3", "changes": "Never refund."},
    "0.3.0/siblings": {"candidates": "merge"},
    "0.3.0/sides": {"rounds": "Feedback: Raise agreement"},
    "0.3.0/small-suite": {"candidates": "editor", "changes": "know-all"},
    "0.3.0/train-editor": {"training": "Promotion promoted Editor"},
    "0.3.0/train-worker": {"training": "GRPO made worker v2 in 4 steps"},
    "0.3.0/transfer": {"transfer": "openai/deaf"},
    "0.4.0/application": {"changes": "Use it for refunds.", "spend": "User openai/user"},
    "0.4.0/coding": {"metrics": "noted 0.0% 100.0%"},
    "0.4.0/line": {"answer": "tried 7 edits and kept 1", "remaining": "12 of 46 observed"},
    "0.4.0/models": {"answer": "Against openai/m", "remaining": "It names no topic."},
    "0.4.0/rig": {"rounds": "Rigging: Rig 1 of 1"},
    "0.4.0/untested": {"answer": "verified at 2.5% or less"},
}


def differences(then, now, at=""):
    """Keys may be added, and nothing else may change."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key in then.keys() - GONE:
            yield from differences(then[key], now.get(key, "(missing)"), f"{at}.{key}")
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for number, pair in enumerate(zip(then, now, strict=True)):
            yield from differences(*pair, f"{at}[{number}]")
    elif now != (pytest.approx(then) if isinstance(then, float) else then):
        yield f"{at}: {then!r:.200} is now {now!r:.200}"


class Stored:
    """One feature's project, unpacked in another place than it was made in."""

    def __init__(self, name, ws, monkeypatch):
        self.told, self.ws, self.project = told(name), ws, ws.root.with_name("project")
        extract(name, self.project)
        ws.root = self.project / self.told["harness"]
        monkeypatch.chdir(ws.root)
        (self.journal,) = self.project.glob(".git/harnessopt/*/journal.db")

    def __call__(self, line, status=0):
        """Its JSON, as if it had never been moved."""
        printed(self.ws, line, status)
        homes = str(self.project.parent), str(Path(self.told["project"]).parent)
        return json.loads(self.ws.stdout.replace(*homes))

    def connect(self):
        """Before any command that calls a model: the stored port was another server's."""
        self.ws.settings = json.loads(self.ws.read("harness.yaml"))
        self.ws.configure(self.ws.settings.pop("model") | {"api_base": self.ws.server.url})

    def sections(self, line):
        """The text of each that is shown."""
        self(f"{line} --out ../../page.html")
        page = Path("../../page.html").read_text("utf-8")
        found = re.findall(r'(?s)<section id="([\w-]+)" aria-.*?>(.*?)</section>', page)
        return {k: " ".join(html.unescape(re.sub("<.*?>", " ", v)).split()) for k, v in found}


@pytest.fixture
def stored(name, bare, monkeypatch):
    return Stored(name, bare, monkeypatch)


@pytest.mark.parametrize(
    "name", [pytest.param(one, marks=[pytest.mark.slow] * (one in SLOW)) for one in FEATURES]
)
def test_it_reads_as_it_did_and_reverts_and_its_audit_log_verifies(name, stored):
    then, before = stored.told, rows(stored.journal)
    changed = [
        one for line, was in then["printed"].items() for one in differences(was, stored(line), line)
    ]
    assert not [one for one in changed if not one.startswith(CHANGED.get(name, ()))]

    for line, shown in then["sections"].items():
        sections = stored.sections(line)
        assert sections.keys() >= {*shown}
        for section, words in SHOWN[name].items() if line == "report" else ():
            assert words in sections[section]

    # It has the user's commits and no run, and CHANGELOG.md says that this now fails.
    if name == "0.3.0/evals":
        assert "nothing was changed" in stored("revert", status=1)["error"]
    else:
        undone = stored("revert")
        assert not [*differences(then["revert"] | {"commit": undone["commit"]}, undone)]
    trees = stored.ws.git("for-each-ref", "--format=%(refname) %(tree)", "refs/heads")
    assert trees == then["trees"]
    assert stored("log --verify")["status"] == ("intact" if then["sections"] else "empty")
    assert rows(stored.journal)[: len(before)] == before


@pytest.mark.parametrize("name", ["0.3.0/sides", "0.3.0/mechanism"])
def test_a_run_of_a_deleted_side_is_audited_and_cannot_go_on(stored):
    audit = stored("audit --max-calls 0")
    assert "a deleted side" in str(audit["warnings"]) and audit["diversity"]["measured"]
    assert re.search(r"harness.yaml:\d+: .* was deleted", stored("coevolve", status=2)["error"])
    stored.ws.write("harness.yaml", stored.ws.read("harness.yaml").partition(',\n "coev')[0] + "}")
    assert "start a new one" in stored("coevolve --resume", status=2)["error"]


@pytest.mark.parametrize("name", ["0.3.0/capped"])
def test_a_capped_run_goes_on_after_gc(stored):
    stored.connect()
    last = stored.told["printed"]["log"]["runs"][-1]
    resumed = stored("run --resume --max-rollouts 99 --sandbox none")
    assert (resumed["run"], resumed["test"]["verified"]) == (last["run"], True)
    assert resumed["cost"] == pytest.approx(last["cost"] + stored.ws.server.spent)
    assert stored("log --verify")["verified"]


@pytest.mark.parametrize("name", ["0.3.0/learn-unmeasured"])
def test_logs_stay_known_and_a_waiting_edit_is_approved(stored):
    again = stored("learn logs")
    assert (again["new_logs"], again["known_logs"], again["waiting"]) == (0, 2, ["c1"])
    stored("approve c1")
    assert "`pnpm i x` then worked" in stored.ws.read("memory/learned.md")
    assert stored("log --verify")["verified"]


@pytest.mark.parametrize("name", ["0.3.0/solve"])
def test_a_solved_task_is_not_paid_for_again(stored):
    stored.ws.git("checkout", "HEAD^", "harness.yaml", "tasks.jsonl")
    again = stored.ws("solve", "Tell me of apples", "--out", "apples", "--max-calls", 0)
    assert (again["output"], again["calls"]) == ("APPLES", 0)


@pytest.mark.parametrize("name", ["0.4.0/line"])
def test_a_line_that_waits_for_review_lands_and_is_tested(stored):
    stored.connect()
    stored.ws.server.script = by_topic
    stored("approve")
    assert stored("run --resume --sandbox none")["test"]["verified"]
    kept = re.findall(r"know-(\w+)", stored.ws.read("system.md"))
    assert kept == ["ta", "tc", "td", "te", "tf"] and stored("log --verify")["verified"]


@pytest.mark.parametrize("name", ["0.4.0/coding"])
def test_a_task_from_git_can_still_be_solved(stored):
    stored.connect()
    mend = Response(tool_calls=[("shell", {"command": "echo 'add = int.__add__' > calc.py"})])
    stored.ws.server.script = lambda request: "Done." if results_of(request) else mend
    assert stored("eval --suite from-git.jsonl --sandbox none")["score"] == 1


@pytest.mark.parametrize("name", ["0.3.0/transfer", "0.4.0/application"])
def test_rollouts_are_still_cached(stored):
    again = stored("eval --max-calls 0")
    assert (again["score"], again["calls"]) == (1, 0)


def test_every_kind_of_event_is_stored():
    assert {kind for kind, _ in events()} >= {*KINDS.split()}


def test_nothing_tells_of_the_machine_or_its_user():
    for name in FEATURES:
        files = (STORED / f"{name}.{ending}.xz" for ending in ("tar", "json"))
        data = b"".join(lzma.decompress(file.read_bytes()) for file in files)
        data = data.replace(told(name)["project"].encode(), b"")
        assert told(name)["project"].startswith("/srv/stored/")
        assert not re.search(rb"/(tmp|home|root|work|Users)/", data), name
        assert {*re.findall(rb"@[a-z]{3,}\.[a-z]{2,7}", data)} <= {b"@example.invalid"}, name
