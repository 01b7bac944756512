"""The results of `run`, `eval`, `compare`, `init` and `check`, for people."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from rich.text import Text

from harnessopt.core.config import EMBEDDED_MODEL
from harnessopt.core.journal.candidate import PRUNER
from harnessopt.core.text import one_line, some_of
from harnessopt.engine.results import SpendSummary, WithEffect
from harnessopt.engine.run.results import DryRun
from harnessopt.views import wording
from harnessopt.views.records import how_to_open
from harnessopt.views.wording import command, count, line

Result = dict[str, Any]
_LISTED = 6
_STOPPED = {
    "rounds": "it ran all its rounds",
    "cap": "it reached the cap",
    "exhausted": "the proposers had nothing more to try",
    "edited": "the harness was edited",
    "interrupted": "it was interrupted",
    "review": "an edit is waiting for your review",
    "alarm": "an alarm was raised",
    None: "it was cut off",
}


def run(result: Result, directory: Path, more: Sequence[tuple[str, str]] = ()) -> Iterator[Text]:
    """`more` are commands to suggest beside a run's own."""
    candidates = result["candidates"]
    kept = [one for one in candidates if one["in_force"]]
    yield line()
    why = "an alarm is waiting for you" if result.get("paused") else _STOPPED[result["stopped"]]
    yield line((f"Run {result['run']} stopped", "bold"), f": {why}.")
    skipped = f", and skipped {count(len(result['skipped']), 'round')}" if result["skipped"] else ""
    size = f" ({sum(one['size_change'] for one in kept):+,} bytes)" if kept else ""
    yield line(f"Tried {count(len(candidates), 'edit')} and kept {len(kept)}{size}{skipped}.")
    unscored = f" ({result['errors']} unscored)" if result["errors"] else ""
    spent = wording.spend(SpendSummary.model_validate(result))
    yield line(f"Spent {spent}{unscored}, {result['minutes']:.1f} minutes.")
    yield from wording.earlier_tests(result)
    own = result["test"] and result["test"].get("by") != result["run"]
    if own:
        yield from wording.sealed_test(result["test"])
    elif kept:
        yield line("The sealed test was not opened, so the result is unverified.")
    if result["objective"] == "quality" and any(one["proposer"] != PRUNER for one in kept):
        yield from wording.gains(result)
    yield from wording.front(result["front"], result["objective"])
    yield from wording.came_true(result["predictions"])
    yield from wording.predictions(candidates)
    if (own and result["rolled_back"]) or result["stopped"] == "alarm":
        cause = "the result tested worse than the start"
        cause = "all is as it was at the start" if result["stopped"] == "alarm" else cause
        yield line(("Rolled back", "bold red"), f": {cause}.")
    yield from next_steps(chain(more, _steps(result, bool(kept), directory)))


def _steps(result: Result, kept: bool, directory: Path) -> Iterator[tuple[str, str]]:
    stopped, offer = result["stopped"], not result.get("paused") and result["offer"]
    again = result.get("command", "run")
    if kept:
        yield command("diff", directory, "-C"), "review the changes"
        if result["branch"]:
            if result["uncommitted"]:
                paths = (str(directory / path) for path in result["uncommitted"])
                yield shlex.join(["git", "stash", "-u", "--", *paths]), "the branch has these too"
            yield f"git merge {shlex.quote(result['branch'])}", "take them"
        else:
            yield command("revert --to baseline", directory, "-C"), "undo them all"
    if kept or (result["test"] and not result.get("earlier")):
        yield command("report", directory, "-C"), "make a page to share"
    if offer and stopped != "edited" and (stopped == "review" or not kept):
        yield command(f"diff {offer}", directory, "-C"), "review the edit on offer"
        how = "commit it" if stopped == "review" else "commit it, marked unverified"
        yield command(f"approve {offer}", directory, "-C"), how
    if stopped in ("interrupted", "review", None):
        yield command(f"{again} --resume", directory), "continue; finished rollouts are kept"
    elif stopped == "edited":
        yield command(again, directory), "start again from your version"
    elif stopped == "alarm":
        yield command("diff", directory, "-C"), "review what was rolled back"
    elif not kept and not offer:
        if result["candidates"]:
            yield command("log", directory, "-C"), "see why no edit stands"
        if stopped == "cap":
            yield command(f"{again} --resume", directory), "continue, given a higher cap"
        else:
            yield command("eval --split train", directory), "see what still fails"


