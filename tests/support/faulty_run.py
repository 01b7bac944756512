"""A whole run on a deterministic scripted model, in all three roles, and what came of it."""

import json

from tests.conftest import make_tasks
from tests.support.scripted import by_rules, question_of, system_of

EDITS = ("know-apples", "be-brief", "know-boats", "forget-it-all", "know-clocks")
AGENT = """\
import json, os, sys, urllib.request

system = open("system.md").read()
body = {"system": system, "messages": [{"role": "user", "content": json.load(sys.stdin)}]}
url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
with urllib.request.urlopen(url, json.dumps(body).encode()) as answer:
    print(json.load(answer)["content"][0]["text"])
"""
ROUTES = ("direct", "litellm", "gateway")


def script(request):
    asked = question_of(request)
    if request["model"] == "judge":
        case = json.loads(asked)
        return json.dumps({"score": int(case["output"] == case["reference"]), "feedback": "Seen."})
    if request["model"] == "proposer":
        new = next((edit for edit in EDITS if edit not in asked), EDITS[-1])
        return json.dumps({"reason": new, "edits": [{"file": "system.md", "old": "", "new": new}]})
    return "unsure" if "forget-it-all" in system_of(request) else by_rules(request)


def set_up(ws, route, sizes, timeout):
    ws.server.script = script
    ws.tasks(make_tasks(*sizes))
    model = {"timeout": timeout, "client": "litellm" if route == "litellm" else "auto"}
    ws.configure(
        model,
        proposers=["reflective"],
        suites=[{"path": "tasks.jsonl", "scorer": {"judge": "Is it the reference?"}}],
        **{
            f"{role}_model": ws.model | model | {"name": f"openai/{role}"}
            for role in ("judge", "proposer")
        },
    )
    if route == "gateway":
        ws.write("agent.py", AGENT)
        components = {"system_prompt": ["system.md"]}
        ws.configure(runtime={"command": "python3 agent.py"}, components=components)
    ws.commit()


def outcome(ws, result):
    """All that must not depend on the provider's faults."""
    rollouts = (event.data for event in ws.events("rollout"))
    judged = (event.data for event in ws.events("judged"))
    return {
        "verdicts": [(v["id"], v["outcome"], v["reason"], v["effect"]) for v in judged],
        "scores": {(r["harness"], r["task"], r["output"], r["score"]) for r in rollouts},
        "test": result["test"] and {k: result["test"][k] for k in ("before", "after", "verified")},
        "harness": ws.read("system.md"),
        "errors": result["errors"],
    }
