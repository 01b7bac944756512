"""DSPy's few-shot optimizers, at their defaults unless a comment says why not."""

import os
import random
from functools import partial

import dspy
from dspy.adapters.base import Prompt
from dspy.lm15 import Message
from dspy.utils.callback import BaseCallback

from benchmarks.peers.client import IN_FLIGHT, at_once
from benchmarks.peers.embeddings import MiniLM
from benchmarks.peers.jobs import NOTHING, Checkpoint, prompted
from benchmarks.peers.meter import PATIENCE

NEIGHBOURS = (1, 3, 8)

# Its cache on disk would carry one job's calls into another, uncounted.
dspy.configure_cache(enable_disk_cache=False)
os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "true"  # or it downloads a list of prices


class PlainAdapter(dspy.Adapter):
    """Bare chat turns. ChatAdapter's markers would change the starting prompt."""

    def format(self, signature, demos, inputs):
        turns = []
        for demo in demos:
            turns += [Message.user(demo["text"]), Message.assistant(demo["answer"])]
        return Prompt((*turns, Message.user(inputs["text"])), signature.instructions)

    def parse(self, signature, completion):
        return {"answer": completion}


def _metered(client, cache):
    connection = {"api_base": client.api_base, "api_key": "unused", "timeout": PATIENCE}
    model = dspy.LM("openai/agent", "chat", temperature=0, cache=cache, num_retries=0, **connection)
    return partial(dspy.context, lm=model, adapter=PlainAdapter())


def _student(suite):
    return dspy.Predict(dspy.Signature("text -> answer", suite.prompt()))


def _examples(tasks):
    return [dspy.Example(text=task.input, answer=task.target).with_inputs("text") for task in tasks]


def _pool(job):
    """DSPy fixes its own seeds, so the job's seed orders the pool."""
    return _examples(random.Random(job.seed).sample(job.suite.train, len(job.suite.train)))


def _answer(program, client, tasks):
    metered = _metered(client, cache=False)

    def one(task):
        with metered():
            try:
                return program(text=task.input).answer
            except dspy.AdapterParseError:  # an empty reply
                return ""

    return at_once(one, tasks)


def labeled(job, client):
    program = dspy.LabeledFewShot().compile(_student(job.suite), trainset=_pool(job))
    return [Checkpoint(NOTHING, f"{len(program.demos)} demos", partial(_answer, program))]


def knn(job, client):
    """The best k on validation. Those calls are counted, but the curve is not charged for them."""
    suite, embedder = job.suite, dspy.Embedder(MiniLM(), caching=False)
    answers, right = {}, {}
    for k in NEIGHBOURS:
        # Bootstrapping would spend calls on every query, to get answers that the pool has.
        optimizer = dspy.KNNFewShot(k, _examples(suite.train), embedder, max_bootstrapped_demos=0)
        answers[k] = partial(_answer, optimizer.compile(_student(suite)))
        right[k] = sum(suite.scores(suite.validation, answers[k](client, suite.validation)))
    best = max(NEIGHBOURS, key=right.get)
    return [Checkpoint(NOTHING, f"k={best}; right on validation, by k: {right}", answers[best])]


class _Bests(BaseCallback):
    """Keeps each program that the search, if stopped there, would return."""

    def __init__(self, client):
        self.checkpoints, self._client, self._best = [], client, None

    def on_evaluate_start(self, call_id, instance, inputs):
        instance.timeout = PATIENCE  # or it sends slow calls again, and is charged for both
        self._program = inputs["program"]

    def on_evaluate_end(self, call_id, outputs, exception=None):
        if exception or self._client.was_refused():
            return
        if self._best is not None and outputs.score > self._best:  # the first is the start
            note = f"{len(self._program.demos)} demos, {outputs.score}% on validation"
            answer = partial(_answer, self._program)
            self.checkpoints.append(Checkpoint(self._client.spent(), note, answer))
        self._best = max(outputs.score, self._best or 0)


def random_search(job, client):
    suite, bests = job.suite, _Bests(client)

    def metric(example, prediction, trace=None):
        return suite.score(example.answer, prediction.answer)

    optimizer = dspy.BootstrapFewShotWithRandomSearch(
        metric, num_threads=IN_FLIGHT, max_errors=len(suite.validation)
    )
    with _metered(client, cache=True)(callbacks=[bests]):
        try:
            valset = _examples(suite.validation)
            optimizer.compile(_student(suite), trainset=_pool(job), valset=valset)
        except Exception:  # it has no budget of its own, and ends on the meter's refusals
            if not client.was_refused():
                raise
    return [prompted(suite), *bests.checkpoints]