def next_steps(steps: Iterable[tuple[str, str]]) -> Iterator[Text]:
    listed = list(steps)
    if listed:
        yield line(("Next:", "bold"))
    for words, purpose in listed:
        yield line("  ", (words.ljust(max(len(w) for w, _ in listed)), "cyan"), f"  # {purpose}")


def dry_run(result: DryRun, directory: Path) -> Iterator[Text]:
    yield from map(line, result.notes)
    yield from wording.plan(result.as_json())
    if result.estimate.high and not result.estimate.measured:
        measure = command("eval --split train", directory)
        yield line(f"No rollout is measured yet. After `{measure}` the estimate is closer.")
    yield line("A run costs less if its proposers run out of edits. Nothing was run.")


def evaluation(result: Result, directory: Path) -> Iterator[Text]:
    # Held-out failures stay unseen, lest they steer the user's own edits.
    failed = [
        one
        for one in result["results"]
        if one["score"] not in (None, 1) and one["split"] == "train"
    ]
    for one in failed[:5]:
        feedback = f"; {one_line(one['feedback'], 120)}" if one["feedback"] else ""
        yield line(
            ("failed ", "red"), f"{one['id']}: replied {one_line(one['output'], 80)!r}{feedback}"
        )
    if failed:  # an id that is a hash does not say which row it was
        yield how_to_open(failed[0]["trace"], directory)
    if result["score"] is not None:
        low, high = result["interval"]
        yield line(
            (f"Score {result['score']:.1%}", "bold"), f" (95% interval {low:.1%} to {high:.1%})"
        )
    yield line(
        f"{result['scored']:,} of {count(result['tasks'], 'task')} scored, "
        f"{count(result['errors'], 'error')}, {count(result['reused'], 'rollout')} reused. "
        f"Spent {wording.spend(SpendSummary.model_validate(result))}."
    )
    if result["tool_calls"] or result["verifier_failures"]:
        counted = ("step", "tool call", "invalid action", "verifier failure")
        facts = (count(result[f"{noun.replace(' ', '_')}s"], noun) for noun in counted)
        yield line(f"{', '.join(facts)}.")
    yield from map(wording.warning, result.get("warnings", ()))
    if result["first_error"]:
        yield wording.warning(
            f"errors are left out of the score. The first: {result['first_error']}"
        )
    if result["stopped"]:
        advanced = any(not one["reused"] for one in result["results"])
        how = "Run it again" if advanced else "Raise it"
        yield wording.warning(f"the cap was reached. {how} to score the rest.")


def comparison(result: Result, directory: Path) -> Iterator[Text]:
    yield wording.verdict(
        result["verdict"], result["reason"], WithEffect.model_validate(result).effect
    )
    yield from map(wording.warning, result.get("cannot_run", ()))
    if result["reused_test"]:
        yield wording.warning("these test tasks are reused, so a gain faced a stricter threshold")
    yield line(f"Spent {wording.spend(SpendSummary.model_validate(result))}.")


def init(result: Result, directory: Path) -> Iterator[Text]:
    yield line(f"Wrote {some_of(result['files'], _LISTED)} in {directory}")
    if result["runtime"] != "native":
        yield line(f"The runtime is {result['runtime']}, and its own files are edited in place.")
    elif not result["example"]:
        wanted = {"prompt": "your prompt in system.md", "cases": "your tasks in tasks.jsonl"}
        if missing := [words for name, words in wanted.items() if not result[name]]:
            many = ": 100 or more is best" * (not result["cases"])
            yield line(f"Put {' and '.join(missing)}{many}.")
    yield from _own_files(result)
    if others := result["other_runtimes"]:
        yield line(
            f"Also found files for {', '.join(others)}: to switch, set runtime in harness.yaml."
        )
    steps = [("check", "look for problems"), ("run --dry-run", "see the cost"), ("run", "optimize")]
    if not result["has_suite"]:
        steps.insert(1, ("suite from-git", "make tasks from this project's history"))
    if result["cases"]:
        steps.insert(1, ("eval --split train", "see today's score, and what fails"))
    yield from next_steps((command(words, directory), purpose) for words, purpose in steps)


