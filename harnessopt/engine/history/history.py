"""`log`, `diff` and `approve`: reading what runs did, and letting an edit in."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from difflib import unified_diff
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

from harnessopt.core.charset import encoding_of
from harnessopt.core.errors import HarnessoptError, InputError, did_you_mean
from harnessopt.core.journal.candidate import UNMEASURED, Candidate
from harnessopt.core.journal.events import EditLanded
from harnessopt.core.journal.run_events import Declined, Tested
from harnessopt.core.journal.runs import Run, read_runs
from harnessopt.core.journal.store import Journal
from harnessopt.core.nouns import COMPONENTS
from harnessopt.engine.history.folders import Span, folder_names, span_of, spans_of_run
from harnessopt.engine.history.totals import read_totals
from harnessopt.engine.project import Project
from harnessopt.engine.search.candidates import land
from harnessopt.engine.search.figures import front_of
from harnessopt.engine.search.probe import predictions
from harnessopt.engine.search.unmeasured import rebased
from harnessopt.harness.branch import Branch
from harnessopt.harness.landed import landed_edits
from harnessopt.harness.repository import Repository
from harnessopt.models.budget import Spend, read_spend

_INTERNAL = {"harness", "defect", "strategy", "parent_commit", "situation", "turn", "teachers"}
_INTERNAL |= {"joined", "seen", "written"}
# From a branch's ref to the run and id of each edit that is in force there.
InForce = Callable[[str], set[tuple[str, str]]]


def check_component(component: str | None) -> None:
    if component is not None and component not in (*COMPONENTS, *folder_names()):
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
        for tested in reversed(journal.events(Tested)):
            if tested.event.verified:
                return tested.event.commit
        raise HarnessoptError("the test split has verified no state yet; try `--to baseline`")
    if commit := repository.resolve(named.get(revision, revision)):
        return commit
    cut = "; this clone is shallow, so fetch more" * (repository.common_dir / "shallow").exists()
    raise InputError(f"'{revision}' is not a candidate, a run or a git revision{cut}")


def committed_as(repository: Repository, runs: list[Run], name: str) -> str | None:
    """The id of the candidate whose commit has this hash, as we made it or since a rebase."""
    if not re.fullmatch("[0-9a-f]{4,}", name) or any(
        one.id == name for run in runs for one in run.candidates
    ):
        return None
    commits = {(one.run, one.id): one.commit for run in runs for one in run.candidates}
    edits = landed_edits(repository, repository.resolve("HEAD"))
    copies = (((e.run, e.candidate), e.commit) for e in edits if (e.run, e.candidate) in commits)
    pairs = (*commits.items(), *copies)
    return next((key[1] for key, commit in pairs if commit.startswith(name)), None)


def _in_force(repository: Repository) -> InForce:
    """Each branch's history is read once, however many runs it has had."""
    edits_at = cache(lambda tip: landed_edits(repository, tip))

    @cache
    def on(ref: str) -> set[tuple[str, str]]:
        here, tip = edits_at(repository.resolve("HEAD")), repository.resolve(ref)
        # Once an edit is merged into the current branch, that is where `revert` undoes it.
        edits = {edit.name: edit for edit in (*edits_at(tip), *here)}
        return {(edit.run, edit.candidate) for edit in edits.values() if edit.in_force}

    return on


def _described(branches: InForce, run: Run) -> list[dict[str, Any]]:
    in_force, scores = branches(run.settings.ref), run.objective == "quality"
    return [
        {name: value for name, value in vars(one).items() if name not in _INTERNAL}
        | {"effect": one.effect and asdict(one.effect), "train": one.train and one.train.as_json()}
        | {"reflection": one.reflection and one.reflection.as_json()}
        | {"in_force": (run.id, one.id) in in_force, "unmeasured": one.stage == UNMEASURED}
        | {"fixed": one.fixed * scores, "broke": one.broke * scores}
        for one in run.candidates
    ]


def _ends_its_line(edit: Candidate) -> bool:
    return edit.line[-1:] in ([], [edit.id])


def _offer(run: Run) -> Candidate | None:
    """The edit that waits for review, or else the best that the suites were too small to decide."""
    waiting = [
        one
        for one in run.candidates
        if one in run.line or (one.base == run.incumbent_id and not one.joined)
        if not (one.landed or one.declined or run.rolled_back)
        if one.verdict == "accepted" or (one.verdict, one.stage) == ("inconclusive", "gate")
        if _ends_its_line(one)  # and so stands for all of it
    ]
    return max(
        waiting,
        key=lambda c: (c.verdict == "accepted", c.effect.low if c.effect else -1),
        default=next((one for one in run.candidates if one.waits), None),
    )


