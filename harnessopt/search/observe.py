"""Running the incumbent on train tasks, to gather what proposers may see."""

from harnessopt.core.errors import HarnessoptError
from harnessopt.core.nouns import Edit, Rollout, count_trace
from harnessopt.core.text import clip
from harnessopt.evaluate.evaluator import Arm
from harnessopt.harness.snapshot import Harness
from harnessopt.journal.runs import Candidate
from harnessopt.propose.base import Attempt, Evidence
from harnessopt.propose.lab import Lab
from harnessopt.search.checks import edit_fault, room_in
from harnessopt.search.context import Context
from harnessopt.search.leaks import added_text, unquoted

BATCH = 8
_ENOUGH_FAILURES, _ENOUGH_SUCCESSES = 6, 2


def observe(context: Context) -> list[Rollout]:
    """Looks only until it has enough failures, and further after each edit that was not kept."""
    run, arm = context.run, Arm(context.incumbent)
    setbacks = sum(
        one.parent == run.incumbent_id for one in run.candidates if not one.awaits_verdict
    )
    tasks = unquoted(context.train, arm.harness)
    native, seen = context.config.runtime_settings.type == "native", list[Rollout]()
    for start in range(0, len(tasks), BATCH):
        failures = sum(rollout.score not in (None, 1) for rollout in seen)
        # With no failure at all there is nothing to learn from, so keep looking.
        enough = failures >= _ENOUGH_FAILURES + 2 * setbacks
        if native and any(count_trace(rollout.trace)["tool_calls"] for rollout in seen):
            # Procedures are mined from what worked. Other runtimes' rollouts are too dear for it.
            enough &= len(seen) - failures >= _ENOUGH_SUCCESSES + setbacks
        if failures and (enough or start >= BATCH * (4 + 2 * setbacks)):
            break
        batch = context.evaluator.rollouts([arm], tasks[start : start + BATCH], trials=1)
        seen += [trials[0] for (trials,) in batch]
        if len(seen) >= min(2 * BATCH, len(tasks)) and all(one.score is None for one in seen):
            raise HarnessoptError(f"no train task could be scored: {seen[-1].error}")
    return [rollout for rollout in seen if rollout.score is not None]


def gather_evidence(context: Context) -> Evidence:
    config, harness = context.config, context.incumbent
    answers = (
        (task, context.suites.each[task.suite].scorer.answer(task)) for task in context.train
    )

    def fault(parent: Harness, edit: Edit) -> str | None:
        found = edit_fault(parent, edit, config, context.evaluator.runtime)
        return found or context.leaks.fault(parent, parent.edited(edit))

    return Evidence(
        harness,
        observe(context),
        [(task, answer) for task, answer in answers if answer],
        [_attempt(context, candidate) for candidate in context.run.candidates],
        room_in(harness, config),
        config.runtime_settings.type,
        lab=Lab(context.evaluator, lambda task: context.suites.each[task.suite].world, fault),
    )


def _attempt(context: Context, candidate: Candidate) -> Attempt:
    parent, edited = context.harness(candidate.parent_commit), context.harness(candidate.commit)
    added = clip(" ".join(added_text(edited, parent, edited.changed_from(parent))), 1000)
    rationale, reason = candidate.rationale, candidate.reason
    if candidate.stage == "regression":  # its reason may name a task
        reason = "it did not pass the regression suites"
    elif reason.startswith("leak"):
        added = rationale = "(withheld)"
    current = candidate.parent == context.run.incumbent_id
    return Attempt(rationale, candidate.strategy, candidate.verdict, reason, added, current)
