"""`log`, `diff` and `approve`: reading what runs did, and letting an edit in."""

from dataclasses import asdict
from difflib import unified_diff
from pathlib import Path
from typing import Any

from harnessopt.core.errors import HarnessoptError, InputError, did_you_mean
from harnessopt.core.nouns import COMPONENTS
from harnessopt.harness.branch import Branch
from harnessopt.harness.repository import Repository
from harnessopt.harness.undo import landed_edits
from harnessopt.journal.runs import UNMEASURED, Candidate, Run, read_runs
from harnessopt.journal.store import Journal
from harnessopt.models.budget import Spend, read_spend
from harnessopt.operations.project import Project
from harnessopt.search.candidates import land
from harnessopt.search.unmeasured import rebased

_INTERNAL = ("harness", "defect", "strategy", "parent_commit", "situation")


def check_component(component: str | None) -> None:
    if component is not None and component not in COMPONENTS:
        raise InputError(f"unknown component '{component}'; {did_you_mean(component, COMPONENTS)}")


def last_run(runs: list[Run]) -> Run:
    if not runs:
        raise HarnessoptError("this harness has had no run yet")
    return runs[-1]


def resolve(repository: Repository, journal: Journal, revision: str) -> str:
    """The commit of a candidate id, a run id, `baseline`, `verified` or a git revision."""
    runs = read_runs(journal)
    named = {one.id: one.commit for run in runs for one in run.candidates}
    named |= {run.id: run.incumbent for run in runs}
    if revision == "baseline":
        return last_run(runs).baseline
    if revision == "verified":
        for event in reversed(journal.events("tested")):
            if event.data["verified"]:
                return str(event.data["commit"])
        raise HarnessoptError("the test split has verified no state yet; try `--to baseline`")
    if commit := repository.resolve(named.get(revision, revision)):
        return commit
    raise InputError(f"'{revision}' is not a candidate, a run or a git revision")


def _described(repository: Repository, run: Run) -> list[dict[str, Any]]:
    tip = repository.resolve(run.settings["ref"]) or repository.resolve("HEAD")
    in_force = {(e.run, e.candidate) for e in landed_edits(repository, tip) if e.in_force}
    return [
        {name: value for name, value in asdict(one).items() if name not in _INTERNAL}
        | {"in_force": (run.id, one.id) in in_force, "unmeasured": one.stage == UNMEASURED}
        for one in run.candidates
    ]


def _offer(run: Run) -> Candidate | None:
    """The edit that waits for review, or else the best that the suites were too small to decide."""
    waiting = [
        one
        for one in run.candidates
        if one.parent == run.incumbent_id and not (one.landed or one.declined or run.rolled_back)
        if one.verdict == "accepted" or (one.verdict, one.stage) == ("inconclusive", "gate")
    ]
    return max(
        waiting,
        key=lambda c: (c.verdict == "accepted", (c.effect or {}).get("low", -1)),
        default=next((one for one in run.candidates if one.waits), None),
    )


def run_summary(project: Project, journal: Journal, run: Run) -> dict[str, Any]:
    spent, offer = read_spend(journal, run.id), _offer(run)
    test = run.test and {
        k: v for k, v in run.test.items() if k not in ("fingerprints", "spent", "caps")
    }
    if test:  # an edit approved since then has not been tested
        test["stale"] = test["commit"] != run.incumbent
        test["verified"] &= not test["stale"]
    return {
        "run": run.id,
        "stopped": run.stopped,
        "cost": spent.cost,
        "cost_estimated": run.settings.get("cost_estimated", False),
        "calls": spent.calls,
        "rollouts": spent.rollouts,
        "minutes": spent.minutes,
        "errors": sum(bool(event.data["error"]) for event in journal.events("rollout", run=run.id)),
        "caps": run.settings["caps"],
        "baseline": run.baseline,
        "branch": None if run.settings["checked_out"] else run.settings["ref"].split("/", 2)[-1],
        "uncommitted": run.settings["uncommitted"],
        "test": test,
        "rolled_back": run.rolled_back,
        "candidates": _described(project.require_repository(), run),
        "skipped": [{"proposer": one["proposer"], "reason": one["reason"]} for one in run.skipped],
        "offer": offer and offer.id,
        "contributions": run.pruned["contributions"] if run.pruned else [],
        "velocity": _velocity(run, test, spent),
    }


def _velocity(run: Run, test: dict[str, Any] | None, spent: Spend) -> dict[str, Any]:
    """The gate's gains stand in where there is no test, though they flatter."""
    tested = test is not None and not test["stale"]
    gated = sum(one.effect["gain"] for one in run.candidates if one.landed and one.effect)
    gain = 0 if run.rolled_back else test["gain"] if test and tested else gated
    amounts = {"rollout": spent.rollouts, "dollar": spent.cost, "minute": spent.minutes}
    rates = {f"per_{name}": gain / amount if amount else None for name, amount in amounts.items()}
    return {"gain": gain, "split": "test" if tested else "validation", **rates}


