"""Text that must stay text, and secrets that must not be shown, as a model might reply them."""

from tests.support.scripted import Response, question_of, results_of, system_of

HOSTILE = (
    "=HYPERLINK(1) <img src=x onerror=alert(1)></details> ]]> \x1b[2J\x07\u202e [red]r[/red]"
    " `` [a](b) @team\n# Heading\n| a | b |"
)
# Put together here, so that no scanner takes this file for a leak.
SHAPED, OWN_KEY, IN_ENV_FILE = "ghp_" + "a1B2c3" * 6, "plainwordsonly", "from-the-file-1"
SECRETS = f"{SHAPED} {OWN_KEY} {IN_ENV_FILE}"


def with_secrets(ws, monkeypatch):
    monkeypatch.setenv("MADE_UP", OWN_KEY)
    ws.write(".env", f"DATABASE={IN_ENV_FILE}\n")
    ws.configure(model={"api_key_env": "MADE_UP"})


def assert_no_secret(text):
    assert "redacted" in text.lower()
    assert [secret for secret in SECRETS.split() if secret in text] == []


def assert_no_control(text):
    assert r"\x1b[2J" in text and not {"\x1b", "\x07", "\u202e"} & set(text)


def with_tools(ws, answer="APPLES"):
    """One task, on which the agent asks a subagent, calls a tool that it lacks, and answers."""

    def script(request):
        if system_of(request).startswith("Expert"):
            return f"About {question_of(request)}"
        calls = [("expert", {"task": "fruit"}), ("missing", '{"n": NaN}')]
        return answer if results_of(request) else Response("Let me ask.", tool_calls=calls)

    ws.write("subagents/expert.md", "---\ndescription: Knows topics.\n---\nExpert\n")
    ws.tasks([{"id": "t", "input": "Tell me of apples", "target": "APPLES", "split": "train"}])
    ws.server.script = script
