"""Edits drawn by rule from the traces of agents that take steps."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from importlib.resources import files
from itertools import pairwise

from harnessopt.core.errors import InputError
from harnessopt.core.nouns import Edit, Rollout
from harnessopt.core.text import find_json, one_line
from harnessopt.envs.base import Action
from harnessopt.harness import content
from harnessopt.harness.snapshot import Harness
from harnessopt.propose.base import Evidence, appended, citing
from harnessopt.propose.causes import is_refusal
from harnessopt.propose.procedures import Procedures, Rule, direct_route, moves, situation
from harnessopt.propose.recipes.procedures import SLOT
from harnessopt.runtimes.native.dialects import as_line

PROCEDURES_VERSION = 1
_NOTES, _ROUTES, _EPISODES, _EPISODE_BYTES = 4, 6, 2, 2000
_SKILL = """\
---
name: procedures
description: Steps that have worked for common kinds of task. Read it before you act.
---

<1>, <2> and so on stand for the particulars of your task.
"""


class StepMiner:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence, self.harness = evidence, evidence.harness

    def strategies(self) -> list[Callable[[], Edit | None]]:
        """The strategies to try. Advice comes before plugins, which take choices from the model."""
        advice = [self.procedure_skill, self.invalid_call_notes] * self.evidence.in_english
        native = [self.procedure_plugin, self.worked_episodes, self.loop_breaker]
        return advice + (native if self.evidence.runtime == "native" else [])

    @cached_property
    def _procedures(self) -> Procedures:
        return Procedures(self.evidence.rollouts)

    def procedure_skill(self) -> Edit | None:
        path = self.harness.layout.file_for("skills", "procedures/SKILL.md")
        if not path or not (missed := self._procedures.missed()):
            return None
        text = before = self.harness.text(path) or _SKILL
        for task in list(dict.fromkeys(rule["task"] for rule, _ in missed))[:_ROUTES]:
            steps = ", then ".join(map(_written, self._procedures.routes[task]))
            if (heading := f'For "{one_line(task, 600)}":') not in text:
                text = appended(text, f"\n{heading} {steps}.")
        failures = _distinct(one for _, cited in missed for one in cited)
        reason = (
            f"Add a skill with the steps that worked. {len(failures)} failures departed from them."
        )
        return self._edit("skills", {path: text}, reason, failures) if text != before else None

    def invalid_call_notes(self) -> Edit | None:
        refused: dict[tuple[str, str], list[Rollout]] = defaultdict(list)
        for one in self.evidence.failures:
            for move in filter(is_refusal, moves(one)):
                said = move.observation
                for value in filter(None, map(str, move.arguments.values())):
                    said = said.replace(value, "...")
                refused[move.name, one_line(said.split(". ")[0], 120)].append(one)
        tasks = Counter({kind: len(_distinct(cited)) for kind, cited in refused.items()})
        path = self.harness.layout.file_for("tool_guidance", "tools.md")
        text = self.harness.text(path or "")
        notes = {
            f"- `{name}` has often been refused with {json.dumps(said, ensure_ascii=False)}. "
            "Check for that before you call it, and never repeat a refused call.": (name, said)
            for (name, said), count in tasks.most_common(_NOTES)
            if count > 1
        }
        if not path or not (new := [note for note in notes if note not in text]):
            return None
        failures = _distinct(one for note in new for one in refused[notes[note]])
        reason = f"Warn of the calls that were refused most, in {len(failures)} failures."
        return self._edit("tool_guidance", {path: appended(text, "\n".join(new))}, reason, failures)

    def procedure_plugin(self) -> Edit | None:
        code, data = (self._plugin_path(f"procedures.{suffix}") for suffix in ("py", "json"))
        stored = find_json(self._text(data), "{") or {"version": PROCEDURES_VERSION, "rules": []}
        recipe, rules = _recipe("procedures.py"), stored.get("rules")
        ours = self._text(code) in ("", recipe) and stored.get("version") == PROCEDURES_VERSION
        if not (code and data and ours and isinstance(rules, list)):
            return None
        if not (missed := [(r, cited) for r, cited in self._procedures.missed() if r not in rules]):
            return None
        rows = (json.dumps(rule, ensure_ascii=False) for rule in rules + [r for r, _ in missed])
        listed = f'{{"version": {PROCEDURES_VERSION}, "rules": [\n' + ",\n".join(rows) + "\n]}\n"
        failures = _distinct(one for _, cited in missed for one in cited)
        reason = (
            f"Add a plugin that makes the call that worked in {len(missed)} known situation(s). "
            f"{len(failures)} failures made another call there."
        )
        return self._edit("plugins", {code: recipe, data: listed}, reason, failures)

    def worked_episodes(self) -> Edit | None:
        path = content.memory_file(self.harness, content.EXAMPLES)
        text, rows = self.harness.text(path or ""), dict[tuple[str, ...], str]()
        passed = (one for one in self.evidence.successes if not self.evidence.private(one.task))
        for one in sorted(passed, key=lambda one: len(direct_route(one))):
            turns = [{"role": "user", "content": situation(one)}]
            for move in (route := direct_route(one)):
                said = as_line(Action(move.name, move.arguments))
                turns += [{"role": "assistant", "content": said}]
                turns += [{"role": "user", "content": move.observation}]
            answer = f"Answer: {one.output}" if one.output or not route else ""
            example = {"input": turns, "output": answer}
            if not answer:  # the environment ended it
                example = {"input": turns[:-2], "output": turns[-2]["content"]}
            row = json.dumps(example, ensure_ascii=False)
            if route and len(row.encode()) <= _EPISODE_BYTES and row not in text:
                rows.setdefault(tuple(move.name for move in route), row)
        if not path or not (chosen := list(rows.values())[:_EPISODES]):
            return None
        reason = f"Add {len(chosen)} passed episode(s) as worked examples."
        written = {path: appended(text, "\n".join(chosen))}
        return self._edit("memory", written, reason, self.evidence.failures)

    def loop_breaker(self) -> Edit | None:
        path = self._plugin_path("break_loops.py")
        looping = [
            one for one in self.evidence.failures if any(a == b for a, b in pairwise(moves(one)))
        ]
        if not path or path in self.harness.files or len(looping) < 2:
            return None
        reason = f"Add a plugin that warns of repeated calls. {len(looping)} failures had them."
        return self._edit("plugins", {path: _recipe("break_loops.py")}, reason, looping)

    def _plugin_path(self, name: str) -> str | None:
        return self.harness.layout.file_for("plugins", name)

    def _text(self, path: str | None) -> str:
        try:
            return self.harness.text(path or "")
        except InputError:
            return "not text"

    def _edit(
        self, component: str, texts: Mapping[str, str], reason: str, cited: Iterable[Rollout]
    ) -> Edit | None:
        written = {path: self.harness.encode(path, text) for path, text in texts.items()}
        growth = sum(len(data) - len(self._text(path).encode()) for path, data in written.items())
        fits = component in self.evidence.room and growth <= self.evidence.room[component]
        return citing(written, reason, cited) if fits else None


def is_recipe(harness: Harness, path: str) -> bool:
    """Whether this file is one of our plugins as we ship it, or holds the rules of one."""
    name = path.rpartition("/")[2]
    if name == "procedures.json":
        return is_recipe(harness, path.removesuffix("json") + "py")
    return name in ("procedures.py", "break_loops.py") and harness.text(path) == _recipe(name)


def _recipe(name: str) -> str:
    return files("harnessopt.propose.recipes").joinpath(name).read_text(encoding="utf-8")


def _written(rule: Rule) -> str:
    """A rule's call as prose. A slot that is not in the task differs at each step."""
    line = as_line(Action(rule["name"], rule["arguments"])).removeprefix("Action: ")
    return SLOT.sub(
        lambda slot: slot[0] if slot[0] in rule["task"] else "<what you were shown>", line
    )


def _distinct(rollouts: Iterable[Rollout]) -> list[Rollout]:
    return list({one.id: one for one in rollouts}.values())
