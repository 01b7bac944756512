"""Today's reasoning models, behind their providers' rules. The servers are scripted."""

import csv
import json
import re
import shlex

import pytest
from typer.testing import CliRunner

from harnessopt.cli.app import app
from harnessopt.models.base import Request
from harnessopt.runtimes.native.plugins import _are_text
from tests.conftest import ROOT, make_tasks
from tests.support.gateways import HELLO
from tests.support.reasoners import Reasoner
from tests.support.scripted import PRICE, TOPICS

# The name, and the path of its address.
MODELS = {
    "openai": ("openai/gpt-6-luna", "/v1"),
    "anthropic": ("anthropic/claude-haiku-5-5", ""),
    "gemini": ("gemini/gemini-3.8-flash", "/v1beta"),
    "deepseek": ("deepseek/deepseek-v4-pro", "/deepseek"),
    "openrouter": ("openrouter/google/unlisted", "/openrouter"),
    "gemini by proxy": ("litellm_proxy/unlisted", "/google"),
    "azure": ("azure/my-deployment", ""),
    "unlisted": ("openai/unlisted", "/v1"),
    "deepseek by url": ("openai/unlisted", "/deepseek"),
    "openrouter by url": ("openai/unlisted", "/openrouter"),
    "gemini by url": ("openai/unlisted", "/google"),
}
SKILL = "---\nname: notes\ndescription: Notes\n---\nThe word is APPLES."


@pytest.fixture
def reasoner(monkeypatch):
    server = Reasoner()
    monkeypatch.setenv("MADE_UP", "made-up-key")
    monkeypatch.setenv("OLLAMA_API_BASE", server.url)
    yield server
    server.stop()


def settings(reasoner, kind, **more):
    name, path = MODELS[kind]
    given = {"name": name, "api_base": reasoner.url + path, "api_key_env": "MADE_UP"}
    return given | {"max_tokens": None} | more


def ask(rig, model, messages=HELLO):
    return rig.start(model, runtime="native").meter.ask("agent", Request(messages))


@pytest.mark.parametrize("kind", MODELS)
def test_the_tool_loop_thinks_at_length_and_sends_its_reasoning_back(bare, reasoner, kind):
    reasoner.thinks = 5000
    reasoner.script = lambda text: (
        "APPLES" if "word is" in text else ("load_skill", {"name": "notes"})
    )
    bare.write("skills/notes/SKILL.md", SKILL)
    bare.tasks(make_tasks(1, 0, 0))
    bare.configure(settings(reasoner, kind), runtime={"type": "native", "skills": "on-demand"})
    result = bare("eval", status=None)
    assert len(reasoner.refusals) == (kind == "unlisted"), reasoner.refusals
    assert (result["score"], result["errors"]) == (1, 0)
    assert [turn.cut for turn in reasoner.turns] == [True, False, False]  # cut off only once
    assert result["cost"] == pytest.approx(reasoner.billed(*PRICE.values()))


def test_a_plugin_may_pass_on_messages_that_hold_reasoning():
    assert _are_text([{"role": "assistant", "content": "x", "reasoning_content": "Hm."}])


@pytest.mark.parametrize(
    ("effort", "own", "budget", "limit"),
    [("high", None, 4096, 6144), ("high", 4000, 3000, 4000), ("low", 1000, None, 1000)],
)
def test_claudes_thinking_budget_leaves_room_for_an_answer(
    rig, reasoner, effort, own, budget, limit
):
    reasoner.thinks = 500
    model = {"name": "anthropic/claude-haiku-4-5", "reasoning_effort": effort, "max_tokens": own}
    assert ask(rig, settings(reasoner, "anthropic", **model, temperature=0.2)).text == "hi"
    (sent,) = reasoner.requests
    assert (sent.get("thinking", {}).get("budget_tokens"), sent["max_tokens"]) == (budget, limit)


@pytest.mark.parametrize("client", ["auto", "litellm"])
def test_what_an_unlisted_model_refuses_is_left_out_from_then_on(rig, reasoner, client):
    reasoner.thinks = 0
    model = settings(reasoner, "unlisted", temperature=0, client=client, retries=0)
    assert ask(rig, model).text == rig.meter.ask("agent", Request(HELLO)).text == "hi"
    assert (len(reasoner.refusals), len(reasoner.turns)) == (2, 2)
    assert rig.meter.cost == pytest.approx(reasoner.billed(1, 2))


