"""`auth: subscription`, with made-up logins in a scratch home and a provider on loopback."""

import base64
import json
import time

import pytest

from tests.support.outside import CODING_AGENTS, answer_to, set_up, tools_in, traces
from tests.support.provider import Provider

RENEWAL = "made-up-refresh-token"
LATER = int(time.time()) + 7200
_CLAIMS = {"exp": LATER, "https://api.openai.com/auth": {"chatgpt_account_id": "made-up"}}
TOKEN = f"e30.{base64.urlsafe_b64encode(json.dumps(_CLAIMS).encode()).decode().rstrip('=')}.made-up"
_OAUTH = {"accessToken": TOKEN, "refreshToken": RENEWAL, "scopes": ["user:inference"]}
LOGINS = {
    "claude-code": (
        ".claude/.credentials.json",
        {"claudeAiOauth": _OAUTH | {"expiresAt": LATER * 1000}, "mcpOAuth": {"other": RENEWAL}},
    ),
    "codex": (
        ".codex/auth.json",
        {
            "OPENAI_API_KEY": RENEWAL,
            "tokens": {"id_token": TOKEN, "access_token": TOKEN, "refresh_token": RENEWAL}
            | {"account_id": "made-up"},
        },
    ),
    "opencode": (
        ".local/share/opencode/auth.json",
        {
            "opencode-go": {"type": "api", "key": TOKEN},
            "openai": {
                "type": "oauth",
                "access": TOKEN,
                "refresh": RENEWAL,
                "accountId": "made-up",
            },
            "plugged-in": {"type": "oauth", "access": TOKEN, "refresh": RENEWAL},
        },
    ),
}
LIMIT = (
    429,
    {
        "retry-after": "7200",
        "anthropic-ratelimit-unified-status": "rejected",
        "anthropic-ratelimit-unified-reset": str(LATER),
        "anthropic-ratelimit-unified-representative-claim": "five_hour",
    },
    {"error": {"type": "usage_limit_reached", "message": "Usage limit hit", "resets_at": LATER}},
)


@pytest.fixture
def provider():
    provider = Provider(lambda _: "done")
    yield provider
    provider.stop()


@pytest.fixture
def sign_in(ws, provider, tmp_path, monkeypatch):
    home = tmp_path / "home"
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)

    def sign_in(name, tasks=(1, 0, 0)):
        kit = set_up(ws, name, tasks)
        (login := home / LOGINS[name][0]).parent.mkdir(parents=True)
        login.write_text(json.dumps(LOGINS[name][1]), "utf-8")
        ws.model = {"name": "opencode-go/m" if name == "opencode" else "m"}
        ws.configure({"api_base": provider.url, "retries": 0}, auth="subscription")
        return kit, login

    return sign_in


# Everything that code in the sandbox could find a login in.
LOOK = "cat notes.txt; env; find ../agent -name auth.json -o -name '.cred*' | xargs cat"
OWN_HEADERS = {
    "claude-code": ("anthropic-beta", "oauth-2025-04-20"),
    "codex": ("chatgpt-account-id", "made-up"),
    "opencode": ("x-opencode-client", "cli"),
}


@pytest.mark.parametrize("name", CODING_AGENTS)
def test_a_limit_pauses_and_the_login_never_enters_the_sandbox(ws, provider, sign_in, name):
    kit, login = sign_in(name)
    saved = login.read_bytes()
    provider.script = lambda _: LIMIT
    paused = ws("eval", status=1)
    assert "usage limit" in paused["error"]
    assert not ws.events("rollout")

    look = kit.shell(LOOK)
    provider.script = lambda text: f"It is {TOKEN}" if "seen-by-the-tool" in text else look
    result = ws("eval")
    assert (result["cost_estimated"], result["calls"], result["errors"]) == (True, 2, 0)
    assert result["cost"] == pytest.approx(2 * (1000 * 3 + 10 * 15) / 1e6)
    assert {request["key"] for request in provider.requests} == {f"Bearer {TOKEN}"}
    header, value = OWN_HEADERS[name]
    assert value in provider.requests[-1]["headers"][header]
    found = provider.requests[-1]["text"]
    assert "sk-harnessopt-" in found and TOKEN not in found and RENEWAL not in found
    assert "seen-by-the-tool" in tools_in(traces(ws)[0])[0]["observation"]
    assert TOKEN not in json.dumps([result, *(event.data for event in ws.events())])
    assert login.read_bytes() == saved


def test_the_cap_holds_within_a_rollout(ws, provider, sign_in):
    kit, _ = sign_in("claude-code")
    ws.configure({"price": {"input": 0, "output": 1000}, "max_tokens": 10})  # a cent a call
    provider.script = lambda _: kit.shell("true")
    result = ws("eval", "--max-cost", 0.025)
    assert (result["stopped"], len(provider.requests)) == ("cap", 2)
    assert result["cost"] == pytest.approx(0.02)


