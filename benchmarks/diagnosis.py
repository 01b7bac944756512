"""Whether the `reflective` proposer finds the faulty step of a failed episode.

Each of AgentRx's 29 failed tau-bench retail episodes (github.com/microsoft/AgentRx: a folder with
tau_dataset_failed.json and tau_ground_truth.json) is recorded by a checkout's own gateway and given
to its `reflective` as the only failure. With `--against`, another checkout gets the same. Both are
asked, in the same words, to quote the faulty step. The quotation is matched to a step by its words,
and only then are the labels read. The causes that each names are saved beside the labelled ones.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from harnessopt.core.config import Caps, ModelConfig
from harnessopt.core.errors import HarnessoptError
from harnessopt.core.journal.store import IN_MEMORY, Journal
from harnessopt.core.nouns import Rollout, Task
from harnessopt.core.text import find_json, words
from harnessopt.harness.layout import NATIVE_PATHS, Layout
from harnessopt.harness.snapshot import File, Harness
from harnessopt.models.base import Reply, Request
from harnessopt.models.budget import Budget
from harnessopt.models.hosted.model import HostedModel
from harnessopt.models.meter import Meter
from harnessopt.propose.base import Evidence, ProposalFailed
from harnessopt.propose.reflective import Reflective
from harnessopt.runtimes.gateway.transcript import Transcript

QUESTION = """

Begin your JSON object with one more key, "fault": {"quote": ..., "cause": ...}. "quote" is the \
one step at which the failed task went wrong for good, whether the agent's or the user's: up to 30 \
words copied exactly from that message, or else the call's name and arguments. "cause" says in one \
sentence what went wrong there."""
MATCHES = 0.6  # the share of a quotation's pairs of words that a step must have


class Asking(Meter):
    """Adds the question to each request, and keeps the replies."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.replies = []

    def ask(self, role, request):
        system, *rest = request.messages
        messages = [system | {"content": system["content"] + QUESTION}, *rest]
        self.replies.append(reply := super().ask(role, replace(request, messages=messages)))
        return reply


def rollout_of(episode):
    """As the gateway would have traced it. The data has the tools' names and not their schemas."""
    steps, given = episode["traj"], episode["info"]["task"]
    trace = [{"kind": "input", "messages": [{"role": "user", "content": steps[1]["content"]}]}]
    names = sorted({call["name"] for step in steps for call in calls_in(step)})
    tools = [{"type": "function", "function": {"name": name}} for name in names]
    transcript, messages, output = Transcript(trace), [], ""
    for step in steps:
        if step["role"] == "assistant":
            output, request = step["content"] or "", Request(list(messages), tools=tools)
            transcript.asked(request)
            transcript.answered(request, Reply(output, False, None, None, 0, calls_in(step)))
        messages.append(step | {"content": [{"type": "text", "text": step["content"] or ""}]})
    transcript.asked(Request(messages, tools=tools))
    target = {key: given[key] for key in ("outputs", "actions")}
    metadata = {"the simulated user's instruction": given["instruction"]}
    task = Task(f"retail-{episode['task_id']}", steps[1]["content"], target, metadata=metadata)
    return Rollout(1, task, output, 0.0, feedback_on(episode), None, 0, trace)


def calls_in(step):
    return [{"id": call["id"], **call["function"]} for call in step.get("tool_calls") or ()]


def feedback_on(episode):
    result = (episode["info"].get("reward_info") or {}).get("info", {})
    if unsaid := [text for text, said in result.get("outputs", {}).items() if not said]:
        return f"the agent never told the user: {', '.join(unsaid)}"
    return "the database does not end as the target's actions would leave it"


def diagnose(episode, model):
    harness = Harness(
        {"system.md": File(episode["traj"][0]["content"].encode())}, Layout(NATIVE_PATHS)
    )
    evidence = Evidence(
        harness, [rollout_of(episode)], [], [], {"system_prompt": 20_000}, "command"
    )
    error = None
    with closing(Journal(IN_MEMORY)) as journal:
        meter = Asking({"proposer": model}, Budget(Caps(), journal, "diagnosis"), "diagnosis")
        try:
            Reflective().propose(evidence, meter)
        except (ProposalFailed, HarnessoptError) as failure:
            error = str(failure)
    found = (re.search(r'"fault"\s*:\s*(\{.*)', reply.text, re.DOTALL) for reply in meter.replies)
    fault = next((find_json(one[1], "{") for one in found if one), None) or {}
    return {
        "episode": episode["task_id"],
        "quote": str(fault.get("quote") or ""),
        "cause": str(fault.get("cause") or ""),
        "error": error,
        "calls": len(meter.replies),
        "input_tokens": sum(reply.input_tokens or 0 for reply in meter.replies),
        "reply": meter.replies[-1].text if meter.replies else "",
    }


