"""A change to a file that a score depends on is measured, and not served from the cache."""

from tests.conftest import make_tasks

SCORER = """\
from pathlib import Path

def score(output, task):
    if not output:
        import rules
    return output in (Path(__file__).parent / "data" / "right.txt").read_text()
"""


def test_a_scorer_s_data_and_late_imports_and_setup_s_files_are_in_the_key(bare):
    def measured():
        result = bare("eval")
        return result["score"], result["reused"]

    bare.tasks(make_tasks(1, 0, 0))
    files = {"score.py": SCORER, "rules.py": "WEIGHT = 1", "data/right.txt": "", "seed.sql": ""}
    for path, text in files.items():
        bare.write(path, text)
    bare.configure(
        suites=[{"path": "tasks.jsonl", "scorer": {"python": "score.py:score"}}],
        setup='cp "$HARNESSOPT_ROOT/seed.sql" . && echo ran >> "$HARNESSOPT_ROOT/log"',
    )
    assert [measured(), measured()] == [(0, 0), (0, 1)]
    for path in ("data/right.txt", "seed.sql"):
        bare.write(path, "unsure")
        assert measured() == (1, 0)
    bare.write("rules.py", "WEIGHT = 1.0")
    assert measured()[1] == 0
