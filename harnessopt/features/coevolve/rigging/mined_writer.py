"""The writer that needs no model: it fills stock wrappers in from the agent's own episodes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations

from harnessopt.core.nouns import Rules, Setup, digest
from harnessopt.core.text import clip
from harnessopt.envs.wrappers.stock import STOCK
from harnessopt.features.coevolve.rigging.case import Case, WrapperDraft
from harnessopt.features.coevolve.rigging.files import MOST_WRAPPERS
from harnessopt.features.coevolve.rigging.routes import Route, route_of

_DESCRIBED = 1000  # characters of a tool's description, in a hint
_DECOYS = 'for f in $(ls -p | grep -v / | head -20); do cp -- "$f" "old_$f"; done; true'


class MinedWriter:
    def drafts(self, case: Case) -> Iterator[WrapperDraft]:
        episodes = [*case.baseline, *(one for tried in case.attempts for one in tried.rollouts)]
        routes = [(route_of(one, case), one.score == 1) for one in episodes]
        solved = min((route for route, passed in routes if passed), key=len, default=())
        failed = [route for route, passed in routes if not passed]
        drafts = _easier(case, solved, failed) if case.too_hard else _harder(case, solved, failed)
        for draft in drafts:
            applies = not case.setup_only or all(isinstance(one, Setup) for one in draft.wrappers)
            if applies and len(draft.wrappers) <= MOST_WRAPPERS:
                yield draft


def _moved(route: Route) -> WrapperDraft:
    return WrapperDraft("moved_start", (Setup(route),))


def _stock(name: str, **options: object) -> WrapperDraft:
    return WrapperDraft(name, (Rules(name, options),))


def _both(inner: WrapperDraft, outer: WrapperDraft) -> WrapperDraft:
    return WrapperDraft(f"{inner.kind}+{outer.kind}", inner.wrappers + outer.wrappers)


def _easier(case: Case, solved: Route, failed: Sequence[Route]) -> Iterator[WrapperDraft]:
    """Start part of the way along a route that worked, or else from as far as the agent got."""
    hints = _hints(case, solved, failed)
    starts = [_moved(solved[:n]) for n in _lengths(case, solved)] or _frontier(failed)
    yield from starts[:2]
    yield from (_both(start, hint) for start in starts[:1] for hint in hints[:1])
    yield from starts[2:]
    yield from hints


def _hints(case: Case, solved: Route, failed: Sequence[Route]) -> list[WrapperDraft]:
    about = {tool.name: clip(tool.description, _DESCRIBED).rstrip(".") for tool in case.tools}
    if len(about) == 1:  # to name the only tool says nothing, so name the move that won
        last = (clip(given, _DESCRIBED) for _, given in solved[-1:] if isinstance(given, str))
        return [_stock("hint", text=f"\nYou may need to: {move}", when="start") for move in last]
    used = {name for route in failed for name, _ in route}
    # The tools that a solution ends with, or, with none known, those that were never tried.
    names = [name for name, _ in reversed(solved)] or [name for name in about if name not in used]
    return [_stock("hint", text=f"You can {one}: {about[one]}.") for one in dict.fromkeys(names)]


def _lengths(case: Case, solved: Route) -> list[int]:
    """The lengths of start that may yet lie in the band, the middle one first."""
    low, high = 0, len(solved)
    for attempt in case.attempts:
        for length in range(1, len(solved)):
            if attempt.draft == _moved(solved[:length]) and attempt.rate is not None:
                easy = attempt.rate > case.band[1]
                low, high = (low, min(high, length)) if easy else (max(low, length), high)
    between = sorted(range(low + 1, high), key=lambda length: abs(length - (low + high) / 2))
    return between or ([low] if low else [])


def _frontier(failed: Sequence[Route]) -> list[WrapperDraft]:
    """Starts that several failures share, since a step that several took is seldom a stray one."""
    starts = [route[:length] for route in failed for length in range(1, len(route) + 1)]
    shared = Counter(map(digest, starts))

    def promise(start: Route) -> tuple[int, int]:
        return len({name for name, _ in start}) * shared[digest(start)], -len(start)

    distinct = {digest(start): start for start in starts}
    return list(map(_moved, sorted(distinct.values(), key=promise, reverse=True)))


def _harder(case: Case, solved: Route, failed: Sequence[Route]) -> Iterator[WrapperDraft]:
    drafts = [_stock("noisy_observation")]
    if solved:
        ((tool, _),) = Counter(name for name, _ in solved).most_common(1)
        first, given = solved[0]
        drafts.append(_stock("flaky_tool", tool=tool, chance=0.5))
        if isinstance(given, str):
            drafts.append(_stock("banned_shortcut", tool=first, containing=given))
    strays = [step for route in (solved[1:-1], *failed) for step in route if (step,) != solved[:1]]
    if strays:
        drafts.append(_moved((strays[-1],)))
    if any(tool.name == "shell" for tool in case.tools):
        drafts.append(_moved((("shell", _DECOYS),)))
    first_kind = int(digest(case.task.id), 16) % len(drafts)  # so that tasks get different kinds
    drafts = drafts[first_kind:] + drafts[:first_kind]
    yield from _retuned(case)
    yield from drafts
    mild = [one.draft for one in case.attempts if (one.rate or 0) > case.band[1]]
    yield from (_both(one, other) for one, other in combinations(mild, 2))


def _retuned(case: Case) -> Iterator[WrapperDraft]:
    """The last stock rule again at half its chance, if it proved too hard."""
    for attempt in case.attempts[-1:]:
        hard = attempt.rate is not None and attempt.rate < case.band[0]
        match attempt.draft.wrappers:
            case [Rules("flaky_tool" | "noisy_observation" as name, options)] if hard:
                chance = STOCK[name].model_validate(options).model_dump()["chance"]
                yield _stock(name, **{**options, "chance": chance / 2})
