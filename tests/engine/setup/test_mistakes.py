"""The usual mistakes, which `check` finds with no model call."""

import pytest

from harnessopt.core.errors import HarnessoptError
from harnessopt.engine.setup.mistakes import scoring
from tests.conftest import make_tasks


def warned(bare, scorer="exact", target=None, **settings):
    if target:
        bare.tasks([task | {"target": target(n)} for n, task in enumerate(make_tasks())])
    bare.configure(suites=[{"path": "tasks.jsonl", "scorer": scorer}], **settings)
    bare.result = bare("check")
    assert not bare.server.requests
    return "\n".join(bare.result["warnings"])


def test_no_fault_hides_another(bare):
    tasks = make_tasks(4, 3, 3)
    bare.tasks([*tasks, tasks[0] | {"id": "again"}, tasks[1] | {"id": "other", "target": "X"}])
    bare.model = {"name": "openai/unlisted"}
    judge = {"name": "openai/judge", "api_key_env": "JUDGE_KEY", "price": {"input": 0, "output": 0}}
    said = warned(bare, {"judge": "Is it right?"}, judge_model=judge)
    for cause in ("no price", "OPENAI_API_KEY", "JUDGE_KEY", "repeat another", "too few"):
        assert cause in said
    assert bare.result["duplicates"][0]["ids"] == ["train-0", "again"]
    assert bare.result["conflicts"][0]["targets"] == ["BOATS", "X"]
    text = bare.text("check")
    assert "'BOATS' or 'X'" in text and "about 210 validation tasks, or 700 in all" in text
    assert "not probed: it needs a model" in text


@pytest.mark.parametrize(
    ("scorer", "target", "cause"),
    [
        ("regex", lambda n: f"({n})?", "100% to an empty reply and 100% to nonsense"),
        ("exact", lambda n: "fine" if n % 8 else "fraud", "always answering 'fine' scores 88%"),
        ("contains", None, "100% to a list of every answer"),
        ("regex", lambda n: f"Question|{n}", "100% to a reply that repeats the input"),
    ],
)
def test_a_reply_that_does_no_work_must_not_score_high(bare, scorer, target, cause):
    assert cause in warned(bare, scorer, target)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("print('noise'); return output == task['target'], 'why'", None),
        ("return output in task['target'] or 0.9", "passes almost anything"),
        ("return output == task['target'] + '\\n'", "fails 12 of 12 tasks on their own target"),
        ("return {task['target']: 1}[output]", "breaks on a bad reply"),
    ],
)
def test_a_python_scorer_is_probed(bare, body, cause):
    bare.write("score.py", f"def score(output, task):\n    {body}\n")
    said = warned(bare, {"python": "score.py"})
    assert bare.result["suites"][0]["probes"]["tasks"] == 12
    assert cause in said if cause else not said


def test_a_probed_command_writes_nothing_and_sees_no_key(bare, monkeypatch):
    bare.tasks(make_tasks(1, 1, 1))
    bare.write(".env", "UNUSED=1\n")
    monkeypatch.setenv("SOME_API_KEY", "made-up")
    bare.write("score.sh", 'touch made; grep -q UNUSED .env || [ "$SOME_API_KEY" ] || echo True\n')
    assert "passes almost anything" in warned(bare, {"command": "sh score.sh"})
    assert not (bare.root / "made").exists()

    def no_sandbox():
        raise HarnessoptError("none")

    monkeypatch.setattr(scoring, "choose_sandbox", no_sandbox)
    assert "not probed: no sandbox works here" in bare.text("check")
    assert not (bare.root / "made").exists()
