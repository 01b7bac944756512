"""One rollout from start to score."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, NotRequired, TypedDict, cast

from harnessopt.core.errors import AgentFailed, InputError, Unscored
from harnessopt.core.nouns import Score, Task
from harnessopt.core.text import LONGEST_TRACED, masked
from harnessopt.envs.base import Environment, World
from harnessopt.envs.box import Box, Confinement
from harnessopt.envs.wrappers.stack import Judge, Wrapped
from harnessopt.evaluate.trimming import trimmed
from harnessopt.models.meter import Meter
from harnessopt.runtimes.base import Actor, Agent, Episode, Outcome
from harnessopt.runtimes.gateway.transcript import excuse_in
from harnessopt.suites.suite import Suite


class PlayResult(TypedDict):
    """How a rollout went. A plain dict, since a user's executor hands it between processes."""

    output: str
    score: float | None
    feedback: str
    error: str | None  # set if there is no score
    trace: list[dict[str, Any]]
    metrics: NotRequired[dict[str, tuple[float, str]]]  # each named scorer's score and feedback
    seconds: NotRequired[float]  # that the agent took


def play(
    agent: Agent, task: Task, suite: Suite, meter: Meter, confinement: Confinement
) -> PlayResult:
    """Run the agent on the task, and score it."""
    result = PlayResult(output="", score=None, feedback="", error=None, trace=[])
    with Box(confinement, meter) as box:
        episode = Episode(task.input, meter, box)
        try:
            task.require_runnable()  # before any model is paid
            if suite.world:
                judge = partial(_judged, suite, episode)
                episode.environment = opened(suite.world, task, episode, judge)
            with _timed(episode, result):
                outcome = act(agent, episode)
            result["output"] = outcome.output
            score = _score(outcome, task, suite, episode)
            for name, scorer in suite.named.items():  # if one fails, the rollout is unscored
                own = scorer.score(task.plain, outcome.output, meter)
                result.setdefault("metrics", {})[name] = own.value, str(own.feedback or "")
            result |= {"score": score.value, "feedback": str(score.feedback or "")}
        except AgentFailed as failure:
            printed = {"output": failure.output[-LONGEST_TRACED:]} if failure.output.strip() else {}
            episode.trace.append({"kind": "failure", "reason": str(failure), **printed})
            result |= {"score": 0.0, "feedback": f"the agent failed: {failure}"}
            if suite.named:
                result["metrics"] = dict.fromkeys(suite.named, (0.0, result["feedback"]))
        except Unscored as error:
            result["error"] = str(error)
    if result["score"] not in (None, 1) and (excuse := excuse_in(episode.trace)):
        result |= {"score": None, "feedback": "", "error": excuse}
    result["trace"] = episode.trace
    result = cast(PlayResult, masked(result, episode.secrets))
    result["trace"] = trimmed(result["trace"], task.split)
    return result


@contextmanager
def _timed(episode: Episode, result: PlayResult) -> Iterator[None]:
    """Note how long the agent takes, without the user's `setup`, queues or failed attempts."""
    began = [time.monotonic() - episode.meter.waited]
    episode.on_begin = lambda: began.append(time.monotonic() - episode.meter.waited)
    try:
        yield
    finally:
        result["seconds"] = round(max(time.monotonic() - episode.meter.waited - began[-1], 0), 4)


def opened(world: World, task: Task, episode: Episode, judge: Judge) -> Environment:
    """The task's environment, inside its wrappers if it has any. The episode's box closes it."""
    box = episode.box
    if task.wrappers:
        return box.enter_context(closing(Wrapped(world, task, box, episode.trace, judge)))
    return box.enter_context(closing(world.open(task.plain, box)))


def _judged(
    suite: Suite, episode: Episode, environment: Environment | None, task: Task, answer: str
) -> Score:
    """Score an answer by the task's own verifier or scorer, and then by any extra tests."""
    if environment and suite.config.verified:
        score = environment.verify(answer)
        verdict = {"score": score.value, "feedback": score.feedback}
        episode.trace.append({"kind": "verify", **verdict, **score.details})
    else:
        score = suite.scorer.score(task, answer, episode.meter)
    if score.value and suite.tests:
        tested = suite.tests(task, answer, episode.meter)
        return tested if tested.value < score.value else score
    return score


def act(agent: Agent, episode: Episode) -> Outcome:
    if isinstance(agent, Actor):
        return agent.act(episode)
    if episode.environment:
        raise InputError("this runtime cannot act in an environment")
    episode.begin()
    outcome = agent(episode.input, episode.meter)
    episode.trace += outcome.trace
    return outcome


def _score(outcome: Outcome, task: Task, suite: Suite, episode: Episode) -> Score:
    if episode.wrapped:
        score = episode.wrapped.verify(outcome.output)
    else:
        score = _judged(suite, episode, episode.environment, task.plain, outcome.output)
    if score.value < 1 and outcome.truncated:
        return Score(score.value, f"{score.feedback} (the reply was cut off at max_tokens)")
    if score.value < 1 and outcome.out_of_steps:
        return Score(score.value, f"{score.feedback} (the agent used all its steps)".strip())
    return score
