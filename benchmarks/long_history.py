"""A long history from one real round: its events repeated, each time for a new commit."""

import json
import sqlite3
import subprocess
from contextlib import closing

from harnessopt.engine.project import Project
from harnessopt.harness.branch import message

KEPT_EVERY = 10


def _git(root, *arguments, stdin=""):
    done = subprocess.run(["git", *arguments], cwd=root, input=stdin.encode(), capture_output=True)
    done.check_returncode()
    return done.stdout.decode().split()


def _commits(root, baseline, owners):
    """One for each candidate, each adding a line. Those that are kept are on main."""
    prompt, parent, stream = (root / "system.md").read_text(), baseline, []
    for number, run in enumerate(owners, 1):
        name, edited = f"c{number}", f"{prompt}Rule {number}: mind the wording of the ticket.\n"
        trailers = [("Run", run), ("Candidate", name), ("Components", "system_prompt")]
        text = message(f"Add rule {number}", "", trailers)
        stream += [
            f"commit refs/harnessopt/{run}/{name}\nmark :{number}\n"
            f"committer harnessopt <harnessopt@localhost> {1_700_000_000 + number} +0000\n"
            f"data {len(text)}\n{text}from {parent}\n"
            f"M 100644 inline system.md\ndata {len(edited)}\n{edited}\nget-mark :{number}\n"
        ]
        if number % KEPT_EVERY == 0:
            prompt, parent = edited, f":{number}"
    stream += [f"reset refs/heads/main\nfrom {parent}\n"]
    commits = _git(root, "fast-import", "--quiet", "--force", stdin="".join(stream))
    _git(root, "reset", "-q", "--hard")
    return commits


def _without(names, value):
    if isinstance(value, dict):
        return {key: _without(names, item) for key, item in value.items() if key not in names}
    if isinstance(value, list):
        return [_without(names, item) for item in value if item not in names]
    return value


def _winner_only(events):
    """The others' rollouts stay, as the winner's. Its name becomes WINNER."""
    rows = [(*event[:4], json.loads(event[4])) for event in events]
    winner = next(data["id"] for _, _, kind, _, data in rows if kind == "landed")
    others = [row[4]["id"] for row in rows if row[2] == "proposed" and row[4]["id"] != winner]
    return [
        (*head, json.dumps(_without(others, data)).replace(f'"{winner}"', '"WINNER"'))
        for *head, data in rows
        if data.get("id") not in others
    ]


class _Writer:
    """Repeats events, with the ids that they cite moved along."""

    def __init__(self, database):
        self.database, self.count, self._moved = database, 0, {}

    def repeat(self, events, run, number, changes):
        for event_id, time, kind, key, written in events:
            data = json.loads(written.replace('"WINNER"', f'"c{number}"'))
            data |= {name: value for name, value in changes.get(kind, {}).items() if name in data}
            if kind == "settled":
                data["reservation"] = self._moved[data["reservation"]]
            elif kind == "proposed":
                data["evidence"] = [self._moved[cited] for cited in data["evidence"]]
            self._moved[event_id] = self.count = self.count + 1
            row = (self.count, time, run, kind, key and f"{key}{self.count}", json.dumps(data))
            self.database.execute("INSERT INTO events VALUES (?,?,?,?,?,?)", row)


def _round(writer, events, run, number, commit, parent):
    """`parent` is a name and a commit. Returns those of the next round's."""
    kept = number % KEPT_EVERY == 0
    place = {"round": number, "commit": commit, "parent": parent[0], "base": parent[0]}
    refusal = {} if kept else {"outcome": "rejected", "reason": "no gain on validation"}
    changes = {"proposed": place | {"parent_commit": parent[1]}, "judged": refusal}
    changes["landed"] = {"commit": commit, "parent": parent[1]}
    wanted = [one for one in events if kept or one[2] not in ("landing", "landed")]
    writer.repeat(wanted, run, number, changes)
    return (f"c{number}", commit) if kept else parent


def lengthen(root, candidates, runs):
    """The journal must hold one run, which kept one edit. Returns how many events it gets."""
    path = Project(root, measuring=False).journal_path
    with closing(sqlite3.connect(path)) as database, database:
        events = _winner_only(database.execute("SELECT id, time, kind, key, data FROM events"))
        kinds = [event[2] for event in events]
        start, end = kinds.index("phase"), kinds.index("landed") + 1
        ending = events[end : kinds.index("stopped") + 1]
        database.execute("DELETE FROM events")
        tip, each = json.loads(events[0][4])["baseline"], candidates // runs
        owners = [f"r{number // each:06x}" for number in range(candidates)]
        commits, writer = _commits(root, tip, owners), _Writer(database)
        for first in range(0, candidates, each):
            run, parent = owners[first], (tip, tip)
            writer.repeat(events[:start], run, first + 1, {"started": {"baseline": tip}})
            for n in range(first, first + each):
                parent = _round(writer, events[start:end], run, n + 1, commits[n], parent)
            tip = parent[1]
            writer.repeat(ending, run, first + each, {"tested": {"commit": tip}})
    return writer.count