def _own_files(result: Result) -> Iterator[Text]:
    if prompt := result["prompt"]:
        origin = prompt["copied_from"]
        how = f"a copy of {origin}, which stays as it is" if origin else "edited in place"
        yield line(("Prompt ", "bold"), f"{prompt['path']}, {how}; edits may add files beside it")
    if cases := result["cases"]:
        columns = [f"the {role} is '{cases[role]}'" for role in ("input", "target") if cases[role]]
        unused = f"; the agent does not see {some_of(cases['unused'], _LISTED)}" * bool(
            cases["unused"]
        )
        facts = f": {count(cases['tasks'], 'task')}; {' and '.join(columns)}{unused}"
        yield line(("Cases ", "bold"), cases["path"] + facts)
        yield line(("Scorer ", "bold"), f"{cases['scorer']}: {cases['why']}")
    if (prompt or cases) and result["model"] == EMBEDDED_MODEL:
        yield line(
            ("Model ", "bold"), "the embedded one, which is small; set yours in harness.yaml"
        )
    yield from map(wording.warning, result["warnings"])


def _sandboxes(reports: list[Result]) -> Iterator[Text]:
    for one in reports:
        state = "passes its self-test" if one["works"] else f"fails its self-test: {one['fault']}"
        note = f" ({one['note']})" if one["note"] and one["works"] else ""
        mend = f". To mend it, {one['mend']}" if one["mend"] else ""
        yield line(("Sandbox ", "bold"), f"{one['name']} {state}{note}{mend}")


def _probes(report: Result) -> Iterator[Text]:
    replies = {"target": "the target", "empty": "an empty reply", "nonsense": "nonsense"}
    replies["constant"] = "the commonest answer"
    scores = report["scores"]
    if given := [
        f"{scores[kind]:.0%} to {name}" for kind, name in replies.items() if kind in scores
    ]:
        yield line(f"  On {count(report['tasks'], 'task')}, its scorer gives {', '.join(given)}.")
    elif report["skipped"]:
        yield line(f"  Its scorer was not probed: {report['skipped']}")


def check(result: Result, directory: Path) -> Iterator[Text]:
    yield line(("Runtime ", "bold"), f"{result['runtime']}, on {result['model']}")
    if others := result["other_runtimes"]:
        yield line(f"Also found files for {', '.join(others)}: see them with --runtime.")
    for name, paths in result["components"].items():
        if paths:
            yield line((f"{name} ", "bold"), some_of(paths, _LISTED))
    if links := [f"{link} -> {target}" for link, target in result["links"].items()]:
        yield line(("Links ", "bold"), some_of(links, _LISTED))
    nouns = {name[:-1].replace("mcp_", "MCP "): n for name, n in result["counts"].items() if n}
    if nouns:
        yield line(("Found ", "bold"), ", ".join(count(n, noun) for noun, n in nouns.items()))
    for suite in result["suites"]:
        splits = ", ".join(f"{n} {split}" for split, n in suite["splits"].items()) or "regression"
        facts = f": {count(suite['tasks'], 'task')} ({splits}), scored by {suite['scorer']}"
        yield line(("Suite ", "bold"), suite["path"] + facts)
        yield from _probes(suite["probes"])
    for file in result["env_files"]:
        kinds = (kind for kind in ("loaded", "already_set", "ignored") if file[kind])
        said = "; ".join(
            f"{kind.replace('_', ' ')} {some_of(file[kind], _LISTED)}" for kind in kinds
        )
        yield line(("Keys ", "bold"), f"{file['path']}: {said or 'nothing to load'}")
    yield from _sandboxes(result["sandboxes"])
    yield from map(wording.warning, result["warnings"])
    for kind, word in (("conflicts", "Conflict"), ("duplicates", "Duplicate")):
        for one in result[kind][:3]:
            targets = " or ".join(map(repr, one["targets"]))
            yield line(f"  {word}: {one['input']!r} -> {targets} ({len(one['ids'])} rows)")
    yield from map(line, result["advice"])
    if not result["warnings"]:
        yield line(("No problems found.", "green"))