def test_a_backend_that_takes_no_output_limit_is_reserved_at_the_models_own(ws, provider, sign_in):
    """ChatGPT's, here through OpenCode's plugin for it."""
    sign_in("opencode")
    ws.configure({"name": "openai/gpt-5.4", "max_tokens": 100, "price": {"input": 0, "output": 1}})
    refusal = 400, {}, {"detail": "Unsupported parameter: max_output_tokens"}
    provider.script = lambda text: refusal if "max_output_tokens" in text else "APPLES"
    assert ws("eval")["score"] == 1
    assert [event.data["cost"] for event in ws.events("reserved")] == pytest.approx([1e-4, 0.128])
    sent = provider.requests[-1]
    assert (sent["key"], sent["headers"]["chatgpt-account-id"]) == (f"Bearer {TOKEN}", "made-up")
    assert sent["headers"]["originator"] == "opencode" and json.loads(sent["text"])["instructions"]


def test_a_login_that_the_gateway_cannot_carry_needs_the_users_word(ws, provider, sign_in):
    sign_in("opencode")
    ws.configure({"name": "plugged-in/m", "api_base": None})
    assert "`expose_login: true`" in ws("eval", status=2)["error"]
    assert not ws.events("rollout")


def test_an_exposed_agent_stops_before_it_could_pass_the_cap(ws, provider, sign_in):
    kit, _ = sign_in("opencode")
    ws.configure({"price": {"input": 0, "output": 1}}, expose_login=True)
    provider.script, provider.tokens_out = lambda _: kit.shell("sleep 0.3"), 32_000
    assert ws("eval", "--max-cost", 0.05)["stopped"] == "cap"
    assert not provider.requests
    result = ws("eval", "--max-cost", 0.1)
    assert result["stopped"] == "cap"
    assert 0.064 <= 0.032 * len(provider.requests) <= result["cost"] <= 0.1
    assert '"name":"task"' not in provider.requests[0]["text"]


@pytest.mark.slow
def test_a_run_needs_no_key_and_resumes_after_a_limit(ws, provider, sign_in):
    kit, _ = sign_in("claude-code", tasks=(1, 2, 1))
    ws.configure(proposers=None)

    def script(text):
        if "HARNESSOPT_EVIDENCE" not in text:
            return LIMIT if limited and "know-all" in text else answer_to(text)
        return "Say it." if "tool_result" in text else kit.shell("echo know-all >> CLAUDE.md")

    provider.script, limited = script, True
    paused = ws("run", "--rounds", 1, status=1)
    assert (paused["stopped"], paused["errors"]) == ("interrupted", 0)
    assert "resets" in paused["error"]
    assert "--resume" in paused["error"]
    assert paused["caps"]["max_rollouts"] and paused["caps"]["max_minutes"]
    limited = False
    assert "(estimated)" in ws.text("run", "--resume").partition("Spent")[2]
    assert [one["verdict"] for one in ws("log")["candidates"]] == ["accepted"]


@pytest.mark.slow
def test_an_edit_that_holds_an_exposed_login_is_thrown_away(ws, provider, sign_in):
    keyed = dict(ws.model)
    kit, _ = sign_in("opencode", tasks=(1, 2, 0))
    proposer = {"proposers": [ws.settings["runtime"]], "proposer_model": dict(ws.model)}
    ws.write("system.md", "Name the topic.\n")
    ws.configure(keyed, runtime="native", expose_login=True, **proposer)
    ws.commit()
    copy = kit.shell("cat $XDG_DATA_HOME/opencode/auth.json >> system.md")
    provider.script = lambda text: "done" if "tool_call_id" in text else copy
    result = ws("run", "--rounds", 1, status=None)
    assert "holds your login" in result["skipped"][0]["reason"]
    assert TOKEN not in ws.git("log", "--all", "-p")


@pytest.mark.parametrize("name", ["claude-code", "codex"])
def test_turns_are_capped_and_a_providers_fault_is_unscored(ws, provider, sign_in, name):
    kit, _ = sign_in(name)
    ws.configure(limits={"steps": 2})
    provider.script = lambda _: (500, {}, {})
    assert ws("eval", status=1)["errors"] == 1
    provider.script = lambda _: (401, {}, {"error": {"message": "The token was revoked"}})
    assert "login was refused" in ws("eval", status=1)["error"]
    provider.script = lambda _: kit.shell("true")
    assert ws("eval", "--max-calls", 1)["stopped"] == "cap"
    result = ws("eval")
    assert "used all its steps" in result["results"][0]["feedback"]
    assert result["calls"] == 2


def test_a_missing_or_expired_login_is_one_clear_error(ws, provider, sign_in):
    _, login = sign_in("claude-code")
    login.write_text(json.dumps({"claudeAiOauth": _OAUTH | {"expiresAt": 1000}}), "utf-8")
    assert "has expired" in ws("run", status=1)["error"]
    login.write_text(f'{{"accessToken": "{TOKEN}', "utf-8")
    assert ws("run", status=2)["error"] == f"{login}:1: not valid JSON; log in again"
    login.unlink()
    assert "claude setup-token" in ws("run", status=2)["error"]
    assert any("claude setup-token" in one for one in ws("check")["warnings"])
    assert not provider.requests
