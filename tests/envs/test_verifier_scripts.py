"""No edit can reach a script that the verifier runs, however indirectly."""

from harnessopt.engine.project import Project


def test_what_a_verifier_s_script_runs_is_no_component(ws):
    ws.write("Makefile", "test:\n\t@sh ci.sh\n")
    ws.write("ci.sh", "set -e\npython .claude/scripts/grade.py\n")
    for name in ("grade", "tidy"):
        ws.write(f".claude/scripts/{name}.py", "")
    world = {"type": "workspace", "options": {"verify": "make test"}}
    ws.configure(runtime="claude-code", suites=[{"path": "tasks.jsonl", "environment": world}])
    assert Project(ws.root).working_harness().paths("scripts") == [".claude/scripts/tidy.py"]
