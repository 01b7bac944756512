"""Grouping failures by their likely cause, and finding train rows whose target looks wrong."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise, zip_longest

from harnessopt.core.nouns import Rollout, as_text
from harnessopt.core.text import canonical, find_json, one_line, words
from harnessopt.propose.procedures import Move, moves, situation
from harnessopt.runtimes.retrieval import Index
from harnessopt.suites.scorers import targets
from harnessopt.suites.scorers.numbers import last_number

_LONGEST_LABEL, _TITLE = 60, 140
_ALIKE = 0.5  # the cosine from which two texts count as saying the same
_NEIGHBOURS = 3
_OTHER = "Other failures"
_EXCEPTION = re.compile(r"\b([A-Z]\w*(?:Error|Exception))\b(: .*)?")
_PARTICULAR = re.compile(r"""(?<!\w)(["'`])[^"'`\n]{1,200}\1|[\w.#-]*[/\d][\w/#-]*(?:\.\w+)*""")
_SHELLS = ("bash", "shell", "powershell", "exec_command", "local_shell", "shell_command")
_NEVER_RAN = re.compile(
    r"(?i)\A(invalid|denied):|tool_use_error|permission to|hook|blocked|rejected"
)
_EXITED = re.compile(r"(?i)\bexit(?:ed)?(?: with)? (?:code|status):? *-?[1-9]")


@dataclass(frozen=True)
class FailureGroup:
    title: str
    rollouts: list[Rollout]


@dataclass(frozen=True)
class Doubt:
    """A train task whose target may be wrong."""

    task: str  # its id
    why: str


def group_failures(rollouts: Sequence[Rollout]) -> list[FailureGroup]:
    """Group the failures by cause, the commonest first. Pass the successes too.

    Each failure has several descriptions, from narrow to broad, and takes the narrowest that
    another failure shares.
    """
    labels = {canonical(label): label for label in labels_of(rollouts)}
    failures = [one for one in rollouts if one.score not in (None, 1)]
    titles = [list(_causes(one, labels)) for one in failures]
    for level in range(max(map(len, titles), default=0), 1, -1):
        counts = Counter(own[0] for own in titles)
        for own in titles:
            if len(own) == level and counts[own[0]] == 1:
                del own[0]
    groups: dict[str, list[Rollout]] = defaultdict(list)
    for one, own in zip(failures, titles, strict=True):
        groups[own[0]].append(one)
    alike = _by_feedback(groups.pop(_OTHER, []))
    found = [*(FailureGroup(title, members) for title, members in groups.items()), *alike]
    return sorted(found, key=lambda group: (group.title == _OTHER, -len(group.rollouts)))


def in_turns(groups: Sequence[Sequence[Rollout]]) -> list[Rollout]:
    """The first of each group, then the second of each, and so on."""
    return [one for one in chain.from_iterable(zip_longest(*groups)) if one]


def labels_of(rollouts: Sequence[Rollout]) -> Counter[str]:
    """How many tasks have each target, if the targets are short texts that recur. Else empty."""
    given = {one.task.id: targets(one.task) for one in rollouts}
    counts = Counter(listed[0] for listed in given.values() if listed)
    numbers = not any(letter.isalpha() for label in counts for letter in label)
    short = all(len(label) <= _LONGEST_LABEL and label[0] not in "{[" for label in counts)
    recur = len(counts) <= counts.total() * (0.25 if numbers else 0.75)
    return counts if short and recur else Counter()


def is_refusal(move: Move) -> bool:
    """Whether the call was refused, and did not merely run and fail.

    Some agents mark any command that exits non-zero as an error, but a failing test is normal work.
    """
    said = move.observation[:300]
    if not move.invalid or _EXITED.search(said):
        return False
    return move.name.lower() not in _SHELLS or bool(_NEVER_RAN.search(said))


def _causes(rollout: Rollout, labels: dict[str, str]) -> Iterator[str]:
    """Descriptions of why a rollout failed, from narrow to broad."""
    feedback, calls = rollout.feedback, moves(rollout)
    if crash := next((e for e in rollout.trace if e.get("kind") == "failure"), None):
        yield f"The agent crashed: {_general(crash['reason'])}"
        yield "The agent crashed"
        return
    if feedback.endswith("cut off at max_tokens)"):
        yield "The reply was cut off"
        return
    refused = Counter(_refusal(move) for move in calls if is_refusal(move))
    yield from (title for title, _ in refused.most_common(1))
    if feedback.endswith("used all its steps)"):
        yield from [f"It repeated a call of {a.name}" for a, b in pairwise(calls) if _same(a, b)][
            :1
        ]
        yield "It used all its steps"
    elif feedback.startswith("expected") and targets(rollout.task):
        yield from _wrong_answer(rollout, labels)
    else:
        for name, message in _EXCEPTION.findall(feedback)[-1:]:
            yield from [f"{name}: {_general(message[2:])}", name] if message else [name]
        if feedback.strip():
            yield _general(feedback)
        yield _OTHER


def _same(one: Move, other: Move) -> bool:
    return (one.name, one.arguments) == (other.name, other.arguments)


def _refusal(move: Move) -> str:
    said = move.observation
    for value in filter(None, map(str, move.arguments.values())):
        said = re.sub(rf"(?<!\w){re.escape(value[:200])}(?!\w)", "_", said[:1000])
    return f"A call of {one_line(move.name, 40)} was refused: {_general(said)}"


def _general(text: str) -> str:
    """The first line, without the numbers, paths and quotations that vary from task to task."""
    return one_line(_PARTICULAR.sub("_", text.strip().partition("\n")[0][:1000]), _TITLE)


def _wrong_answer(rollout: Rollout, labels: dict[str, str]) -> Iterator[str]:
    target, said = targets(rollout.task)[0], canonical(rollout.output)
    if not said:
        yield "The reply was empty"
    elif labels.get(said, target) != target:
        yield f"Answered {labels[said]} where {target} is right"
        yield f"Missed {target}"
        yield f"Answered {labels[said]} for other labels"
        yield "Other wrong labels"
    elif _holds(rollout.output, target) and sum(_holds(said, one) for one in labels) <= 1:
        yield "The right answer in another form"
    elif labels:
        yield "The reply is no known label"
    elif any(map(str.isalpha, target)):
        yield "A wrong answer"
    else:
        yield "The reply holds no number" if last_number(said) is None else "A wrong number"


def _holds(reply: str, target: str) -> bool:
    if target[:1] in "{[":
        return find_json(reply) == find_json(target) is not None
    return f" {' '.join(words(target))} " in f" {' '.join(words(reply))} "


def _by_feedback(rollouts: list[Rollout]) -> list[FailureGroup]:
    """Group failures whose feedback is similar, since a judge words each verdict anew."""
    texts = [one.feedback[:1000] for one in rollouts]
    index, left, groups = Index(texts), set(range(len(texts))), []
    for first, text in enumerate(texts):
        if first in left:
            near = index.similarities(text)
            if len(members := [n for n in sorted(left) if near[n] >= _ALIKE]) > 1:
                groups.append(FailureGroup(one_line(text, _TITLE), [rollouts[n] for n in members]))
                left -= {*members}
    rest = [rollouts[n] for n in sorted(left)]
    title = one_line(rest[0].feedback, _TITLE) if len(rest) == 1 else ""
    return groups + [FailureGroup(title or _OTHER, rest)] * bool(rest)


def doubtful_targets(rollouts: Sequence[Rollout]) -> list[Doubt]:
    """The tasks among these whose target may be a mistake, each once."""
    known = list({one.task.id: one for one in rollouts if targets(one.task)}.values())
    found: dict[str, Doubt] = {}
    for doubt in chain(_contradicted(known), _misspelled(known), _outvoted(known)):
        found.setdefault(doubt.task, doubt)
    return list(found.values())


def _contradicted(rollouts: list[Rollout]) -> Iterator[Doubt]:
    """Tasks that have the same input as another, and a different target."""
    twins: dict[tuple[str, str], list[Rollout]] = defaultdict(list)
    for one in rollouts:
        given = one.task.input
        roles = "" if isinstance(given, str) else as_text([m for m in given if m["role"] != "user"])
        twins[canonical(situation(one)), roles].append(one)
    for same in twins.values():
        for one in same:
            own = {*map(canonical, targets(one.task))}
            others = (o.task for o in same if own.isdisjoint(map(canonical, targets(o.task))))
            if other := next(others, None):
                target = one_line(targets(other)[0], _LONGEST_LABEL)
                yield Doubt(one.task.id, f"{other.id} has the same input, and the target {target}")


def _misspelled(rollouts: list[Rollout]) -> Iterator[Doubt]:
    """Tasks whose target is a one-off spelling of a common label."""
    counts = labels_of(rollouts)
    usual = {_letters(label): label for label, count in counts.items() if count > 2}
    for one in rollouts:
        target = targets(one.task)[0]
        if one.score != 1 and counts[target] == 1 and (meant := usual.get(_letters(target))):
            yield Doubt(one.task.id, f"only it has the target {target}, and others have {meant}")


def _letters(label: str) -> str:
    return re.sub(r"(?<=\w)[\s_-]+|\.$", "", label.casefold())


def _outvoted(rollouts: list[Rollout]) -> Iterator[Doubt]:
    """Tasks where the agent and the most similar tasks all give one other label."""
    if not labels_of(rollouts):
        return
    index = Index([one.task.text for one in rollouts])
    for place, one in enumerate(rollouts):
        if one.score in (None, 1) or canonical(one.output) == canonical(targets(one.task)[0]):
            continue
        near = index.similarities(one.task.text)
        others = sorted((n for n in range(len(near)) if n != place), key=lambda n: -near[n])
        tasks = [rollouts[n].task for n in others[:_NEIGHBOURS] if near[n] >= _ALIKE]
        votes = [task for task in tasks if canonical(targets(task)[0]) == canonical(one.output)]
        if len(votes) == _NEIGHBOURS:
            names, label = ", ".join(task.id for task in votes), targets(votes[0])[0]
            yield Doubt(one.task.id, f"the agent and the most similar tasks ({names}) say {label}")
