"""The Markdown tables: scores at equal budget, and rollouts to equal score."""

from statistics import fmean

from benchmarks.peers.curves import final_scores, first_reaching, mean_curve, system_of, title_of
from benchmarks.peers.jobs import OURS
from harnessopt.core.stats import effect_of


def tables(results, ours=OURS):
    """`ours` is the row that the others are compared with, on the seeds that both have."""
    sections = []
    for suite, rows in results.items():
        sections += [f"### {suite}", _starts(rows), _at_equal_budget(rows, ours)]
        sections += [_with_a_proposer(rows, ours) or _to_equal_score(rows, ours)]
    return "\n\n".join(filter(None, sections)) + "\n"


def _markdown(header, lines):
    rows = [header, ["---"] * len(header), *lines]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows) if lines else ""


def _starts(rows):
    for row, seeds in rows.items():
        if system_of(row).searches:
            scores = next(iter(seeds.values()))["curve"][0]["scores"]
            return f"The starting prompt scores {fmean(scores):.1%} on {len(scores)} tasks."
    return ""


def _at_equal_budget(rows, ours):
    lines = []
    for row, seeds in rows.items():
        results = list(seeds.values())
        lines.append(
            [
                title_of(row),
                f"{fmean(final_scores(results)):.1%}",
                ", ".join(f"{100 * fmean(final_scores([one])):.0f}" for one in results),
                f"{fmean(one['spent']['rollouts'] for one in results):,.0f}",
                f"{fmean(one['spent']['tokens'] for one in results):,.0f}",
                f"{fmean(one['curve'][-1]['tokens_a_task'] for one in results):,.0f}",
                "" if row == ours else _lead(seeds, rows.get(ours, {})),
            ]
        )
    header = ["System", "Final score", "By seed", "Rollouts", "Tokens", "Tokens a test task"]
    return _markdown([*header, f"Lead of {title_of(ours)}, points (95%)"], lines)


def _with_a_proposer(rows, ours):
    """Such jobs score no whole curve, but the train tasks and, for ours, the halfway point."""
    lines = []
    for row, seeds in rows.items():
        if results := [one for one in seeds.values() if "train" in one]:
            half = results[0]["setup"]["budget"] / 2
            halfway = [score for spent, score in mean_curve(results) if spent <= half][-1]
            lines.append(
                [
                    title_of(row),
                    f"{fmean(fmean(one['train']) for one in results):.1%}",
                    f"{halfway:.1%}" * (system_of(row) is system_of(ours)),
                    f"{fmean(one['proposer_tokens'] for one in results):,.0f}",
                ]
            )
    return _markdown(["System", "Train score", "At half the budget", "Proposer's tokens"], lines)


def _lead(theirs, ours):
    if not (seeds := [seed for seed in theirs if seed in ours]):
        return ""
    sides = (final_scores([side[seed] for seed in seeds]) for side in (theirs, ours))
    effect = effect_of(list(zip(*sides, strict=True)))
    return f"{100 * effect.gain:+.1f} ({100 * effect.low:+.1f} to {100 * effect.high:+.1f})"


def _to_equal_score(rows, ours):
    lines, our_seeds = [], rows.get(ours, {})
    for row, seeds in rows.items():
        if row == ours or not system_of(row).uses_model:
            continue
        shared = [seed for seed in seeds if seed in our_seeds] or list(seeds)
        groups = {"mean" if shared[1:] else str(shared[0]): shared}
        if system_of(row).searches:
            groups |= {str(seed): [seed] for seed in shared}
        for name, group in groups.items():
            mine = [our_seeds[seed] for seed in group if seed in our_seeds]
            lines.append([title_of(row), name, *_race([seeds[seed] for seed in group], mine)])
    header = ["Peer", "Seed", "Its best score", "Its rollouts to get there"]
    return _markdown([*header, f"Those of {title_of(ours)}", "Ratio"], lines)


def _race(theirs, ours):
    curve = mean_curve(theirs)
    best = max(score for _, score in curve)
    took, matched = first_reaching(curve, best), first_reaching(mean_curve(ours), best)
    shown = str(matched) if matched is not None else "never" if ours else ""
    ratio = f"{matched / took:.2f}" if took and matched is not None else ""
    return [f"{best:.1%}", str(took), shown, ratio]
