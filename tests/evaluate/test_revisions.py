"""What a later release's scorers do to stored rollouts and to an unfinished run."""

from harnessopt.suites.scorers import REVISIONS
from tests.conftest import make_tasks


def prepare(ws):
    ws.tasks(make_tasks(8, 12, 8))
    ws.configure(suites=[{"path": "tasks.jsonl", "scorer": "choice"}])


def test_a_run_resumes_under_a_revised_scorer_and_reuses_no_old_score(ws, monkeypatch):
    prepare(ws)
    with monkeypatch.context() as earlier:
        earlier.delitem(REVISIONS, "choice")  # as in 0.3.0
        ws("eval")
        first = ws("run", "--max-rollouts", 12, status=None)
    assert first["stopped"] == "cap"
    assert not any(row["reused"] for row in ws("eval")["results"])
    resumed = ws("run", "--resume", "--max-rollouts", 200)
    assert resumed["run"] == first["run"] and resumed["test"]["verified"]


def test_a_report_keeps_the_rollouts_that_its_run_reused(ws, monkeypatch, tmp_path):
    def report():
        ws("report", "--out", page := tmp_path / "page.html")
        return page.read_text("utf-8")

    prepare(ws)
    with monkeypatch.context() as earlier:
        earlier.delitem(REVISIONS, "choice")
        ws("eval")
        ws("run")
        then = report()
    assert report() == then