def _test_of(run: Run) -> dict[str, Any] | None:
    test = run.test.model_dump(exclude={"fingerprints", "spent", "caps"}) if run.test else None
    if test:  # an edit approved since then has not been tested
        test["stale"] = test["commit"] != run.incumbent
        test["verified"] &= not test["stale"]
    return test


def run_summary(
    project: Project, journal: Journal, run: Run, branches: InForce | None = None
) -> dict[str, Any]:
    (spent, errors), offer, test = read_totals(journal, run.id), _offer(run), _test_of(run)
    return {
        "run": run.id,
        "command": run.command,
        "stopped": run.stopped,
        "cost": spent.cost,
        "cost_estimated": run.settings.cost_estimated,
        "calls": spent.calls,
        "rollouts": spent.rollouts,
        "minutes": spent.minutes,
        "errors": errors,
        "caps": run.settings.caps.model_dump(),
        "baseline": run.baseline,
        "branch": None if run.settings.checked_out else run.settings.ref.split("/", 2)[-1],
        "uncommitted": run.settings.uncommitted,
        "test": test,
        "rolled_back": run.rolled_back,
        "candidates": _described(branches or _in_force(project.require_repository()), run),
        "skipped": [{"proposer": one.proposer, "reason": one.reason} for one in run.skipped],
        "offer": offer and offer.id,
        "contributions": [one.as_json() for one in run.pruned.contributions] if run.pruned else [],
        "velocity": _velocity(run, test, spent),
        "objective": run.objective,
        "front": [point.as_json() for point in front_of(run)],
        "predictions": {name: record.as_json() for name, record in predictions(run).items()},
    }


def _velocity(run: Run, test: dict[str, Any] | None, spent: Spend) -> dict[str, Any]:
    """The gate's gains stand in where there is no test, though they flatter."""
    tested = test is not None and not test["stale"]
    lines = {(*(c.line or [c.id]),): c.effect for c in run.candidates if c.landed and c.effect}
    gated = sum(effect.gain for effect in lines.values())
    gain = 0 if run.rolled_back else test["gain"] if test and tested else gated
    amounts = {"rollout": spent.rollouts, "dollar": spent.cost, "minute": spent.minutes}
    rates = {f"per_{name}": gain / amount if amount else None for name, amount in amounts.items()}
    return {"gain": gain, "split": "test" if tested else "validation", **rates}


def log(directory: Path) -> dict[str, Any]:
    project = Project(directory, measuring=False)
    runs = []
    if project.repository and project.journal_path.exists():
        with project.journal() as journal:
            branches = _in_force(project.repository)
            runs = [run_summary(project, journal, run, branches) for run in read_runs(journal)]
    return {"candidates": [one for run in runs for one in run.pop("candidates")], "runs": runs}


def cited(journal: Journal, evidence: list[int]) -> list[dict[str, Any]]:
    keys, events = ("task", "output", "score", "feedback"), filter(None, map(journal.get, evidence))
    return [{"event": one.id, **{key: one.data[key] for key in keys}} for one in events]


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
        span = span_of(project, journal, revision, component)
        # As for a candidate, only its hash names a folder's change: `HEAD` means "since then".
        if span and (component or (span.after or "").startswith(revision or "")):
            return _folder_diff(span)
        runs = read_runs(journal)
        run = next((one for one in reversed(runs) if revision in (None, one.id)), None)
        if run:
            shown = [one for one in run.candidates if one.landed or one.awaits_landing]
            waiting = [one for one in (*shown, *run.line) if one.awaits_landing]
            before, after = run.baseline, waiting[-1].commit if waiting else run.incumbent
        elif not revision:
            return {"run": None, "test": None, "candidates": [], "changes": []}
        else:
            commit = resolve(repository, journal, revision)
            named = committed_as(repository, runs, revision) or revision
            shown = [one for each in runs for one in each.candidates if one.id == named]
            before, after = (
                (shown[0].parent_commit, shown[0].commit)
                if shown
                else (commit, _working(repository))
            )
        moved = list(spans_of_run(project, journal, run.id)) if run and not component else []
        wanted = {one.id for one in shown if component in (None, *one.components)}
        owners = [each for each in runs if any(one.id in wanted for one in each.candidates)]
        branches = _in_force(repository)
        candidates = [c for each in owners for c in _described(branches, each) if c["id"] in wanted]
        for candidate in candidates:
            candidate["evidence"] = cited(journal, candidate["evidence"])
    old, new = repository.harness(before), repository.harness(after)
    changed, parts = new.changed_from(old), project.layout.parts
    patches = _patches(repository, before, after, [path for path in changed if path not in parts])
    for path in changed:
        sides = (one.files[path].data for one in (old, new) if path in one.files)
        if path in parts or any(encoding_of(data) != "utf-8" for data in sides):
            with suppress(InputError):  # not text, so git's word for it stays
                patches[path] = _text_patch(path, old.text(path), new.text(path))
    changes = [
        {"component": name, "path": path, "patch": patches[path]}
        for name in COMPONENTS
        for path in changed
        if project.layout.component_of(path) == name and component in (None, name)
    ]
    return {
        "run": run and run.id,
        "test": run and _test_of(run),
        "candidates": candidates,
        "changes": changes,
        **({"sides": [path for one in moved for path in one.paths]} if moved else {}),
    }


