"""The coding agents: how each is started, logged in and followed."""

from harnessopt.runtimes.clis.base import Cli
from harnessopt.runtimes.clis.claude_code import ClaudeCode
from harnessopt.runtimes.clis.codex import Codex
from harnessopt.runtimes.clis.opencode import OpenCode

CLIS: dict[str, Cli] = {"claude-code": ClaudeCode(), "codex": Codex(), "opencode": OpenCode()}
