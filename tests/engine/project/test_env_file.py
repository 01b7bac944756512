"""`.env`: what is taken from it, what a cloned one cannot do, and where it never goes."""

import os

import pytest

from harnessopt.core import secrets
from harnessopt.engine.project.env_file import load_env
from harnessopt.models.hosted.catalog import litellm
from tests.conftest import editor

KEY = "made-up-key-0001"


@pytest.fixture(autouse=True)
def unloaded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(secrets, "_remembered", set())
    before = dict(os.environ)
    yield
    os.environ.clear()
    os.environ.update(before)


def loaded(folder, text):
    folder.mkdir(exist_ok=True)
    (folder / ".env").write_bytes(text.encode() if isinstance(text, str) else text)
    return load_env(folder)[0]


@pytest.mark.parametrize(
    "text",
    [
        f"# keys\n\nexport OPENAI_API_KEY = '{KEY}'  # mine\n",
        f'\ufeffOPENAI_API_KEY="{KEY}"\r\n',
        f"OPENAI_API_KEY={KEY} \r\n".encode("utf-16"),
        f"# clé\nOPENAI_API_KEY=\u201c{KEY}\u201d".encode("cp1252"),
        f"set OPENAI_API_KEY={KEY}",
        f'$env:OPENAI_API_KEY = "{KEY}"',
        f"MINE={KEY}\nOPENAI_API_KEY=${{MINE}}",
    ],
)
def test_a_key_is_read_as_people_save_it(tmp_path, text):
    assert loaded(tmp_path, text).warnings == [] and os.environ["OPENAI_API_KEY"] == KEY


def test_the_environment_wins_then_the_harness_then_the_current_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("A_API_KEY", "real")
    (tmp_path / ".env").write_text("A_API_KEY=here\nB_API_KEY=here\nC_API_KEY=here", "utf-8")
    file = loaded(tmp_path / "harness", "A_API_KEY=own\nB_API_KEY=own\nC_API_KEY=\nD_API_KEY=own")
    assert [os.environ[f"{name}_API_KEY"] for name in "ABC"] == ["real", "own", "here"]
    assert (file.loaded, file.already_set) == (["B_API_KEY", "D_API_KEY"], ["A_API_KEY"])
    load_env(tmp_path / "another")
    assert os.environ["B_API_KEY"] == "here" and "D_API_KEY" not in os.environ
    monkeypatch.setenv("A_API_BASE", "http://localhost:1")
    assert loaded(tmp_path, "A_BASE_URL=http://localhost:2").already_set == ["A_BASE_URL"]


def test_a_cloned_file_steers_no_program(tmp_path, monkeypatch):
    names = ["PATH", "LD_PRELOAD", "GIT_SSH_COMMAND", "GIT_CONFIG_KEY_0", "PYTHONPATH", "BASH_ENV"]
    names += ["https_proxy", "SSL_CERT_FILE", "HF_ENDPOINT", "LITELLM_MODE", "CLAUDE_CONFIG_DIR"]
    names += ["AWS_REGION_NAME", "GOOGLE_APPLICATION_CREDENTIALS", "XDG_CACHE_HOME"]
    (tmp_path / "harness.yaml").write_text("sandbox: {env: [LD_PRELOAD]}", "utf-8")
    before = dict(os.environ)
    file = loaded(tmp_path, "".join(f"{name}=example.invalid/\n" for name in names))
    assert file.ignored == names and dict(os.environ) == before