def _folder_diff(span: Span) -> dict[str, Any]:
    repository, paths = span.repository, span.paths
    start = span.before or repository.commit(None, {}, "Nothing\n")
    patches = _patches(repository, start, span.after or start, paths)
    changes = [{"component": span.folder, "path": path, "patch": patches[path]} for path in paths]
    return {"run": span.run, "test": None, "candidates": [], "changes": changes}


def _working(repository: Repository) -> str:
    return repository.commit(
        repository.resolve("HEAD"), repository.working_entries(), "Work tree\n"
    )


def _patches(repository: Repository, before: str, after: str, paths: list[str]) -> dict[str, str]:
    """By path, from one git process and not one a file."""
    if not paths:
        return {}
    arguments = ("--raw", "-z", "-p", "--relative", before, after, "--", *paths)
    listing, _, patch = repository.git("diff-tree", *arguments).partition(b"\0\0")
    pieces = re.split(rb"(?m)^(?=diff --git )", patch)[1:]
    # A file that became a link has two pieces under one heading.
    files = (b"".join(same) for _, same in groupby(pieces, lambda piece: piece.split(b"\n", 1)[0]))
    named = zip(listing.split(b"\0")[1::2], files, strict=True)
    found = {os.fsdecode(name): text.decode("utf-8", "replace") for name, text in named}
    return {path: found.get(path, "") for path in paths}


def _text_patch(path: str, old: str, new: str) -> str:
    """For a string within a file, or a file that is not UTF-8, which git's patch would garble."""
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
        done = project.completed  # the same request again must not let a second edit in
        again = isinstance(done, EditLanded) and name in (None, done.id) and not reject
        if isinstance(done, EditLanded) and again and (name or _ends_its_line(known[done.id][1])):
            name = done.id
        else:
            done = None
        named = name
        if not name:
            offer = _offer(last_run(runs))
            if not offer or offer.waits:  # unmeasured edits queue, whichever `learn` made them
                offer = next((one for _, one in known.values() if one.waits), None)
            if not offer:
                raise HarnessoptError("no edit is waiting for approval")
            name = offer.id
        if name not in known:
            raise InputError(f"there is no candidate {name}; `harnessopt log` lists them")
        run, candidate = known[name]
        if candidate.landed and not done:
            raise HarnessoptError(
                f"{name} was already committed; `revert --to {name}` returns to it"
            )
        result = {"id": name, "resumable": run is runs[-1] and run.stopped == "review"}
        result["command"] = run.command
        if reject:
            for one in [name] if named or not candidate.line else candidate.line:
                if not run.candidate(one).landed:
                    journal.append(run.id, Declined(id=one))
            return {**result, "commit": None}
        if candidate.verdict == "rejected" or candidate.stage not in ("gate", UNMEASURED):
            raise HarnessoptError(f"{name} cannot be approved: {candidate.reason}")
        if gone := [one for one in candidate.line if run.candidate(one).out and one != name]:
            raise HarnessoptError(
                f"{name} was measured with {gone[0]}, which has since been taken out; "
                f"`harnessopt {run.command} --resume` measures the rest again"
            )
        branch = Branch(repository, journal, run.settings.ref)
        result |= {"unmeasured": candidate.stage == UNMEASURED, "uncommitted": []}
        if result["unmeasured"] and not done:
            candidate, result["uncommitted"] = rebased(
                branch, candidate, project.config, project.runtime
            )
        cost = read_spend(journal, run.id).cost
        beneath = run.line[: run.line.index(candidate)] if candidate in run.line else []
        # Part of a line is a harness that the gate never measured.
        verdict = candidate.verdict if _ends_its_line(candidate) else "inconclusive"
        commit, result["with"] = candidate.commit, [one.id for one in beneath]
        for edit in [*beneath, candidate] * (not done):
            commit = land(branch, replace(edit, verdict=verdict), cost, approved=True)
    return {
        **result,
        "commit": commit,
        "branch": branch.name,
        "unverified": verdict != "accepted",
    }
