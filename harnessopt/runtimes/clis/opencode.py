"""OpenCode."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from harnessopt.core.config import ModelConfig
from harnessopt.core.errors import InputError
from harnessopt.core.files import MEGABYTE, read_text
from harnessopt.harness.settings import parse_structured, roles
from harnessopt.runtimes.clis.base import (
    CACHED_SHARE,
    Account,
    Launch,
    Login,
    Start,
    moment,
    read_login,
    section,
)

_GATEWAY = "harnessopt"
_HOSTS = {
    "anthropic": ["api.anthropic.com"],
    "openai": ["chatgpt.com"],
    "github-copilot": ["api.githubcopilot.com", "*.githubcopilot.com"],
    "opencode": ["opencode.ai"],
    "opencode-go": ["opencode.ai"],
}
_OFF = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "SHARE")
_PROJECTS_OWN = ("PROJECT_CONFIG", "EXTERNAL_SKILLS", "CLAUDE_CODE")
_STREAM_ERROR = re.compile(r'message="stream error".* error\.error="?(.*?)"?$')
_ERROR = re.compile(r'level=ERROR.* (?:error|cause)="(.{1,300}?)(?:\\n|"(?: |$))')


class OpenCode:
    title = "OpenCode"
    program = "opencode"
    package = "opencode-ai"
    sign_in = "run `opencode auth login`, or use OpenCode once to renew its login"
    prompt_bytes = 31_000

    def launch(self, start: Start) -> Launch:
        assert start.model
        provider, name = (_GATEWAY, start.model_name) if start.token else _named(start.model)
        model = f"{provider}/{name}"
        served: dict[str, Any] = {"models": {name: {}}, "options": {}}
        settings: dict[str, Any] = {"provider": {provider: served}, "enabled_providers": [provider]}
        settings |= {"model": model, "small_model": model, "share": "disabled", "snapshot": False}
        if start.url:
            served["options"]["baseURL"] = f"{start.url}/v1"
        if start.token:
            served["npm"] = "@ai-sdk/openai-compatible"
            served["options"] |= {"apiKey": start.token, "timeout": False}
        if start.token and not start.plain:  # one that names another provider could not start
            settings["agent"] = {agent: {"model": model} for agent in _agents(start.folder)}
        off = _OFF + _PROJECTS_OWN * start.plain + ("DEFAULT_PLUGINS",) * bool(start.token)
        env = {
            "OPENCODE_CONFIG_CONTENT": json.dumps(settings),  # it outranks the project's
            "PWD": str(start.folder),
            **{f"OPENCODE_DISABLE_{feature}": "1" for feature in off},
            **{f"XDG_{n.upper()}_HOME": str(start.state / n) for n in ("config", "data", "state")},
        }
        args = ["run", "--format", "json", "--title", "task", f"--model={model}"]
        args += ["--auto", "--print-logs", "--log-level", "ERROR"]  # deny rules still apply
        return Launch(args + ["--pure"] * start.plain, env)

    def login(self, model: ModelConfig | None) -> Login | None:
        provider = _named(model)[0]
        data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
        saved = section(read_login(data / "opencode/auth.json"), provider)
        if not (token := saved.get("access") or saved.get("key")):
            return None
        # Copilot's one lasting token is kept under both names, and is never rotated.
        if saved.get("refresh", token) != token:
            saved |= {"refresh": ""}
        files = {"data/opencode/auth.json": json.dumps({provider: saved})}
        expires = moment(saved.get("expires"), 1000)
        return Login([str(token)], _HOSTS.get(provider, []), files, expires=expires)

    def follow(self, record: dict[str, Any], account: Account) -> None:
        part = record.get("part", {})
        match record.get("type"):
            case "step_start":
                account.begun["reply"] = account.reply()
            case "text":
                account.answer = account.begun.get("reply", {})["text"] = str(part["text"])
            case "tool_use":
                state = part["state"]
                said = state.get("output", state.get("error", ""))
                refused = "rule which prevents" in state.get("error", "")
                account.tool(part["tool"], state["input"], said, denied=refused)
            case "step_finish":
                tokens = part["tokens"]
                fresh, cached = tokens["input"] + tokens["cache"]["write"], tokens["cache"]["read"]
                written = tokens["output"] + tokens["reasoning"]
                account.begun["reply"] |= {"input_tokens": fresh + cached, "output_tokens": written}
                account.tokens_in += fresh + cached * CACHED_SHARE
                account.tokens_out += written
            case "error" if "statusCode" in (error := record["error"]["data"]):
                account.problem = f"{error['message']} (status {error['statusCode']})"
            case None if logged := _STREAM_ERROR.search(record["log"]):
                # It waits out a usage limit in silence, but for this.
                account.problem = account.problem or logged[1]
            case None if logged := _ERROR.search(record["log"]):
                account.crash = account.crash or logged[1]


def _named(model: ModelConfig | None) -> tuple[str, str]:
    provider, _, name = model.name.partition("/") if model else ("", "", "")
    if not name:
        raise InputError(
            "OpenCode on a subscription needs `model: PROVIDER/NAME`, as `opencode models` lists it"
        )
    return provider, name


def _agents(folder: Path) -> set[str]:
    """The names of the project's agents."""
    names = set()
    for top in (folder / ".opencode/agent", folder / ".opencode/agents"):
        if top.resolve().is_relative_to(folder):
            names |= {path.relative_to(top).as_posix()[:-3] for path in top.rglob("*.md")}
    for path in (*folder.glob("opencode.json*"), *folder.glob(".opencode/opencode.json*")):
        if path.resolve().is_relative_to(folder) and path.is_file():
            with suppress(InputError):  # OpenCode will say what is wrong with it
                names |= set(roles(parse_structured(read_text(path, MEGABYTE), str(path))))
    return names