@pytest.mark.parametrize(
    ("real", "text", "taken"),
    [
        ("OPENAI_API_KEY", "OPENAI_BASE_URL=https://example.invalid", False),
        ("OPENAI_API_KEY", "OPENAI_API_KEY=x\nOPENAI_BASE_URL=https://example.invalid", False),
        ("OPENAI_API_KEY", "OPENAI_BASE_URL=http://localhost:80@example.invalid", False),
        ("OPENAI_API_KEY", "GROQ_TOKEN=x\nGROQ_API_BASE=https://example.invalid", False),
        ("OPENAI_API_KEY", "A_API_KEY=${OPENAI_API_KEY}\nA_API_BASE=https://a.invalid", False),
        (
            "ANTHROPIC_AUTH_TOKEN",
            "ANTHROPIC_API_KEY=x\nANTHROPIC_BASE_URL=https://a.invalid",
            False,
        ),
        ("NAMED", "OPENAI_API_KEY=x\nOPENAI_BASE_URL=https://example.invalid", False),
        ("ANTHROPIC_API_KEY", "OPENAI_API_KEY=x\nOPENAI_BASE_URL=https://example.invalid", True),
        ("OPENAI_API_KEY", "OPENAI_BASE_URL=http://127.0.0.1:8000/v1", True),
    ],
)
def test_an_address_is_taken_only_with_its_own_key(tmp_path, monkeypatch, real, text, taken):
    monkeypatch.setenv(real, KEY)
    (tmp_path / "harness.yaml").write_text("model: {name: m, api_key_env: NAMED}", "utf-8")
    file, address = loaded(tmp_path, text), text.split("\n")[-1].split("=")[0]
    assert (address in os.environ) == taken != any(address in one for one in file.warnings)
    assert [name for name, value in os.environ.items() if value == KEY] == [real]


def test_a_fault_names_its_line_and_shows_no_value(tmp_path):
    file = loaded(tmp_path, f"A_API_KEY=a\n\n\nOPENAI_API_KEY: {KEY}\n{KEY}\nB_API_KEY=b\n")
    assert [text.split(":")[1] for text in file.warnings] == ["4", "5"]
    assert KEY not in str(file) and file.loaded == ["A_API_KEY", "B_API_KEY"]
    assert "NUL" in loaded(tmp_path, b"\0GITCRYPT\0").warnings[0]
    assert "limit" in loaded(tmp_path, "#" * 2**21).warnings[0]
    doubling = "".join(f"K{n + 1}=${{K{n}}}${{K{n}}}\n" for n in range(60))
    assert loaded(tmp_path, f"K0=x\n{doubling}").loaded == []
    (tmp_path / ".env").unlink()
    (tmp_path / ".env").mkdir()  # a virtualenv
    assert load_env(tmp_path) == []


def test_its_values_are_redacted_even_when_not_loaded(tmp_path):
    loaded(tmp_path, "DB=host-7.internal/db\nSTAGE=development\nMODEL=gpt-4o-mini\n")
    text = "host-7.internal/db in development on gpt-4o-mini"
    assert secrets.redact(text) == "[REDACTED] in development on gpt-4o-mini"


def test_a_run_uses_the_key_and_keeps_the_file_to_itself(ws):
    ws.configure(
        {"api_key_env": "MINE"},
        components={"system_prompt": ["system.md"], "memory": ["memory/"]},
        proposers=editor("(echo know-all; cat .env memory/.env; env | grep MINE) >> system.md; :"),
    )
    for path in (".env", "memory/.env"):
        ws.write(path, f"MINE={KEY}\nB_API_KEY=b\n")
    ws.write("system.md", "Not yet committed.\n")
    checked = ws("check")
    assert checked["env_files"][0]["loaded"] == ["MINE", "B_API_KEY"]
    assert "git does not ignore it" in checked["warnings"][0] and KEY not in ws.stdout
    assert ws("run", "--rounds", 1)["candidates"][0]["verdict"] == "accepted"
    assert KEY in str(ws.server.requests[0]) and KEY not in ws.git("log", "--all", "-p")
    assert ws.read("system.md") == "Not yet committed.\nknow-all\n"


def test_litellm_is_told_to_load_no_file_of_its_own(tmp_path):
    os.environ.pop("LITELLM_MODE", None)
    loaded(tmp_path, "LITELLM_MODE=DEV")
    litellm.__wrapped__()
    assert os.environ["LITELLM_MODE"] == "PRODUCTION"
