"""The API in a running event loop and off the main thread."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import pytest

from harnessopt import ModelError, aevaluate, aoptimize, evaluate
from harnessopt.api import calling
from tests.conftest import make_tasks

pytestmark = pytest.mark.filterwarnings("ignore::harnessopt.UnmeteredWarning")
FEW = make_tasks(4, 0, 0)


async def ask(harness, question, model):
    return await model.acomplete(harness.messages(question))


def test_the_blocking_form_works_in_a_loop_and_on_a_thread(bare):
    bare.write("system.md", "know-all\n")

    async def in_a_notebook():
        return evaluate(bare.root, agent=ask, tasks=FEW)

    with ThreadPoolExecutor() as pool:
        threaded = pool.submit(evaluate, bare.root, agent=ask, tasks=FEW[:2])
        assert asyncio.run(in_a_notebook()).score == threaded.result().score == 1
    assert threaded.result().tasks == 2


def test_async_functions_and_progress_run_on_the_callers_loop(bare):
    user, places = ContextVar("user"), set()

    async def main():
        everyone = asyncio.Barrier(len(FEW))  # it is bound to this loop, which must stay free

        async def agent(harness, question, model):
            await everyone.wait()
            return user.get()

        async def scorer(output, task):
            places.add(threading.current_thread())
            return output == "me"

        async def progress(update):
            places.add(threading.current_thread())

        user.set("me")
        return await aevaluate(bare.root, agent=agent, tasks=FEW, scorer=scorer, progress=progress)

    assert asyncio.run(main()).score == 1 and places == {threading.main_thread()}


def test_a_function_past_its_time_fails_and_can_spend_no_more(bare):
    bare.configure(limits={"seconds": 0.1})
    kept, cancelled = [], threading.Event()

    async def slow(harness, question, model):
        kept.append(model)
        try:
            await asyncio.sleep(60)
        finally:
            cancelled.set()

    (result,) = evaluate(bare.root, agent=slow, tasks=FEW[:1]).results
    assert result.score == 0 and "0.1 seconds" in result.feedback and cancelled.is_set()
    with pytest.raises(ModelError, match="has ended"):
        kept[0].complete("late")
    assert not bare.server.requests


@pytest.mark.parametrize("phase", ["observe", "propose"])
def test_cancelling_stops_the_run_cleanly(ws, phase):
    ws.tasks(make_tasks(4, 6, 0))
    ws.configure(proposers=[{"command": "sleep 600"}])

    async def agent(harness, question, model):
        await asyncio.sleep(600 * (phase == "observe"))
        return ""

    async def main():
        reached = asyncio.Event()
        given = {"agent": agent, "progress": lambda update: update.text == phase and reached.set()}
        task = asyncio.create_task(aoptimize(ws.root, **given))
        await reached.wait()
        await asyncio.sleep(0.2)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert asyncio.all_tasks() == {asyncio.current_task()}
        assert ws("log")["runs"][0]["stopped"] in ("interrupted", None)
        assert len(ws.events("rollout")) == 4 * (phase == "propose")  # none is taken for a failure
        return await aoptimize(ws.root, agent=agent, rounds=0, resume=True)  # so the lock is free

    assert asyncio.run(main()).stopped == "rounds" and len(ws.events("started")) == 1


def test_the_first_rollouts_of_a_blocking_call_share_one_loop(bare, monkeypatch):
    loops, new_loop = set(), asyncio.new_event_loop

    async def agent(harness, question, model):
        loops.add(asyncio.get_running_loop())
        return ""

    calling._started_loop.cache_clear()
    monkeypatch.setattr(asyncio, "new_event_loop", lambda: time.sleep(0.2) or new_loop())
    assert evaluate(bare.root, agent=agent, tasks=FEW).scored == 4 and len(loops) == 1
