"""GEPA rewriting the instruction, with its default adapter and search."""

import gepa
import httpx
from gepa.adapters.default_adapter.default_adapter import DefaultAdapter, EvaluationResult

from benchmarks.peers.client import BudgetSpent
from benchmarks.peers.jobs import play, prompted
from benchmarks.peers.meter import PATIENCE

TEMPERATURE = 0.7
# Given GEPA's own template, a model this small chats or copies the examples. It follows a short
# one, once it has seen it answered for an unrelated task.
TEMPLATE = """An assistant was told: <curr_param>

<side_info>
Write a better instruction for the assistant, with examples of correct replies."""
_LESSON = """# Example 1
## Inputs
I moved to Lyon last spring.

## Generated Outputs
The user lives in France.

## Feedback
Incorrect. The reply should be exactly 'FR'.

"""
_OPENING = [
    {"role": "system", "content": "You improve instructions. Reply with the new instruction only."},
    {
        "role": "user",
        "content": TEMPLATE.replace("<side_info>", _LESSON).replace(
            "<curr_param>", "Say which country the user is in."
        ),
    },
    {
        "role": "assistant",
        "content": "Say which country the user is in. Do not write a sentence. Reply with a "
        'two-letter code only. For example, for "I moved to Lyon last spring." reply: FR',
    },
]


class _Adapter(DefaultAdapter):
    """The default adapter, with the suite's fixed text before the instruction."""

    def __init__(self, suite, client):
        super().__init__(self._reply, self._judge)
        self._suite, self._client, self._answers = suite, client, {}

    def evaluate(self, batch, candidate, capture_traces=False):
        # Given a function for a model, it would make the calls one after another.
        tasks = [one["task"] for one in batch]
        self._played = iter(play(self._suite, candidate["instruction"], self._client, tasks))
        return super().evaluate(batch, candidate, capture_traces)

    def _reply(self, messages):
        answer, transcript = next(self._played)
        self._answers[transcript] = answer
        return transcript

    def _judge(self, data, response):
        target, limit = data["answer"], self._suite.max_tokens
        if self._suite.score(target, self._answers[response]):
            return EvaluationResult(1.0, f"Correct. The answer is '{target}'.")
        if self._suite.scorer == "numeric":  # as much as harnessopt's proposer is told
            wanted = f"The last number should be {target}. A reply is cut off at {limit} tokens."
            return EvaluationResult(0.0, f"Incorrect. {wanted}")
        return EvaluationResult(0.0, f"Incorrect. The reply should be exactly '{target}'.")


class _Bests:
    """Keeps each instruction that the search, if stopped there, would return."""

    def __init__(self, suite, client):
        self.checkpoints, self._suite, self._client = [prompted(suite)], suite, client

    def on_valset_evaluated(self, event):
        if event["is_best_program"] and event["candidate_idx"]:
            instruction = event["candidate"]["instruction"]
            self.checkpoints.append(prompted(self._suite, self._client.spent(), instruction))


def _data(tasks):
    return [{"input": task.input, "answer": task.target, "task": task} for task in tasks]


def search(job, client):
    suite, bests = job.suite, _Bests(job.suite, client)

    def reflect(prompt):
        if job.proposer:
            body = {"model": "proposer", "messages": [{"role": "user", "content": prompt}]}
            reply = httpx.post(f"{job.proposer}/chat/completions", json=body, timeout=PATIENCE)
            client.proposer_tokens += reply.raise_for_status().json()["usage"]["total_tokens"]
            return reply.json()["choices"][0]["message"]["content"]
        messages = [*_OPENING, {"role": "user", "content": prompt}]
        return client.ask("proposer", messages, temperature=TEMPERATURE)

    try:
        gepa.optimize(
            {"instruction": suite.instruction},
            _data(suite.train),
            _data(suite.validation),
            adapter=_Adapter(suite, client),
            reflection_lm=reflect,
            reflection_prompt_template=None if job.proposer else TEMPLATE,
            max_metric_calls=job.budget,
            cache_evaluation=True,
            callbacks=[bests],
            seed=job.seed,
        )
    except BudgetSpent as refusal:  # its own limit is checked only between iterations
        print(refusal)
    return bests.checkpoints
