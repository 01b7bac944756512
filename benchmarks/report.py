"""How long the page of a large run takes to make, and to open in Chromium.

python benchmarks/report.py [CANDIDATES [TASKS]]

The run is real and its model is scripted. A run gives each edit only the tasks that its verdict
needs, so the journal is then filled in as if every edit had run every task: the worst case.
"""

import itertools
import json
import random
import re
import shutil
import sqlite3
import statistics
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from playwright.sync_api import sync_playwright
from scale import make_harness, measure, prose

from harnessopt.engine.project import Project

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.scripted import Server, question_of, system_of

TURNS = 3
PAINTED = """new Promise((done) => requestAnimationFrame(() => setTimeout(() =>
    done(performance.now() / 1000))))"""


def scripted(edits):
    """One edit in five is a hint, and later hints mend more. Every edit changes some luck."""
    numbers = itertools.count(1)

    def reply(request):
        system, question = system_of(request), question_of(request)
        if not system.startswith("Route"):
            kind = "Hint" if (number := next(numbers)) % 5 == 0 else "Rule"
            edit = {"file": "system.md", "old": "", "new": f"{kind} {number}: {prose(20)}."}
            return json.dumps({"reason": f"Add {kind.lower()} {number}.", "edits": [edit]})
        need = random.Random(question).random() + random.Random(system + question).gauss(0, 0.08)
        hint = max(map(int, re.findall(r"Hint (\d+)", system)), default=0)
        known = need < 0.2 + 0.7 * hint / edits
        return question.split()[-1].rstrip(".") if known else f"I am not sure. {prose(10)}"

    return reply


def run(root, server, candidates, tasks):
    make_harness(root, server.url, tasks)
    settings = json.loads((root / "harness.yaml").read_bytes())
    settings |= {"proposers": ["reflective"], "lessons": "off"}
    (root / "harness.yaml").write_text(json.dumps(settings), "utf-8")
    server.script = scripted(candidates)
    measure("eval", root)
    done = measure("run", root, "--rounds", candidates, "--no-prune", "--json")
    assert len(json.loads(done.output)["candidates"]) == candidates


def fill(root):
    """Each missing rollout is a copy of the start's."""
    path = Project(root, measuring=False).journal_path
    with closing(sqlite3.connect(path)) as journal, journal:

        def read(kind):
            rows = journal.execute("SELECT time, run, data FROM events WHERE kind = ?", (kind,))
            return [(time, run, json.loads(data)) for time, run, data in rows]

        played = [data for _, _, data in read("rollout")]
        known = {(one["harness"], one["task"]) for one in played}
        starts = {one["task"]: one for one in reversed(played)}
        copies = (
            (time, run, json.dumps(one | {"harness": edit["harness"]}))
            for time, run, edit in read("proposed")
            for task, one in starts.items()
            if (edit["harness"], task) not in known
        )
        insert = "INSERT INTO events (time, run, kind, data) VALUES (?, ?, 'rollout', ?)"
        journal.executemany(insert, copies)


def opening(browser, path):
    """Seconds to the first frame after the file has loaded, and those of the page's thread."""
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: sys.exit(str(error)))
        session = context.new_cdp_session(page)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})
        page.goto(path.as_uri(), timeout=0)
        wall, metrics = page.evaluate(PAINTED), session.send("Performance.getMetrics")["metrics"]
        return wall, next(one["value"] for one in metrics if one["name"] == "TaskDuration")


def plain_table(grid, path):
    """The baseline: only the same scores, as one table with no style or script."""
    rows = (
        f"<tr><th>{task['id']}" + "".join(f"<td>{c.get(str(n), '')}" for c in grid["scores"])
        for n, task in enumerate(grid["tasks"])
    )
    path.write_text(f"<!doctype html><table>{''.join(rows)}</table>", "utf-8")


def show(name, root, browser):
    out, table = root.with_suffix(".html"), root.with_suffix(".table.html")
    made = [measure("report", "-C", root, "--out", out) for _ in range(TURNS)]
    grid = json.loads(out.read_text("utf-8").split('id="data">')[1].split("</script>")[0])
    plain_table(grid, table)
    turns = [[opening(browser, path) for path in (out, table)] for _ in range(TURNS)]
    ours, plain = (
        "{:.2f} s ({:.2f} s of CPU)".format(*map(statistics.median, zip(*times, strict=True)))
        for times in zip(*turns, strict=True)
    )
    print(
        f"{name}: {len(grid['columns']) - 1} candidates, {len(grid['tasks']):,} tasks, "
        f"{sum(map(len, grid['scores'])):,} scores, {len(grid['rollouts']):,} traces\n"
        f"  made in {statistics.median(one.wall for one in made):.2f} s "
        f"({statistics.median(one.cpu for one in made):.2f} s of CPU, {made[0].megabytes:.0f} MB), "
        f"{out.stat().st_size / 1e6:.1f} MB; opens in {ours}, a plain table in {plain}",
        flush=True,
    )


if __name__ == "__main__":
    sizes = [*map(int, sys.argv[1:]), *(100, 1000)[len(sys.argv) - 1 :]]
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        root, server = Path(scratch) / "harness", Server()
        run(root, server, *sizes)
        server.stop()
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        show("As run", root, browser)
        fill(root)
        show("Filled in", root, browser)
