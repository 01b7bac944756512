"""Each benchmark's packages and options."""

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from harnessopt.core.config import CONFIG_NAME, SuiteConfig
from harnessopt.core.errors import InputError
from harnessopt.core.files import cache_folder
from harnessopt.core.nouns import Task, digest
from harnessopt.envs.benchmarks.process import program
from harnessopt.envs.benchmarks.world import BenchmarkWorld, Options


class _AlfWorldOptions(Options):
    admissible_commands: bool = False  # whether each observation lists them


class AlfWorld(BenchmarkWorld):
    name = "alfworld"
    packages = ("alfworld", "textworld", "fast-downward-textworld")
    fields = ("game", "sha256")
    options_type = _AlfWorldOptions

    def __init__(self, suite: SuiteConfig, root: Path, tasks: Sequence[Task]) -> None:
        super().__init__(suite, root, tasks)
        self.arguments["cache"] = str(cache_folder() / "alfworld" / self.identity)

    @classmethod
    def variables(cls, data: Path) -> dict[str, str]:
        return {"ALFWORLD_DATA": str(data)}


class _MiniWobOptions(Options):
    browser: str | None = None  # by default one on PATH, or else Playwright's own


class MiniWob(BenchmarkWorld):
    name = "miniwob"
    packages = ("browsergym-miniwob", "browsergym-experiments")
    fields = ("page", "seed")
    landmark = "miniwob/click-test.html"
    places = ("miniwob/html", "html", "")
    read = ("**/*.html", "**/*.js", "**/*.css")
    options_type = _MiniWobOptions

    def __init__(self, suite: SuiteConfig, root: Path, tasks: Sequence[Task]) -> None:
        super().__init__(suite, root, tasks)
        named = self.arguments["browser"]
        names = [program(named, root)] if named else ["chromium", "google-chrome"]
        self.arguments["browser"] = browser = next(filter(None, map(shutil.which, names)), None)
        if browser:  # its accessibility tree is what the agent sees, and differs between versions
            said = subprocess.run([browser, "--version"], capture_output=True, text=True).stdout
            self.identity = digest(self.identity, said)
        elif named:
            raise InputError(f"{root / CONFIG_NAME}: browser: there is no program {named}")


class Tau2(BenchmarkWorld):
    name = "tau2"
    packages = ("tau2", "addict")  # the second tells it from PyPI's `tau2`, which is unrelated
    fields = ("task",)
    landmark = "tau2/domains/telecom/db.toml"
    places = ("data", "")
    read = ("tau2/domains/telecom/*.toml", "tau2/domains/telecom/*.md")
    repository = "https://github.com/sierra-research/tau2-bench"
    commit = "a2c024725189473d2d7cea3a5cfdbcc67478e41f"

    @classmethod
    def missing(cls, python: str) -> InputError:
        """It can be no extra, since it needs an older LiteLLM than we do."""
        return InputError(
            f"tau2-bench is not installed for {python}. It needs a Python 3.12 of its own:\n"
            "  python3.12 -m venv ~/tau2-env\n"
            f"  ~/tau2-env/bin/pip install git+{cls.repository}@{cls.commit[:7]}\n"
            "  harnessopt suite add tau2 --python ~/tau2-env/bin/python"
        )

    @classmethod
    def variables(cls, data: Path) -> dict[str, str]:
        # Without the second, importing it would download a price list.
        return {"TAU2_DATA_DIR": str(data), "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
