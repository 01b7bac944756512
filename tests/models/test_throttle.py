"""Rate limits: fewer calls at once, one pause for all, and no rollout lost to them."""

import itertools
import threading
import time
from contextlib import ExitStack, suppress

import pytest

from harnessopt.core.config import Config
from harnessopt.models.base import CallFailed
from harnessopt.models.roles import build_models
from harnessopt.models.throttle import Throttle
from tests.conftest import make_tasks
from tests.support.scripted import RateLimit, Response, by_rules, question_of


class Queued(Exception):
    pass


def leave():
    raise Queued


def room(throttle, most):
    """How many calls it lets in at once. None of them is answered."""
    entered = 0
    with suppress(Queued), ExitStack() as calls:
        while entered < most:
            calls.enter_context(throttle.turn(leave, 0))
            entered += 1
        leave()
    return entered


def refuse(throttle, wait=0):
    with suppress(CallFailed), throttle.turn(leave, 0):
        raise CallFailed("429", limited=True, wait=wait)


def test_the_window_shrinks_to_what_was_accepted_and_grows_back():
    throttle = Throttle()
    assert room(throttle, 500) == 500
    with throttle.turn(leave, 0), throttle.turn(leave, 0), throttle.turn(leave, 0):
        refuse(throttle)
    assert room(throttle, 64) == 3
    for _ in range(2000):
        with throttle.turn(leave, 0):
            pass
    assert room(throttle, 64) == 64


def test_one_retry_after_holds_every_caller():
    refuse(throttle := Throttle(), wait=50)
    assert room(throttle, 1) == 0


def test_an_outage_is_not_met_one_call_at_a_time():
    refuse(throttle := Throttle())
    assert room(throttle, 8) == 1
    refuse(throttle), refuse(throttle)
    assert room(throttle, 8) == 8


def test_nor_is_one_that_begins_with_a_refusal_and_goes_on_with_time_outs():
    refuse(throttle := Throttle())
    for _ in range(2):
        with suppress(CallFailed), throttle.turn(leave, 0):
            raise CallFailed("timed out", retry=True, billed=True)
    assert room(throttle, 8) == 8


def test_roles_on_one_model_share_its_limit(ws):
    config = Config(model=ws.model, proposer_model=ws.model | {"name": "openai/other"})
    agent, judge, proposer = build_models(config, ["agent", "judge", "proposer"], ws.root).values()
    assert agent.throttle is judge.throttle is not proposer.throttle


def test_a_rate_limit_costs_few_calls_and_no_rollout(ws):
    ws.server.script = limit = RateLimit(by_rules, 0.05, at_once=3)
    result = ws("eval", "--concurrency", 16)
    assert (result["errors"], result["calls"]) == (0, 48 + limit.refused)
    assert result["cost"] == pytest.approx(ws.server.spent)
    assert limit.refused < 48


@pytest.mark.parametrize(("adaptive", "errors"), [(True, 0), (False, 1)])
def test_refusals_use_up_no_retries_while_others_are_answered(ws, adaptive, errors):
    attempts = itertools.count()

    def script(request):
        if "Question 0 " in question_of(request) and next(attempts) < 5:
            return Response(status=429, headers={"Retry-After": "0.05"})
        return by_rules(request)

    ws.server.script = script
    ws.tasks(make_tasks(150, 0, 0))
    ws.configure(model={"retries": 3, "adaptive": adaptive})
    assert ws("eval", "--concurrency", 4)["errors"] == errors


def test_a_server_that_only_refuses_gets_the_usual_retries(ws):
    ws.tasks(make_tasks(8, 0, 0))
    ws.server.script = lambda _: Response(status=429)
    assert ws("eval", status=1)["calls"] == 8 * 5


def test_time_in_the_queue_is_not_the_agents(ws):
    """The second rollout is held for longer than its limit, by the first one's Retry-After."""
    numbers, refused = itertools.count(), threading.Event()

    def script(request):
        if (number := next(numbers)) == 0:
            refused.set()
            return Response(status=429, headers={"Retry-After": "2.5"})
        if number == 1:
            time.sleep(0.1 * refused.wait())
        steps = sum(message["role"] == "assistant" for message in request["messages"])
        return "APPLES" if steps > 1 else Response(tool_calls=[("load_skill", {"name": "notes"})])

    ws.server.script = script
    ws.write("skills/notes/SKILL.md", "---\nname: notes\ndescription: Notes\n---\nA note.")
    ws.configure(runtime={"type": "native", "skills": "on-demand"}, limits={"seconds": 2})
    ws.tasks([{"input": text, "target": "APPLES"} for text in "ab"])
    assert ws("eval")["score"] == 1
