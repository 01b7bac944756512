"""Skills distilled from a task's shortest success and its longest failure."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from harnessopt.core.nouns import Edit, Rollout
from harnessopt.core.text import clip, find_json, one_line
from harnessopt.features.coevolve.side import ask
from harnessopt.models.meter import Meter
from harnessopt.propose import briefing
from harnessopt.propose.base import Evidence, citing
from harnessopt.propose.briefing import MATERIAL
from harnessopt.propose.procedures import Move, direct_route, moves, situation

Contrast = tuple[Rollout, Rollout]  # a success and a failure on one task
Skill = tuple[str, str, str]  # its name, when to use it, and its body
_SHOWN, _SKILLS = 4, 3
_INSTRUCTIONS = f"""\
You are shown pairs of episodes of an AI agent, one passed and one failed, each pair on one task. \
Write the one skill that best explains the difference, in general terms that will hold on new \
tasks. Never copy a task or its particulars. {MATERIAL}

Reply with one JSON object: {{"name": "a-few-words", "description": "when to use it", "body": \
"what to do"}}"""


class Distiller:
    """Proposes skills. They face the checks, the probe and the gate like any other edit."""

    name = "distilled"

    def __init__(self, writes: bool) -> None:
        self._writes = writes

    def propose(self, evidence: Evidence, meter: Meter) -> Edit | None:
        tried = {attempt.strategy for attempt in evidence.history if attempt.current}
        if not (pairs := contrasts(evidence.rollouts)) or "skills" not in evidence.room:
            return None
        for strategy in ["written_skill"] * self._writes + ["recovery_skills"]:
            if strategy not in tried:
                skills = _written(pairs, meter) if strategy == "written_skill" else _mined(pairs)
                if edit := _edit(evidence, list(skills), pairs):
                    return replace(edit, strategy=strategy)
        return None


def contrasts(rollouts: Sequence[Rollout]) -> list[Contrast]:
    sides: dict[str, dict[bool, list[Rollout]]] = defaultdict(lambda: defaultdict(list))
    for one in rollouts:
        sides[one.task.plain.id][one.score == 1].append(one)

    def length(rollout: Rollout) -> int:
        return len(moves(rollout))

    both = (side for side in sides.values() if side[True] and side[False])
    return [(min(side[True], key=length), max(side[False], key=length)) for side in both]


def _written(pairs: Sequence[Contrast], meter: Meter) -> Iterator[Skill]:
    parts = []
    for passed, failed in pairs[-_SHOWN:]:
        parts += [f"# Task\n{clip(situation(passed), 1500)}"]
        parts += ["\n".join(["## Passed", *briefing.steps(passed.trace)])]
        parts += ["\n".join(["## Failed", *briefing.steps(failed.trace)])]
    reply = find_json(ask(meter, _INSTRUCTIONS, "\n\n".join(parts)), "{") or {}
    name, description, body = (reply.get(key) for key in ("name", "description", "body"))
    if isinstance(name, str) and isinstance(description, str) and isinstance(body, str):
        yield name, description, body


def _mined(pairs: Sequence[Contrast]) -> Iterator[Skill]:
    """Skills that say what the success did at the point where the failure had a call refused."""
    for passed, failed in pairs:
        right = {move.after: move for move in direct_route(passed)}
        for wrong in (move for move in moves(failed) if move.invalid and move.after in right):
            instead, said = right[wrong.after], _general(wrong, right[wrong.after])
            if (instead.name, instead.arguments) == (wrong.name, wrong.arguments):
                advice = "It can fail for no reason. Make the same call again."
            else:
                other = " with another argument" * (instead.name == wrong.name)
                advice = f"Do not repeat the call. Call `{instead.name}`{other} first."
            yield f"{wrong.name} {said}", f'When `{wrong.name}` answers "{said}"', advice
            break


def _general(refused: Move, instead: Move) -> str:
    said = refused.observation.partition("\n")[0].split(". ")[0]
    for value in filter(None, map(str, (*refused.arguments.values(), *instead.arguments.values()))):
        said = said.replace(value, "...")
    return one_line(said, 120)


def _edit(evidence: Evidence, skills: Sequence[Skill], pairs: Sequence[Contrast]) -> Edit | None:
    harness, files = evidence.harness, dict[str, bytes]()
    for title, description, body in skills:
        name = "-".join(re.findall(r"[a-z0-9]+", title.lower()))[:60].strip("-")
        path = harness.layout.file_for("skills", f"{name}/SKILL.md")
        if name and body.strip() and path and path not in harness.files and len(files) < _SKILLS:
            when = json.dumps(one_line(description, 1000), ensure_ascii=False)
            text = f"---\nname: {name}\ndescription: {when}\n---\n\n{body.strip()}\n"
            files[path] = harness.encode(path, text)
    reason = f"Add {len(files)} skill(s), from passed and failed episodes of {len(pairs)} task(s)."
    return citing(files, reason, [failed for _, failed in pairs]) if files else None