def log(directory: Path) -> dict[str, Any]:
    project = Project(directory, measuring=False)
    runs = []
    if project.repository and project.journal_path.exists():
        with project.journal() as journal:
            runs = [run_summary(project, journal, run) for run in read_runs(journal)]
    return {"candidates": [one for run in runs for one in run.pop("candidates")], "runs": runs}


def diff(
    directory: Path, revision: str | None = None, component: str | None = None
) -> dict[str, Any]:
    """A candidate's or a run's changes. For any other revision, the changes since then."""
    check_component(component)
    project = Project(directory, measuring=False)
    if not project.repository and not revision:
        return {"run": None, "test": None, "candidates": [], "changes": []}
    repository = project.require_repository()
    with project.journal() as journal:
        runs = read_runs(journal)
        run = next((one for one in reversed(runs) if revision in (None, one.id)), None)
        if run:
            shown = [one for one in run.candidates if one.landed or one.awaits_landing]
            before, after = (
                run.baseline,
                next((one.commit for one in reversed(shown) if not one.landed), run.incumbent),
            )
        elif not revision:
            return {"run": None, "test": None, "candidates": [], "changes": []}
        else:
            commit = resolve(repository, journal, revision)
            shown = [one for each in runs for one in each.candidates if one.commit == commit]
            shown = [one for one in shown if one.id == revision or one.commit.startswith(revision)]
            before, after = (
                (shown[0].parent_commit, commit) if shown else (commit, _working(repository))
            )
        wanted = {one.id for one in shown if component in (None, *one.components)}
        owners = [each for each in runs if any(one.id in wanted for one in each.candidates)]
        candidates = [
            c for each in owners for c in _described(repository, each) if c["id"] in wanted
        ]
        for candidate in candidates:
            cited = filter(None, map(journal.get, candidate["evidence"]))
            keys = ("task", "output", "score", "feedback")
            candidate["evidence"] = [{"event": e.id, **{k: e.data[k] for k in keys}} for e in cited]
        summary = run and run_summary(project, journal, run)
    old, new = repository.harness(before), repository.harness(after)

    def patch(path: str) -> str:
        if path in project.layout.parts:
            return _part_patch(path, old.text(path), new.text(path))
        return _patch(repository, before, after, path)

    changed = new.changed_from(old)
    changes = [
        {"component": name, "path": path, "patch": patch(path)}
        for name in COMPONENTS
        for path in changed
        if project.layout.component_of(path) == name and component in (None, name)
    ]
    return {
        "run": run and run.id,
        "test": summary and summary["test"],
        "candidates": candidates,
        "changes": changes,
    }


def _working(repository: Repository) -> str:
    return repository.commit(
        repository.resolve("HEAD"), repository.working_entries(), "Work tree\n"
    )


def _patch(repository: Repository, before: str, after: str, path: str) -> str:
    patch = repository.git("diff-tree", "-p", "--relative", before, after, "--", path)
    return patch.decode("utf-8", "replace")


def _part_patch(path: str, old: str, new: str) -> str:
    """Of the string, since its file may hold other components too."""
    texts = (old, new)
    if all(text.endswith("\n") for text in texts):
        texts = (old[:-1], new[:-1])
    before, after = (text.split("\n") for text in texts)
    rows = unified_diff(before, after, f"a/{path}", f"b/{path}", lineterm="")
    return "".join(f"{row}\n" for row in rows)


def approve(directory: Path, name: str | None = None, *, reject: bool = False) -> dict[str, Any]:
    project = Project(directory, measuring=False)
    repository = project.require_repository()
    with project.exclusive_journal() as journal:
        runs = read_runs(journal)
        known = {one.id: (run, one) for run in runs for one in run.candidates}
        if not name:
            waiting = (one for _, one in known.values() if one.waits)
            if not (offer := _offer(last_run(runs)) or next(waiting, None)):
                raise HarnessoptError("no edit is waiting for approval")
            name = offer.id
        if name not in known:
            raise InputError(f"there is no candidate {name}; `harnessopt log` lists them")
        run, candidate = known[name]
        if candidate.landed:
            raise HarnessoptError(
                f"{name} was already committed; `revert --to {name}` returns to it"
            )
        result = {"id": name, "resumable": run is runs[-1] and run.stopped == "review"}
        if reject:
            journal.append(run.id, "declined", {"id": name})
            return {**result, "commit": None}
        if candidate.verdict == "rejected" or candidate.stage not in ("gate", UNMEASURED):
            raise HarnessoptError(f"{name} cannot be approved: {candidate.reason}")
        branch = Branch(repository, journal, run.settings["ref"])
        result |= {"unmeasured": candidate.stage == UNMEASURED, "uncommitted": []}
        if result["unmeasured"]:
            candidate, result["uncommitted"] = rebased(
                branch, candidate, project.config, project.runtime
            )
        commit = land(branch, candidate, read_spend(journal, run.id).cost, approved=True)
    return {
        **result,
        "commit": commit,
        "branch": branch.name,
        "unverified": candidate.verdict != "accepted",
    }
