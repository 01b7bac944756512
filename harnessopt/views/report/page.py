"""Gathering all that the page says, and writing it as one HTML document."""

import base64
import hashlib
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from harnessopt import __version__
from harnessopt.core.errors import InputError
from harnessopt.core.journal.events import Note
from harnessopt.core.journal.run_events import Planned
from harnessopt.core.journal.runs import Run, read_runs
from harnessopt.core.journal.store import IN_MEMORY, Journal
from harnessopt.engine.feature import ReportSection, features
from harnessopt.engine.history.history import run_summary
from harnessopt.engine.project import Project
from harnessopt.views.report import traces, words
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
    facts: dict[str, Any] = {"answer": NO_RUN, "summary": None}
    run, added = None, []
    if project.repository and project.journal_path.exists():
        with closing(Reader(project.journal_path)) as reader:
            runs = read_runs(reader)
            run = _chosen(runs, contents.run)
            added = _features_sections(reader, run, _hash_at(project, run.incumbent) if run else "")
            if run:
                facts |= _about(project, reader, run, contents, added)
                facts["others"] = [one.id for one in reversed(runs) if one is not run]
    else:
        _chosen([], contents.run)
        with closing(Journal(IN_MEMORY)) as nothing:  # a live page fills its hidden sections later
            added = _features_sections(nothing, None, "")
    for section in added:
        facts |= shareable(dict(section.facts))
    facts["added"] = [(one.id, one.title, bool(one.facts)) for one in added]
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
        html,
        policy,
        run.id if run else None,
        facts["answer"],
        not (run or any(one.facts for one in added)),
    )


def _chosen(runs: list[Run], name: str | None) -> Run | None:
    named = [run for run in runs if name in (None, run.id)]
    if name is not None and not named:
        raise InputError(f"there is no run {name}; `harnessopt log` lists them")
    return named[-1] if named else None


def _features_sections(journal: Journal, run: Run | None, final: str) -> list[ReportSection]:
    return [section for one in features() for section in one.report(journal, run, final)]


def _hash_at(project: Project, commit: str) -> str:
    harness = Commits(project.require_repository()).harness(commit)
    return harness.hash if harness else ""


def _about(
    project: Project, reader: Reader, run: Run, contents: Contents, added: list[ReportSection]
) -> dict[str, Any]:
    repository = project.require_repository()
    commits, summary = Commits(repository), shareable(run_summary(project, reader, run))
    tip = repository.resolve(run.settings.ref) or "HEAD"
    start, final, now = (
        harness.hash if (harness := commits.harness(commit)) else ""
        for commit in (run.baseline, run.incumbent, tip)
    )
    spending = read_spending(reader, run.id)
    alarms = shareable(
        dict(alarm for one in added for alarm in one.alarms)
    )  # the last of each kind
    first, last = reader.span(run.id)
    plan = reader.latest(Planned, run.id)
    visible = plan.event.smallest_gain["validation"] if plan else None
    power = plan.event.power if plan else 0
    roles = [(*shareable(key), share) for key, share in spending.roles.items()]
    return {
        "answer": answer(summary, now != final, alarms, visible, power),
        "summary": summary,
        "began": first.time,
        "ended": last.time,
        "plan": plan and shareable(plan.data),
        "deterministic": run.deterministic,
        "final": run.incumbent,
        "notes": shareable([one.event.text for one in reader.events(Note, run=run.id)]),
        "spending": spending,
        "roles": roles,
        "models": [model for role, model, _ in roles if role == "agent"],
        "chart": chart(summary, spending),
        "changes": commits.changes(run.baseline, run.incumbent, _MOST_ROWS_OF_RUN),
        "tree": tree(summary, run, commits, contents.show_test),
        "remaining": remaining(project, reader, run) if contents.show_traces else None,
        "grid": Grid(project, reader, run, start).data(contents.show_test, contents.show_traces),
    }


@cache
def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text("utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(
            [Path(__file__).with_name("templates"), *(one.templates for one in features())]
        ),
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
