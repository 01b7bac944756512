"""`harnessopt eval` against scripted servers. They show mechanics, and nothing of a real provider.

speed    throughput and CPU time of each way to a model, and of Inspect AI (--inspect PROGRAM)
limits   a rate-limited server, with adaptive concurrency on and off
cache    a simulated prompt cache, with our marks and warming on and off
"""

import argparse
import asyncio
import compileall
import json
import multiprocessing
import os
import resource
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.scripted import (
    PRICE,
    PrefixCache,
    RateLimit,
    Server,
    after_steps,
    as_stream,
    in_protocol,
)

DELAY, IN_FLIGHT = 0.2, 64
SYSTEM = "Name the topic of the question in one word. " * 20
INSPECT_TASK = f"""
from inspect_ai import Task, task
from inspect_ai.dataset import json_dataset
from inspect_ai.scorer import exact
from inspect_ai.solver import generate, system_message

@task
def topics():
    solver = [system_message({SYSTEM!r}), generate()]
    return Task(dataset=json_dataset("tasks.jsonl"), solver=solver, scorer=exact())
"""
# An agent that talks to its rollout's gateway. It shares the measured process, so its client is a
# bare socket: a vendor's would take more CPU time than all the rest.
GATEWAY_AGENT = r"""
import json, socket, sys
from harnessopt import evaluate

path, steps, in_flight = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
TURN = [{"role": "assistant", "content": "done"}, {"role": "user", "content": "Go on."}]

def agent(harness, question, model):
    _, _, address, token, _ = model.openai["base_url"].split("/")
    head = f"POST /{token}/{path} HTTP/1.1\r\nHost: {address}\r\nContent-Length: "
    with socket.socket() as connection:
        connection.connect(("127.0.0.1", int(address.partition(":")[2])))
        for step in range(steps):
            messages = harness.messages(question) + TURN * step
            body, answer = json.dumps({"messages": messages, "max_tokens": 16}), b""
            connection.sendall(f"{head}{len(body)}\r\n\r\n{body}".encode())
            while not answer.endswith(b"}") and (block := connection.recv(65536)):
                answer += block
            assert b'"done"' in answer, answer
    return "done"

print(json.dumps({"score": evaluate(".", agent=agent, concurrency=in_flight).score}))
"""
CLAUDE = {"name": "anthropic/claude-sonnet-4-6", "price": None}
CLIENTS = {  # the model's settings, the path that an agent calls at the gateway, calls a rollout
    "direct": ({}, None, 1),
    "anthropic": (CLAUDE, None, 1),
    "gateway": ({}, "chat/completions", 5),
    "gateway-anthropic": (CLAUDE, "messages", 5),
    "gateway-one-call": ({}, "chat/completions", 1),  # a port is opened and closed for each
    "litellm": ({"client": "litellm"}, None, 1),
}
REPLY = {"role": "assistant", "content": "done"}
ANSWER = {"id": "1", "object": "chat.completion", "created": 0, "model": "m"} | {
    "choices": [{"index": 0, "message": REPLY, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 200, "completion_tokens": 1, "total_tokens": 201},
}


def response(body, streamed):
    data = b"".join(as_stream(body)) if streamed else json.dumps(body).encode()
    kind = b"text/event-stream" if streamed else b"application/json"
    return b"HTTP/1.1 200 OK\r\nContent-Type: %s\r\nContent-Length: %d\r\n\r\n%s" % (
        kind,
        len(data),
        data,
    )


def serve(listener, calls, watched, marks):
    """As cheap as a server can be. It notes the time and the client's CPU time at two calls."""
    bodies = ANSWER, in_protocol("/messages", ANSWER)
    responses = [[response(body, streamed) for streamed in (False, True)] for body in bodies]

    class Connection(asyncio.Protocol):
        def connection_made(self, transport):
            self.transport, self.given = transport, b""

        def data_received(self, data):
            self.given += data
            headers, ended, sent = self.given.partition(b"\r\n\r\n")
            if not ended or len(sent) < int(
                headers.lower().split(b"content-length:")[1].split()[0]
            ):
                return
            self.given = b""
            calls.value += 1
            if calls.value in watched[1:]:
                marks.put((time.monotonic(), sum(psutil.Process(watched[0]).cpu_times()[:2])))
            streamed = b'"stream":true' in sent.replace(b" ", b"")
            answer = responses[b"/messages" in headers][streamed]
            loop.call_later(DELAY, self.transport.write, answer)

    loop = asyncio.new_event_loop()
    loop.run_until_complete(loop.create_server(Connection, sock=listener, backlog=1024))
    loop.run_forever()


def harness(folder, tasks, model, system=SYSTEM, **settings):
    folder.mkdir()
    rows = ({"id": f"t{n}", "input": f"Question {n}", "target": "done"} for n in range(tasks))
    (folder / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
    (folder / "system.md").write_text(system, "utf-8")
    model = {"name": "openai/m", "price": PRICE, "max_tokens": 16} | model
    settings |= {"model": model, "suites": ["tasks.jsonl"], "budget": {"max_cost": 1000}}
    (folder / "harness.yaml").write_text(json.dumps(settings), "utf-8")
    return [sys.executable, "-m", "harnessopt", "eval", "--json", "--concurrency", str(IN_FLIGHT)]


def start(command, folder, **more):
    """With no key and no proxy of the user's, and nothing left in their home."""
    kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    env = kept | {"HOME": str(folder)} | more
    pipe = subprocess.PIPE
    return subprocess.Popen(command, cwd=folder, env=env, stdout=pipe, stderr=pipe, text=True)


def finish(process):
    out, errors = process.communicate()
    if process.returncode:
        sys.exit(out[-2000:] + errors[-2000:])
    return out


def cpu_of_children():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def speed(scratch, options):
    compileall.compile_dir(options.checkout / "harnessopt", quiet=1)  # as pip does
    listener = socket.create_server(("127.0.0.1", 0))
    url, tasks = f"http://127.0.0.1:{listener.getsockname()[1]}/v1", options.tasks
    calls, watched = multiprocessing.RawValue("i"), multiprocessing.RawArray("i", 3)
    marks = multiprocessing.Queue()
    arguments = listener, calls, watched, marks
    multiprocessing.Process(target=serve, args=arguments, daemon=True).start()
    print(f"{tasks} calls, {DELAY * 1000:.0f} ms replies, {IN_FLIGHT} in flight")
    print("| Client | Seconds | Of the ideal | Steady | CPU ms a call | Steady |")
    for name in options.clients + ["inspect"] * bool(options.inspect):
        folder, (model, path, steps) = scratch / name, CLIENTS.get(name, CLIENTS["direct"])
        env = {"PYTHONPATH": str(options.checkout), "ANTHROPIC_API_KEY": "made-up"}
        base = url.removesuffix("/v1") if model is CLAUDE else url
        command = harness(folder, tasks // steps, model | {"api_base": base})
        if path:
            command = [sys.executable, "-c", GATEWAY_AGENT, path, str(steps), str(IN_FLIGHT)]
        if name == "inspect":
            (folder / "topics.py").write_text(INSPECT_TASK, "utf-8")
            command = [options.inspect, "eval", "topics.py", "--model", "openai-api/scripted/m"]
            command += ["--max-connections", str(IN_FLIGHT), "--max-tokens", "16"]
            command += ["--display", "none", "--no-log-realtime"]
            env = {"SCRIPTED_BASE_URL": url, "SCRIPTED_API_KEY": "unused"}
        # The steady state runs from the first call of the third wave to that of the last.
        first, last = 2 * IN_FLIGHT + 1, tasks - IN_FLIGHT + 1
        calls.value, began, cpu = 0, time.monotonic(), cpu_of_children()
        process = start(command, folder, **env)
        watched[:] = process.pid, first, last
        out = finish(process)
        seconds, cpu = time.monotonic() - began, cpu_of_children() - cpu
        assert calls.value == tasks and (name == "inspect" or json.loads(out)["score"] == 1), out
        (early, early_cpu), (late, late_cpu) = marks.get(), marks.get()
        each, steady = DELAY / IN_FLIGHT, last - first
        print(
            f"| {name} | {seconds:.1f} | {tasks * each / seconds:.0%} "
            f"| {steady * each / (late - early):.0%} "
            f"| {cpu / tasks * 1000:.1f} | {(late_cpu - early_cpu) / steady * 1000:.1f} |",
            flush=True,
        )


def limits(scratch, _):
    kinds = {
        "8 at once": {"at_once": 8},
        "8 at once, Retry-After: 1": {"at_once": 8, "retry_after": 1},
        "40 a second, Retry-After: 1": {"per_second": 40, "retry_after": 1},
    }
    print(f"640 tasks, --concurrency {IN_FLIGHT}; each limit allows 40 calls a second, so 16 s")
    print("| Limit | Adaptive | Refused calls | Unscored rollouts | Seconds |")
    server = Server()
    for number, (name, kind) in enumerate(kinds.items()):
        for adaptive in (True, False):
            server.script = limit = RateLimit(lambda _: "done", DELAY, **kind)
            folder = scratch / f"{number}-{adaptive}"
            command = harness(folder, 640, {"api_base": server.url, "adaptive": adaptive})
            began = time.monotonic()
            errors = json.loads(finish(start(command, folder)))["errors"]
            seconds = time.monotonic() - began
            print(
                f"| {name} | {adaptive} | {limit.refused} | {errors} | {seconds:.1f} |", flush=True
            )


def cache(scratch, _):
    server = Server()
    claude = CLAUDE | {"api_base": server.url.removesuffix("/v1")}
    automatic = {"api_base": server.url, "price": {"input": 3, "cached_input": 0.3, "output": 15}}
    print("A simulation: 128 tasks, a shared prompt of 2,200 tokens, 500 more a step")
    print("| Cache | Calls a task | prompt_cache | Input read from cache | Dollars |")
    for name, model, steps in [("marks", claude, 0), ("marks", claude, 4), ("auto", automatic, 0)]:
        for wanted in (True, False):
            server.script = PrefixCache(after_steps(steps), DELAY)
            folder = scratch / f"{name}-{steps}-{wanted}"
            runtime = {"type": "native", "skills": "on-demand"}
            settings = model | {"prompt_cache": wanted}
            command = harness(folder, 128, settings, SYSTEM * 10, runtime=runtime)
            if steps:
                (skill := folder / "skills" / "notes").mkdir(parents=True)
                text = "---\nname: notes\ndescription: Notes\n---\n" + "A note. " * 230
                (skill / "SKILL.md").write_text(text, "utf-8")
            result = json.loads(finish(start(command, folder)))
            assert result["score"] == 1 and result["calls"] == 128 * (steps + 1)
            share = result["cached_tokens"] / result["input_tokens"]
            print(f"| {name} | {steps + 1} | {wanted} | {share:.0%} | {result['cost']:.3f} |")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, limits, cache)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", nargs="?", choices=parts, help="by default, all three")
    parser.add_argument("--inspect", type=os.path.abspath, help="the `inspect` program")
    parser.add_argument("--tasks", type=int, default=3200, help="calls in all; one a task, or five")
    parser.add_argument("--clients", nargs="*", choices=CLIENTS, default=list(CLIENTS))
    parser.add_argument(
        "--checkout",
        type=lambda path: Path(path).resolve(),
        default=Path(__file__).resolve().parents[1],
        help="the copy of harnessopt whose speed is measured; by default this one",
    )
    options = parser.parse_args()
    if options.tasks < 4 * IN_FLIGHT:
        parser.error(f"a steady state needs at least {4 * IN_FLIGHT} tasks")
    if options.tasks % 5 and any(CLIENTS[name][2] == 5 for name in options.clients):
        parser.error("--tasks must be a multiple of 5, as some clients make five calls a task")
    for part in [parts[options.part]] if options.part else parts.values():
        with tempfile.TemporaryDirectory() as scratch:
            part(Path(scratch), options)