def test_an_azure_deployment_gets_its_effort(rig, reasoner):
    assert ask(rig, settings(reasoner, "azure", reasoning_effort="low")).text == "hi"
    assert (reasoner.requests[0]["reasoning_effort"], reasoner.refusals) == ("low", [])


@pytest.mark.parametrize("kind", ["azure", "unlisted"])
def test_a_base_model_gives_the_price_and_the_parameters(rig, reasoner, kind):
    reply = ask(rig, settings(reasoner, kind, base_model="gpt-6-luna", price=None))
    assert (reply.text, reasoner.refusals) == ("hi", [])
    assert reply.cost == pytest.approx(reasoner.billed(0.1, 0.5))


@pytest.mark.parametrize("provider", ["ollama", "ollama_chat"])
def test_ollama_is_given_room_for_the_whole_prompt(rig, reasoner, provider):
    reasoner.thinks, reasoner.script = 0, lambda text: "seen" if "FIRST" in text else "lost"
    model = {"name": f"{provider}/unlisted", "api_base": reasoner.url, "max_tokens": None}
    assert ask(rig, model, [{"role": "user", "content": "FIRST " + "word " * 4000}]).text == "seen"
    rig.meter.ask("agent", Request(HELLO))
    assert [one["options"]["num_ctx"] for one in reasoner.requests] == [32_768] * 2  # no reload
    assert reasoner.requests[0]["truncate"] is False


@pytest.mark.parametrize("kind", ["openai", "anthropic", "deepseek"])
def test_a_slow_reply_is_streamed_and_charged_once(rig, reasoner, kind):
    reasoner.seconds = 0.8
    reply = ask(rig, settings(reasoner, kind, timeout=0.7))
    assert (reply.text, len(reasoner.turns), rig.meter.cost) == ("hi", 1, reply.cost)


def readme_commands():
    text = (ROOT / "README.md").read_text("utf-8")
    lines = re.findall(r"(?m)^harnessopt (?:init|check|run|diff)\b.*", text)[:4]
    return [shlex.split(line, comments=True)[1:] for line in lines]


def follows_rules(text):
    """It knows a topic once it is told how, and as a proposer it says how."""
    if "# Files" in text:
        edit = {"file": "prompt.md", "content": "Name the topic, in capitals."}
        return json.dumps({"reason": "It was unsure.", "edits": [edit]})
    topic = re.findall(f"about ({'|'.join(TOPICS)})", text)[-1]
    return topic.upper() if "capitals" in text or topic.upper() in text else "unsure"


@pytest.mark.parametrize("kind", ["openai", "anthropic", "gemini"])
def test_the_readmes_commands_reach_a_verified_gain(reasoner, kind, tmp_path, monkeypatch):
    (name, path), folder = MODELS[kind], tmp_path / "app"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv(f"{kind.upper()}_API_KEY", "made-up-key")
    monkeypatch.setenv(f"{kind.upper()}_API_BASE", reasoner.url + path)
    (folder / "prompt.md").write_text("Name the topic.\n", "utf-8")
    with (folder / "cases.csv").open("w", encoding="utf-8", newline="") as file:
        rows = [(task["input"], task["target"]) for task in make_tasks(48, 0, 0)]
        csv.writer(file).writerows([("input", "target"), *rows])
    reasoner.script, results = follows_rules, {}
    for line in readme_commands():
        line = [*line[:-1], name] if line[-2:-1] == ["--model"] else line
        done = CliRunner().invoke(app, [*line, "--json"], catch_exceptions=False)
        assert done.exit_code == 0, done.output
        results[line[0]] = json.loads(done.stdout)
    assert [*results] == ["init", "check", "run", "diff"]
    run, prices = results["run"], (0.75, 3.75) if kind == "gemini" else (0.1, 0.5)
    assert (run["test"]["verified"], run["errors"], reasoner.refusals) == (True, 0, [])
    assert run["test"]["before"] == 0 and run["test"]["after"] == 1
    assert run["cost"] == pytest.approx(reasoner.billed(*prices)) and run["cost"] <= 2
    assert not any("retire" in warning for warning in results["check"]["warnings"])
    assert "APPLES" in str(results["diff"]) or "capitals" in str(results["diff"])
