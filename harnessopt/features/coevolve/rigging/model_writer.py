"""The writer that asks a model for a diagnosis and for wrappers."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import ValidationError

from harnessopt.core.errors import HarnessoptError
from harnessopt.core.nouns import Rollout, Rules, Setup, Wrapper
from harnessopt.core.settings import explain
from harnessopt.core.text import clip, encodable, one_line
from harnessopt.features.coevolve.rigging.case import Case, WrapperDraft
from harnessopt.features.coevolve.rigging.files import WrapperEntry, entry_of
from harnessopt.features.coevolve.rigging.transcript import calls_by_text, steps, transcript
from harnessopt.features.coevolve.rigging.validate import explore
from harnessopt.features.coevolve.side import Toolkit
from harnessopt.propose.procedures import situation
from harnessopt.runtimes.native.dialects import usage

_MOST_WRAPPERS, _EPISODES, _EXPLORATIONS = 4, 3, 3  # the last for a task, over all its attempts
_INSTRUCTIONS = f"""\
You design training environments for an AI agent. From its episodes on one task, name one \
recurring weakness, and write wrappers that exercise it. The task's text and its verifier cannot \
change, and the task must stay solvable. Give away no answer, and write only messages that the \
environment itself might give. Skills will be drawn from the difference between the agent's passed \
and failed episodes under your wrappers. So to ease a task, take away what stops the agent from \
reaching its weakness, and leave it the step that it must learn. To harden one, bring about a \
situation that other tasks will have too.

Reply with one JSON object: {{"weakness": "one sentence", "wrappers": [...]}}, with at most \
{_MOST_WRAPPERS} wrappers. An empty list skips the task. A wrapper is one of:
{{"setup": [{{"TOOL": "ARGUMENT"}}, ...]}}: actions that are taken before the agent starts, at no \
cost in its steps. Write {{"TOOL": {{"NAME": "VALUE", ...}}}} for several arguments. None may be \
refused or end the episode."""
_EXPLORE = """

If the episodes do not show all that your wrappers need, first reply with {"explore": [{"TOOL": \
"ARGUMENT"}, ...]}. Up to 200 such actions are taken from the task's start, with no agent, and you \
are shown what each gave. A refused one does not stop the rest."""
_RULES = """
{"rules": "flaky_tool", "options": {"tool": "TOOL", "chance": 0.5}}
{"rules": "noisy_observation", "options": {"lines": ["TEXT"], "chance": 1}}
{"rules": "banned_shortcut", "options": {"tool": "TOOL", "containing": "TEXT", "message": "TEXT"}}
{"rules": "hint", "options": {"text": "TEXT", "when": "start or refused"}}"""
_CODE = """
{"code": "PYTHON"}: it defines any of these functions, each of which changes its one argument, a \
dict. filter_action(event) may set event["name"], event["arguments"], or event["block"] to a \
reason. modify_transition(event) may set event["observation"], event["done"] and \
event["invalid"]. filter_observation(event) may set event["observation"]. Each may read \
event["step"] and event["seed"], and keep things in the dict event["state"]. Code slows every \
step, so write it only where no other wrapper will do."""


class ModelWriter:
    def __init__(self, toolkit: Toolkit) -> None:
        self._toolkit = toolkit

    def drafts(self, case: Case) -> Iterator[WrapperDraft]:
        if sum(bool(one.draft.fault) for one in case.attempts) >= 2:
            return  # the attempts that are left go to the other writer
        sandboxed = not case.setup_only and self._has_sandbox()
        instructions = _INSTRUCTIONS + _RULES * (not case.setup_only) + _CODE * sandboxed
        why = ""
        try:
            reply = self._reply(case, instructions)
            entries, why = reply.get("wrappers"), one_line(str(reply.get("weakness") or ""), 300)
            if not isinstance(entries, list) or len(entries) > _MOST_WRAPPERS:
                raise ValueError(f'"wrappers" must list at most {_MOST_WRAPPERS}')
            wrappers = tuple(map(_wrapper, entries))
            if not sandboxed and any(isinstance(one, Rules) and one.code for one in wrappers):
                raise ValueError("code cannot be run here")
        except ValueError as error:
            said = explain(error)[1] if isinstance(error, ValidationError) else str(error)
            yield WrapperDraft("written", (), why, f"the reply is unusable: {one_line(said, 300)}")
        else:
            if wrappers:
                yield WrapperDraft("+".join(map(_kind, wrappers)), wrappers, why)
            else:
                case.closed = f"the writer skipped it: {why}".rstrip(": ")

    def _reply(self, case: Case, instructions: str) -> dict[str, Any]:
        """The model's reply, once it has explored as much as it wants to or may."""
        context, scope = self._toolkit.context, f"rig/{case.task.id}/{len(case.attempts)}"
        by_text = calls_by_text(context.config.runtime_settings.type, self._toolkit.meter(scope))
        while True:
            may_explore = not case.setup_only and len(case.explored) < _EXPLORATIONS
            asked = instructions + _EXPLORE * may_explore
            given = self._toolkit.ask_json(scope, asked, _briefing(case, by_text))
            reply: dict[str, Any] = json.loads(encodable(json.dumps(given, ensure_ascii=False)))
            if reply.get("wrappers") or not (may_explore and reply.get("explore")):
                return reply
            route = _wrapper({"setup": reply["explore"]})
            assert isinstance(route, Setup)
            trace = explore(context.evaluator, case.task, route)
            case.explored.append(steps(context.leaks.cut(trace), by_text))

    def _has_sandbox(self) -> bool:
        """A harness that runs no code needs none, and stock wrappers do not either."""
        try:
            self._toolkit.context.evaluator.confinement.sandbox()
        except HarnessoptError:
            return False
        return True


def _wrapper(entry: object) -> Wrapper:
    if isinstance(entry, dict) and isinstance(code := entry.get("code"), str):
        return WrapperEntry(rules="rules.py").build(code, {})
    return WrapperEntry.model_validate(entry).build("", {})


def _kind(wrapper: Wrapper) -> str:
    if isinstance(wrapper, Rules):
        return "written_rules" if wrapper.code else wrapper.name
    return "moved_start"


def _episodes(rollouts: Sequence[Rollout], by_text: bool) -> Iterator[str]:
    passed, failed = ([r for r in rollouts if (r.score == 1) == side] for side in (True, False))
    return (transcript(one, by_text) for one in [*passed[:1], *failed, *passed[1:]][:_EPISODES])


def _briefing(case: Case, by_text: bool) -> str:
    low, high = case.band
    parts = ["# The task", clip(situation(case.baseline[0]), 3000), "# Its tools"]
    parts += ["\n".join(f"{usage(tool)}: {tool.description}" for tool in case.tools)]
    parts += [f"# Episodes: {case.rate:.0%} passed", *_episodes(case.baseline, by_text)]
    for seen in case.explored:
        parts += ["# You explored, from the task's start", seen or "Nothing could be done."]
    for attempt in case.attempts:
        wrappers = attempt.draft.wrappers
        shown = [
            {"code": w.code} if isinstance(w, Rules) and w.code else entry_of(w) for w in wrappers
        ]
        parts += [f"# Tried, and refused: {attempt.refusal}", clip(json.dumps(shown), 3000)]
        if attempt is case.attempts[-1]:
            parts += list(_episodes(attempt.rollouts, by_text))[:1]
    aim = f"Make it {'easier' if case.too_hard else 'harder'}: {low:.0%} to {high:.0%} should pass."
    return "\n\n".join([*parts, "# Your wrappers", aim])
