"""Gathering all that the page says, and writing it as one HTML document."""

import base64
import hashlib
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from harnessopt import __version__
from harnessopt.core.errors import InputError
from harnessopt.core.journal.runs import Run, read_runs
from harnessopt.engine.history.history import run_summary
from harnessopt.engine.project.project import Project
from harnessopt.features.coevolve.state import CoevolutionState
from harnessopt.views.report import follow_ups, traces, words
from harnessopt.views.report.answer import NO_RUN, Answer, answer
from harnessopt.views.report.changes import Commits
from harnessopt.views.report.chart import chart
from harnessopt.views.report.grid import Grid
from harnessopt.views.report.masking import shareable
from harnessopt.views.report.reading import Reader
from harnessopt.views.report.remaining import remaining
from harnessopt.views.report.spending import read_spending
from harnessopt.views.report.tree import MOST_ROWS, tree

FORMAT_VERSION = 1
_MOST_ROWS_OF_RUN = 2000
_SCRIPTS = ("page.js", "traces.js", "grid.js")


@dataclass(frozen=True)
class Contents:
    """What the reader asked to see."""

    run: str | None = None  # by default the last
    show_test: bool = False
    show_traces: bool = True


@dataclass(frozen=True)
class Page:
    html: str
    policy: str  # its Content-Security-Policy
    run: str | None
    answer: Answer
    empty: bool  # whether there was nothing at all to tell


def build(project: Project, contents: Contents, stamp: str | None = None) -> Page:
    """With a `stamp` the page is live: it asks its server whether that is still the latest."""
    facts: dict[str, Any] = {"answer": NO_RUN, "summary": None, "trainings": []}
    run = None
    if project.repository and project.journal_path.exists():
        with closing(Reader(project.journal_path)) as reader:
            runs = read_runs(reader)
            facts["trainings"] = shareable(follow_ups.trainings(reader))
            if run := _chosen(runs, contents.run):
                facts |= _about(project, reader, run, contents)
                facts["others"] = [one.id for one in reversed(runs) if one is not run]
    else:
        _chosen([], contents.run)
    style = _asset("page.css") + _asset("parts.css")
    script = "\n".join(map(_asset, (*_SCRIPTS, *["live.js"] * bool(stamp))))
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    ) + "; connect-src 'self'" * bool(stamp)
    html = (
        _templates()
        .get_template("page.html")
        .render(
            facts,
            name=shareable(project.root.name),
            contents=contents,
            stamp=stamp,
            policy=policy,
            style=Markup(style),
            script=Markup(script),
        )
    )
    return Page(
        html, policy, run.id if run else None, facts["answer"], not (run or facts["trainings"])
    )


def _chosen(runs: list[Run], name: str | None) -> Run | None:
    named = [run for run in runs if name in (None, run.id)]
    if name is not None and not named:
        raise InputError(f"there is no run {name}; `harnessopt log` lists them")
    return named[-1] if named else None


def _about(project: Project, reader: Reader, run: Run, contents: Contents) -> dict[str, Any]:
    repository = project.require_repository()
    commits, summary = Commits(repository), shareable(run_summary(project, reader, run))
    tip = repository.resolve(run.settings["ref"]) or "HEAD"
    start, final, now = (
        harness.hash if (harness := commits.harness(commit)) else ""
        for commit in (run.baseline, run.incumbent, tip)
    )
    spending, story = read_spending(reader, run.id), CoevolutionState.read(reader, run.id)
    audit = shareable(follow_ups.audit_of(reader, run))
    rounds = shareable([one for one in (story.start, *story.reports) if one])
    raised = [alarm for one in (*rounds, *filter(None, [audit])) for alarm in one["alarms"]]
    alarms = list({one["kind"]: one for one in raised}.values())
    first, last = reader.span(run.id)
    plan = reader.latest("plan", run.id)
    visible = plan.data["smallest_gain"]["validation"] if plan else None
    power = plan.data.get("power", 0.5) if plan else 0  # plans from before 0.4 state none
    roles = [(*shareable(key), share) for key, share in spending.roles.items()]
    return {
        "answer": answer(summary, now != final, alarms, visible, power),
        "summary": summary,
        "began": first.time,
        "ended": last.time,
        "plan": plan and shareable(plan.data),
        "deterministic": run.deterministic,
        "final": run.incumbent,
        "notes": shareable([one.data["text"] for one in reader.events("note", run=run.id)]),
        "spending": spending,
        "roles": roles,
        "models": [model for role, model, _ in roles if role == "agent"],
        "chart": chart(summary, spending),
        "changes": commits.changes(run.baseline, run.incumbent, _MOST_ROWS_OF_RUN),
        "tree": tree(summary, run, commits, contents.show_test),
        "remaining": remaining(project, reader, run) if contents.show_traces else None,
        "grid": Grid(project, reader, run, start).data(contents.show_test, contents.show_traces),
        "rounds": rounds,
        "moves": shareable(
            [
                (r.number, side, move["summary"])
                for r in story.rounds
                for side, move in r.moves.items()
            ]
        ),
        "audit": audit,
        "transfers": shareable(follow_ups.transfers_of(reader, run, final)),
    }


@cache
def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text("utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=words.spelled,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(words.FILTERS)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.globals.update(
        version=__version__, format_version=FORMAT_VERSION, limits=traces, most_rows=MOST_ROWS
    )
    return environment
