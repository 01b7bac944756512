from pathlib import Path

import pytest

from harnessopt.core.config import ScorerConfig
from harnessopt.core.nouns import Task
from harnessopt.suites.scorers.numbers import last_number
from harnessopt.suites.suite import SCORERS
from tests.conftest import ended, make_tasks, wait_for
from tests.support.scripted import Response


def build(kind, tasks):
    return SCORERS[kind](ScorerConfig(type=kind), Path(), tasks)


@pytest.mark.parametrize(
    ("output", "named"),
    [
        ("b", "B"),
        ("It is a dog, so (B).", "B"),
        ("A dog fits B", "B"),
        ("Not C. Answer: A", "A"),
        ("A or B", None),
    ],
)
def test_letter_choices(output, named):
    tasks = [Task(letter, "q", f"({letter})") for letter in "ABC"]
    scorer = build("choice", tasks)
    assert [t.id for t in tasks if scorer.score(t, output, None).value] == (
        [named] if named else []
    )


def scored_by(ws, scorer, count=2):
    ws.tasks(make_tasks(count, 0, 0))
    ws.configure(suites=[{"path": "tasks.jsonl", "scorer": scorer}])


def test_a_python_scorer_gives_feedback_may_print_and_is_part_of_the_cache_key(ws):
    ws.write(
        "score.py", "def grade(output, task):\n    print('noise')\n    return 0.5, task['id']\n"
    )
    scored_by(ws, {"python": "score.py:grade"})
    result = ws("eval")
    assert (result["score"], result["results"][0]["feedback"]) == (0.5, "train-0")
    ws.write("score.py", "def grade(output, task):\n    return {'score': True}\n")
    assert ws("eval")["score"] == 1
    ws.write("score.py", "\nimport nothing_here\n")
    assert "score.py:2" in ws("eval", status=2)["error"]


@pytest.mark.parametrize(
    "value", ["float('nan')", "float('inf')", "None", "1.5", "-1", "'1'", "{}", "1/0"]
)
def test_an_invalid_score_is_a_scorer_error(ws, value):
    ws.write(
        "score.py", f"def score(output, task): return 1 if task['id'] == 'train-0' else {value}"
    )
    scored_by(ws, {"python": "score.py"})
    result = ws("eval")
    assert (result["score"], result["scored"], result["errors"]) == (1, 1, 1)


def test_a_command_scorer_reads_json_and_text_stays_text(ws):
    ws.server.script = lambda _: "$(touch owned) é"
    ws.write("score.sh", """grep -q 'touch owned' && echo '{"score": 0.25, "feedback": "naïve"}'""")
    scored_by(ws, {"command": "sh score.sh"})
    result = ws("eval")
    assert (result["score"], result["results"][0]["feedback"]) == (0.25, "naïve")
    assert not (ws.root / "owned").exists()


def test_a_scorer_that_times_out_leaves_no_process(ws):
    stubborn = "trap '' TERM; setsid sleep 600 & echo $! > pids; sleep 600 & echo $! >> pids; wait"
    scored_by(ws, {"command": stubborn, "timeout": 0.5}, count=1)
    assert "limit on time" in ws("eval", status=1)["error"]
    for pid in map(int, ws.read("pids").split()):
        wait_for(lambda pid=pid: ended(pid), 10)


def test_a_judge_gets_the_rubric_and_a_reply_without_a_grade_is_an_error(ws):
    def script(request):
        if "Be {strict}" not in request["messages"][0]["content"]:
            return "an answer"
        good = "apples" in request["messages"][1]["content"]
        return '```json\n{"score": 0.5, "feedback": "thin"}\n```' if good else Response("Hmm")

    ws.server.script = script
    scored_by(ws, {"judge": "Be {strict}"})
    result = ws("eval", status=1)
    graded = result["results"][0]
    assert (graded["score"], graded["feedback"], result["errors"]) == (0.5, "thin", 1)


@pytest.mark.parametrize("labels", [("-1", "1"), ("<=50K", ">50K"), ("C", "C++", "C#")])
def test_choices_that_differ_only_in_symbols(labels):
    tasks = [Task(label, "q", label) for label in labels]
    scorer = build("choice", tasks)
    for label in labels:
        assert [t.id for t in tasks if scorer.score(t, f"It is {label}.", None).value] == [label]


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("答案是42", 42),
        ("Rs.500", 500),
        ("So...42", 42),
        ("12 m^2", 12),
        (r"\boxed{1{,}000}", 1000),
        ("1/2", 0.5),
        ("10-4", 4),
        ("H2O", None),
    ],
)
def test_the_last_number(text, number):
    assert last_number(text) == number


def test_a_python_scorer_that_hangs_is_given_up_on(ws):
    ws.write("score.py", "import time\ndef score(output, task): time.sleep(600)")
    scored_by(ws, {"python": "score.py", "timeout": 0.1})
    assert "took over" in ws("eval", status=1)["error"]
