"""Gathers all that the page says, and renders it as one HTML document."""

import base64
import hashlib
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from harnessopt import __version__
from harnessopt.core.errors import InputError
from harnessopt.core.journal.events import Note
from harnessopt.core.journal.run_events import Planned
from harnessopt.core.journal.runs import Run, read_runs
from harnessopt.core.journal.store import IN_MEMORY, Journal
from harnessopt.engine.feature import ReportSection, features
from harnessopt.engine.history.summary import RunSummary, run_summary
from harnessopt.engine.project import Project
from harnessopt.views.metrics import Table, of_two
from harnessopt.views.report import traces, words
from harnessopt.views.report.answer import NO_RUN, Answer, answer
from harnessopt.views.report.changes import Differ, FileDiff
from harnessopt.views.report.chart import Chart, chart
from harnessopt.views.report.grid import Grid, GridData
from harnessopt.views.report.masking import shareable
from harnessopt.views.report.reading import JournalSnapshot
from harnessopt.views.report.remaining import Remaining, remaining
from harnessopt.views.report.spending import Spending, Tally, read_spending
from harnessopt.views.report.tree import MOST_ROWS, Node, tree

FORMAT_VERSION = 1
_MOST_ROWS_OF_RUN = 2000
_MOST_METRICS = 200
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


@dataclass(frozen=True)
class PageFacts:
    """What the templates may say of a run. Each field is a variable there, and is masked."""

    answer: Answer
    summary: RunSummary
    began: float
    ended: float
    plan: Planned | None
    deterministic: bool | None
    final: str  # the commit of its last harness
    others: list[str]  # the other runs' ids, the newest first
    notes: list[str]
    spending: Spending
    roles: list[tuple[str, str, Tally]]  # each role, its model, and what it spent
    models: list[str]  # the agent's
    chart: Chart
    metrics: list[Table]  # of the sealed test
    changes: list[FileDiff] | None
    tree: list[Node]
    remaining: Remaining | None
    grid: GridData


def build(project: Project, contents: Contents, stamp: str | None = None) -> Page:
    """Render the page. With a `stamp` it is live, and asks its server if that is the latest."""
    run, facts, added = _gather(project, contents)
    variables = dict(vars(facts)) if facts else {"answer": NO_RUN, "summary": None}
    for section in added:
        variables |= shareable(dict(section.facts))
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
            variables,
            added=[(one.id, one.title, bool(one.facts)) for one in added],
            name=shareable(project.root.name),
            contents=contents,
            stamp=stamp,
            policy=policy,
            style=Markup(style),
            script=Markup(script),
        )
    )
    empty = not (run or any(one.facts for one in added))
    return Page(html, policy, run, facts.answer if facts else NO_RUN, empty)


def _gather(
    project: Project, contents: Contents
) -> tuple[str | None, PageFacts | None, list[ReportSection]]:
    """The chosen run's id and facts, if there is a run, and the features' sections."""
    if not (project.repository and project.journal_path.exists()):
        _chosen([], contents.run)  # raises if a run was named
        with closing(Journal(IN_MEMORY)) as nothing:  # a live page fills its hidden sections later
            return None, None, _features_sections(nothing, None, "")
    with closing(JournalSnapshot(project.journal_path)) as journal:
        if not (run := _chosen(runs := read_runs(journal), contents.run)):
            return None, None, _features_sections(journal, None, "")
        added = _features_sections(journal, run, Differ(project.repository).hash_at(run.incumbent))
        others = [one.id for one in reversed(runs) if one is not run]
        return run.id, _page_facts(project, journal, run, others, contents, added), added


def _chosen(runs: list[Run], name: str | None) -> Run | None:
    named = [run for run in runs if name in (None, run.id)]
    if name is not None and not named:
        raise InputError(f"there is no run {name}; `harnessopt log` lists them")
    return named[-1] if named else None


def _features_sections(journal: Journal, run: Run | None, final: str) -> list[ReportSection]:
    return [section for one in features() for section in one.report(journal, run, final)]


def _page_facts(
    project: Project,
    journal: JournalSnapshot,
    run: Run,
    others: list[str],
    contents: Contents,
    added: list[ReportSection],
) -> PageFacts:
    repository = project.require_repository()
    differ, summary = Differ(repository), shareable(run_summary(project, journal, run))
    tip = repository.resolve(run.settings.ref) or "HEAD"
    start, final, now = map(differ.hash_at, (run.baseline, run.incumbent, tip))
    alarms = shareable({kind: detail for one in added for kind, detail in one.alarms})
    first, last = journal.span(run.id)
    plan = stored.event if (stored := journal.latest(Planned, run.id)) else None
    visible, power = (plan.smallest_gain["validation"], plan.power) if plan else (None, 0)
    spending = read_spending(journal, run.id)
    roles = [
        (shareable(role), shareable(model), one) for (role, model), one in spending.roles.items()
    ]
    return PageFacts(
        answer=answer(summary, now != final, alarms, visible, power),
        summary=summary,
        began=first.time,
        ended=last.time,
        plan=shareable(plan),
        deterministic=run.deterministic,
        final=run.incumbent,
        others=others,
        notes=shareable([one.event.text for one in journal.events(Note, run=run.id)]),
        spending=spending,
        roles=roles,
        models=[model for role, model, _ in roles if role == "agent"],
        chart=chart(summary, spending),
        metrics=list(of_two(summary.test, _MOST_METRICS)) if summary.test else [],
        changes=differ.changes(run.baseline, run.incumbent, _MOST_ROWS_OF_RUN),
        tree=tree(summary, run, differ, contents.show_test),
        remaining=remaining(project, journal, run) if contents.show_traces else None,
        grid=Grid(project, journal, run, start).data(contents.show_test, contents.show_traces),
    )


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
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "default": vars}
    environment.globals.update(
        version=__version__, format_version=FORMAT_VERSION, limits=traces, most_rows=MOST_ROWS
    )
    return environment
