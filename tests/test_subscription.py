"""`auth: subscription`, with made-up logins in a scratch home and a provider on loopback."""

import base64
import json
import time

import pytest
from outside import CODING_AGENTS, answer_to, set_up, tools_in, traces
from provider import Provider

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
        {"opencode-go": {"type": "api", "key": TOKEN}, "openai": {"refresh": RENEWAL}},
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


@pytest.mark.parametrize("name", CODING_AGENTS)
def test_a_limit_pauses_and_the_login_stays_whole_and_unrecorded(ws, provider, sign_in, name):
    kit, login = sign_in(name)
    saved = login.read_bytes()
    provider.script = lambda _: LIMIT
    paused = ws("eval", status=1)
    assert "usage limit" in paused["error"]
    assert not ws.events("rollout")

    show = kit.shell("cat notes.txt; find ../agent -name auth.json -o -name .cred* | xargs cat")
    provider.script = lambda text: f"It is {TOKEN}" if "seen-by-the-tool" in text else show
    result = ws("eval")
    assert (result["cost_estimated"], result["calls"], result["errors"]) == (True, 2, 0)
    assert result["cost"] > 0
    assert {request["key"] for request in provider.requests} == {f"Bearer {TOKEN}"}
    assert TOKEN in provider.requests[-1]["text"]
    assert RENEWAL not in provider.requests[-1]["text"]
    assert "seen-by-the-tool" in tools_in(traces(ws)[0])[0]["observation"]
    assert TOKEN not in json.dumps([result, *(event.data for event in ws.events("rollout"))])
    assert login.read_bytes() == saved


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


def test_an_edit_that_holds_the_login_is_thrown_away(ws, provider, sign_in):
    kit, _ = sign_in("claude-code", tasks=(1, 2, 0))
    ws.configure(proposers=["claude-code"])
    copy = kit.shell("cat $CLAUDE_CONFIG_DIR/.credentials.json >> CLAUDE.md")
    provider.script = lambda text: "done" if "tool_result" in text else copy
    result = ws("run", "--rounds", 1)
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
