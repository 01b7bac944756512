"""Skills distilled from a task's shortest success and its longest failure."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from harnessopt.core.nouns import Edit, Rollout
from harnessopt.core.text import clip, encodable, find_json, one_line
from harnessopt.features.coevolve.rigging.transcript import calls_by_text, transcript
from harnessopt.features.coevolve.side import ask
from harnessopt.harness.snapshot import Harness
from harnessopt.models.meter import Meter
from harnessopt.propose.base import Evidence, citing
from harnessopt.propose.briefing import MATERIAL
from harnessopt.propose.procedures import Move, direct_route, moves, situation

Contrast = tuple[Rollout, Rollout]  # a success and a failure on one task
Study = tuple[Rollout, ...]  # a contrast, or the one side of it that there is
_KEYS = ("name", "description", "body")
Skill = tuple[str, str, str]  # its name, when to use it, and its body
_STUDIED, _AT_ONCE, _SKILLS = 9, 3, 5  # tasks for an edit, tasks for a call, and skills
_INSTRUCTIONS = f"""\
You write skills for an AI agent from its episodes. For each task you are shown its shortest \
success and its longest failure, or only one where it had no other. Find what made the difference, \
and write it as short, concrete steps that this agent can follow, with the exact form of any call \
that it gets wrong. A skill must hold on new tasks, so never copy a task or its particulars. \
{MATERIAL}

Reply with one JSON object, which lists at most {_SKILLS} skills: {{"skills": [{{"name": \
"a-few-words", "description": "when to use it", "body": "what to do"}}]}}. It replaces your skills \
so far, so repeat those that you keep."""
_BY_TEXT = """

The agent makes a call by replying with one line, from `Action:` on, as in the episodes. A reply \
with `Answer:` ends its episode."""


class Distiller:
    """Proposes skills. They face the checks, the probe and the gate like any other edit."""

    name = "distilled"

    def __init__(self, writes: bool) -> None:
        self._writes = writes

    def propose(self, evidence: Evidence, meter: Meter) -> Edit | None:
        tried = {attempt.strategy for attempt in evidence.history if attempt.current}
        if "skills" not in evidence.room:
            return None
        studied, pairs = studies(evidence.rollouts)[:_STUDIED], contrasts(evidence.rollouts)
        writes = self._writes and "written_skill" not in tried
        skills = written_skills(studied, meter, evidence.runtime) if writes else []
        if edit := _edit(evidence.harness, skills, studied):
            return replace(edit, strategy="written_skill")
        mined = [] if "recovery_skills" in tried else list(_mined(pairs))
        edit = _edit(evidence.harness, mined, pairs)
        return edit and replace(edit, strategy="recovery_skills")


def studies(rollouts: Sequence[Rollout]) -> list[Study]:
    """Each task's shortest success and longest failure. Tasks that have both come first."""
    by_task: dict[str, list[Rollout]] = defaultdict(list)
    for one in rollouts:
        by_task[one.task.plain.id].append(one)
    found = []
    for played in sorted(by_task.values(), key=len, reverse=True):  # the rigged before the rest
        played.sort(key=lambda one: len(moves(one)))
        passed, failed = ([r for r in played if (r.score == 1) == side] for side in (True, False))
        found.append((*passed[:1], *failed[-1:]))
    return sorted(found, key=len, reverse=True)


def contrasts(rollouts: Sequence[Rollout]) -> list[Contrast]:
    return [(study[0], study[1]) for study in studies(rollouts) if study[1:]]


def written_skills(studied: Sequence[Study], meter: Meter, runtime: str) -> list[Skill]:
    """A model reads a few tasks at a time, and revises its skills after each few."""
    skills, by_text = list[Skill](), calls_by_text(runtime, meter)
    for start in range(0, len(studied), _AT_ONCE):
        so_far = [dict(zip(_KEYS, skill, strict=True)) for skill in skills]
        parts = [f"# Your skills so far\n{json.dumps(so_far, ensure_ascii=False)}"]
        for study in studied[start : start + _AT_ONCE]:
            parts += [f"# Task\n{clip(situation(study[0]), 1500)}"]
            parts += [f"## Episode\n{transcript(one, by_text)}" for one in study]
        reply = ask(meter, _INSTRUCTIONS + _BY_TEXT * by_text, "\n\n".join(parts))
        listed = (find_json(reply, "{") or {}).get("skills")
        skills = list(_skills_in(listed))[:_SKILLS] or skills
    return skills


def _skills_in(listed: object) -> Iterator[Skill]:
    for one in listed if isinstance(listed, list) else ():
        match one:
            case {"name": str(name), "description": str(description), "body": str(body)}:
                yield encodable(name), encodable(description), encodable(body)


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


def _edit(harness: Harness, skills: Sequence[Skill], studied: Sequence[Study]) -> Edit | None:
    files = skill_files(harness, skills)
    reason = (
        f"Add {len(files)} skill(s), from passed and failed episodes of {len(studied)} task(s)."
    )
    failures = [one for study in studied for one in study if one.score != 1]
    return citing(files, reason, failures) if files else None


def skill_files(harness: Harness, skills: Sequence[Skill]) -> dict[str, bytes]:
    """The files of those skills whose names the harness does not have yet."""
    files: dict[str, bytes] = {}
    for title, description, body in skills:
        name = "-".join(re.findall(r"[a-z0-9]+", title.lower()))[:60].strip("-")
        path = harness.layout.file_for("skills", f"{name}/SKILL.md")
        if name and body.strip() and path and path not in harness.files and len(files) < _SKILLS:
            when = json.dumps(one_line(description, 1000), ensure_ascii=False)
            text = f"---\nname: {name}\ndescription: {when}\n---\n\n{body.strip()}\n"
            files[path] = harness.encode(path, text)
    return files
