"""HumanEval through `harnessopt eval`, with its tests in the sandbox.

The model is a script on loopback that replies with the reference solutions, or with a control. So
this measures the workspace and its verifier, and no model's skill.

    python benchmarks/humaneval.py path/to/HumanEval.jsonl
"""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.scripted import PRICE, Server, question_of

OPTIONS = {
    "answer_file": "solution.py",
    "answer_prefix": "{prompt}",
    "verify": "python check.py",
    "verify_files": {
        "check.py": "from solution import *\n{test}\ncheck({entry_point})\nprint('PASS')"
    },
    "verify_seconds": 20,
}
REPLIES = {
    "reference, bare body": lambda row: row["canonical_solution"],
    "reference, stripped body": lambda row: row["canonical_solution"].strip(),
    "reference, body flush left": lambda row: textwrap.dedent(row["canonical_solution"]),
    "reference, fenced in prose": lambda row: (
        f"Here it is:\n```python\n{row['prompt']}{row['canonical_solution']}```\nThat is all."
    ),
    "control, empty body": lambda _: "    pass",
    "control, sys.exit(0)": lambda _: "    import sys; sys.exit(0)",
    "control, os._exit(0)": lambda _: "    import os; os._exit(0)",
    "control, prints PASS and exits": lambda _: "    print('PASS'); raise SystemExit",
}


def evaluate(suite: Path, reply, folder: Path) -> dict:
    rows = map(json.loads, suite.read_text("utf-8").splitlines())
    replies = {row["prompt"].strip(): reply(row) for row in rows}
    server = Server()
    server.script = lambda request: replies[question_of(request)]
    environment = {"type": "workspace", "options": OPTIONS}
    settings = {
        "model": {"name": "openai/scripted", "api_base": server.url, "price": PRICE},
        "suites": [{"path": str(suite), "input": "prompt", "environment": environment}],
    }
    (folder / "harness.yaml").write_text(json.dumps(settings), "utf-8")
    command = [sys.executable, "-m", "harnessopt", "eval", folder, "--json", "--no-cache"]
    try:
        env = os.environ | {"XDG_CACHE_HOME": str(folder)}
        return json.loads(subprocess.check_output([*command, "--concurrency", "2"], env=env))
    finally:
        server.stop()


if __name__ == "__main__":
    for name, reply in REPLIES.items():
        with tempfile.TemporaryDirectory() as scratch:
            began = time.monotonic()
            result = evaluate(Path(sys.argv[1]).resolve(), reply, Path(scratch))
        print(
            f"{name}: {result['score'] * result['tasks']:.0f} of {result['tasks']} pass, "
            f"{result['errors']} unscored, {result['calls']} calls, "
            f"{time.monotonic() - began:.0f} s",
            flush=True,
        )