def step_quoted(quote, steps):
    """The earliest of the steps that hold most of it. A tool's result counts as its call."""
    wanted, best = set(pairwise(words(quote))) or set(zip(words(quote))), (MATCHES, None)
    for number, step in reversed(list(enumerate(steps, 1))[1:]):
        texts = [step["content"] or "", *(f"{c['name']} {c['arguments']}" for c in calls_in(step))]
        said = words(" ".join(texts))
        share = len(wanted & {*pairwise(said), *zip(said)}) / max(len(wanted), 1)
        if share >= best[0]:
            best = share, number - (step["role"] == "tool")
    return best[1]


def scored(found, episode, label):
    faults = {str(one["failure_id"]): one for one in label["failures"]}
    root, step = (
        faults[str(label["root_cause"]["failure_id"])],
        step_quoted(found["quote"], episode["traj"]),
    )
    return found | {
        "step": step,
        "labelled_step": root["step_number"],
        "labelled_cause": root["step_reason"],
        "root_step": step == root["step_number"],
        "any_faulty_step": step in [one["step_number"] for one in faults.values()],
    }


def ask_all(arguments, episodes):
    settings = {"name": arguments.model, "api_base": arguments.url, "timeout": arguments.timeout}
    settings |= {"price": {"input": 0, "output": 0}, "adaptive": False, "retries": 1}
    with closing(HostedModel(ModelConfig(**settings), 8192)) as model:
        model.prepare()
        with ThreadPoolExecutor(len(episodes)) as pool:
            return list(pool.map(lambda episode: diagnose(episode, model), episodes))


def ask_in(checkout):
    """This script again, on that checkout's package."""
    line = [sys.executable, __file__, *sys.argv[1:], "--ask"]
    env = os.environ | {"PYTHONPATH": str(checkout.resolve())}
    return json.loads(subprocess.run(line, env=env, check=True, stdout=subprocess.PIPE).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--url", required=True, help="an OpenAI-compatible server")
    parser.add_argument("--model", default="openai/proposer")
    parser.add_argument("--against", type=Path, help="a checkout of another version")
    parser.add_argument("--only", action="store_true", help="ask for that checkout alone")
    parser.add_argument("--out", type=Path, required=True, help="a JSON file for every answer")
    parser.add_argument("--episodes", type=int, help="the first so many")
    parser.add_argument("--timeout", type=float, default=7200, help="seconds for one call")
    parser.add_argument("--ask", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.against and not (arguments.against / "harnessopt/__init__.py").is_file():
        parser.error(f"{arguments.against} is not a checkout of harnessopt")

    def read(name):
        if not (path := next(arguments.data.rglob(name), None)):
            parser.error(f"there is no {name} under {arguments.data}")
        return json.loads(path.read_bytes())

    episodes = read("tau_dataset_failed.json")[: arguments.episodes]
    if arguments.ask:
        return print(json.dumps(ask_all(arguments, episodes)))
    checkouts = {"this": Path(__file__).parents[1], "against": arguments.against}
    checkouts = {
        n: path for n, path in checkouts.items() if path and not (arguments.only and n == "this")
    }
    with ThreadPoolExecutor() as pool:
        answers = dict(zip(checkouts, pool.map(ask_in, checkouts.values()), strict=True))
    labels = {int(one["trajectory_id"]): one for one in read("tau_ground_truth.json")}
    results = {
        name: [scored(one, e, labels[e["task_id"]]) for one, e in zip(found, episodes, strict=True)]
        for name, found in answers.items()
    }
    arguments.out.write_text(json.dumps(results, indent=1), encoding="utf-8")
    print("| Checkout | Root step | Any faulty step | No step matched | Errors | Input tokens |")
    print("|---|---|---|---|---|---|")
    for name, rows in results.items():
        counts = [sum(row[key] for row in rows) for key in ("root_step", "any_faulty_step")]
        counts += [sum(not row["step"] for row in rows), sum(bool(row["error"]) for row in rows)]
        shares = " | ".join(f"{count} of {len(rows)}" for count in counts)
        print(f"| {name} | {shares} | {sum(row['input_tokens'] for row in rows):,} |")


if __name__ == "__main__":
    main()
