"""What a run will cost and what its suites can show, worked out with no model call."""

from collections.abc import Iterator, Mapping

from harnessopt.core.config import Caps, Config
from harnessopt.core.journal.run_events import Estimate, RunPlan
from harnessopt.core.journal.store import Journal
from harnessopt.core.nouns import SPLITS
from harnessopt.core.stats import tasks_to_rule_out
from harnessopt.engine.search import gate, sealed
from harnessopt.engine.search.estimate import Prices, prices_of
from harnessopt.engine.search.objective import margin_of
from harnessopt.engine.search.observe import BATCH, MOST_OBSERVED
from harnessopt.engine.search.power import POWER, gain_found_by_gate, gain_found_by_test
from harnessopt.engine.search.privacy import Privacy
from harnessopt.models.base import Model
from harnessopt.models.budget import Spend, limit_of
from harnessopt.propose.base import SIBLINGS
from harnessopt.propose.reflective import ATTEMPTS
from harnessopt.runtimes.base import Agent
from harnessopt.suites.suite import Suites

_GATE_SHARE = 0.55  # of the validation tasks, on average
_PROBE_TASKS = 12  # rollouts for a usual edit
_USUAL_ROUNDS = 8  # before gains dry up
_MOST_BESIDE = 0.6  # of a cap, roughly, that goes to a co-evolution's sides and checks


def make_plan(
    config: Config,
    suites: Suites,
    agent: Agent,
    models: Mapping[str, Model],
    caps: Caps,
    rounds: int,
    beside: int = 0,
    journal: Journal | None = None,
    until_dry: bool = False,
) -> RunPlan:
    """`beside` is the rollouts that a co-evolution's sides and checks would like."""
    sizes: dict[str, int] = {split: len(suites.split(split)) for split in SPLITS}
    prices = prices_of(config, suites, agent, models, journal)
    rollout, dearest_call = prices.rollout, prices.largest_reservation

    gated = min(sizes["validation"], gate.MAX_TASKS)
    each = _round(config, suites, prices, "proposer" in models)
    paired = (gated * _GATE_SHARE + len(suites.regression) / 2) * config.trials
    once = rollout * (
        min(sizes["train"], MOST_OBSERVED, BATCH * 2 ** min(rounds, 8)) + BATCH + 2 * paired
    )
    expected = min(rounds, _USUAL_ROUNDS) if until_dry else rounds
    limit, full_test = limit_of(caps), rollout * (2 * sizes["test"] * config.trials)
    test = full_test.within(limit * sealed.LARGEST_SHARE)
    others = (rollout * beside).within((limit - test) * _MOST_BESIDE)
    affordable = (limit - test - others - once.within((limit - test) * 0.5)).times(each)
    whole = (each * min(expected, affordable) + once * bool(rounds) + others + test).within(limit)
    low, high = _range(config, suites, prices, rounds, limit, beside)

    shown = {
        "validation": gain_found_by_gate(gated, config.alpha, config.trials),
        "test": gain_found_by_test(sizes["test"], sealed.THRESHOLD, config.trials),
    }
    regression = gain_found_by_test(len(suites.regression), config.alpha, config.trials)
    warnings = [*suites.warnings, *_too_few(suites, gated, shown, regression)]
    warnings += Privacy(config, suites).notices()
    if config.objective != "quality":
        warnings += _too_few_for_margin(config, gated, sizes["test"])
    if affordable < min(rounds, 3):
        warnings.append(f"the cap is small: it buys about {int(affordable)} round(s) of edits")
    if (share := test.times(full_test)) < 1:
        warnings.append(f"half of the cap pays for only about {share:.0%} of the sealed test")
    if dearest_call > limit.cost - test.cost:
        advice = "raise the cap, or lower model.max_tokens"
        warnings.append(f"one call reserves up to ${dearest_call:.4f}; {advice}")
    estimate = Estimate(
        candidates=int(min(expected, affordable)),
        cost=whole.cost,
        low=min(low, whole.cost),
        high=max(high, whole.cost),
        measured=prices.measured,
        calls=round(whole.calls),
        rollouts=round(whole.rollouts),
        steps=round(prices.steps, 1),
    )
    return RunPlan(
        tasks={**sizes, "regression": len(suites.regression)},
        caps=caps,
        smallest_gain=shown,
        power=POWER,
        smallest_regression=regression,
        estimate=estimate,
        warnings=warnings,
    )


def _siblings(config: Config) -> int:
    mines = config.proposers is None or any(one.type == "mined" for one in config.proposers)
    return config.search.siblings or (SIBLINGS if mines else 1)


def _round(config: Config, suites: Suites, prices: Prices, asks: bool) -> Spend:
    """A usual one, without the observing and the gate that all rounds share."""
    each = prices.rollout * (_siblings(config) * min(_PROBE_TASKS, len(suites.split("train"))))
    return each + Spend(prices.proposal, 1) * (asks * (config.search.siblings or 1))


def _range(
    config: Config, suites: Suites, prices: Prices, rounds: int, limit: Spend, beside: int
) -> tuple[float, float]:
    """From a run that finds nothing to mend, to one whose every round is as dear as can be."""
    train, test = (len(suites.split(name)) for name in ("train", "test"))
    judging = min(len(suites.split("validation")), gate.MAX_TASKS) + len(suites.regression)
    each = (1 + _siblings(config)) * train + 2 * judging * config.trials
    rollouts = (rounds + 1) * each + 2 * test * config.trials + beside  # pruning is a round too
    proposals = rounds * ATTEMPTS * (config.search.siblings or 1)
    high = min(rollouts, limit.rollouts, limit.calls) * prices.dearest
    high = min(high + min(proposals, limit.calls) * prices.dearest_proposal, limit.cost)
    return min(min(train, BATCH) * prices.cheapest * bool(rounds), high), high


def _too_few_for_margin(config: Config, gated: int, tested: int) -> Iterator[str]:
    margin = margin_of(config)
    for split, tasks, alpha, effect in (
        ("validation", gated, config.alpha, "no saving can be kept"),
        ("test", tested, sealed.THRESHOLD, "no saving can be verified"),
    ):
        if (needed := tasks_to_rule_out(margin, alpha)) and tasks < needed:
            yield (
                f"it takes {needed:,} {split} tasks to rule out a loss of {margin * 100:g} points "
                f"(--margin), and there are {tasks}: unless it also gains, {effect}"
            )


def _too_few(
    suites: Suites, gated: int, shown: Mapping[str, float | None], regression: float | None
) -> Iterator[str]:
    if not suites.split("train"):
        yield "there are no train tasks, so proposers have no failures to read"
    if shown["validation"] is None:
        yield (
            f"{gated} validation task(s) are too few to show any gain: no edit can be kept, "
            "and the best will be offered through `harnessopt approve`, unverified"
        )
    if shown["test"] is None:
        yield f"{len(suites.split('test'))} test task(s) are too few to verify any gain"
    if suites.regression and regression is None:
        yield "the regression tasks are too few to veto an edit, unless marked critical"
