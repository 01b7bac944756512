"""The package as it is installed. `python tests/support/installing.py` gets dependencies too."""

import shlex
import tomllib

import pytest

from harnessopt.core.extras import missing_extra
from tests.support.installing import ROOT, UV, git_url, inside, install, main_job, wheel

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
FACTS = """
from harnessopt.core import extras
from harnessopt.engine.setup.init import init
print(extras.__file__, extras.install_command("parquet"), sep="\\n")
print(*init(extras.Path("demo"), "support-router").files)
"""


@pytest.mark.parametrize(("source", "tool"), [(wheel, "pip"), (git_url, "uv")])
def test_the_main_job_runs_away_from_the_checkout(tmp_path, server, source, tool):
    if tool == "uv" and not UV:
        pytest.skip("uv is not installed")
    programs = install(source(tmp_path), tool, tmp_path, quick=True)
    main_job(programs, tmp_path, server)
    module, hint, example = inside(programs, FACTS).split("\n")
    assert module.startswith(str(tmp_path / "venv")) and "tasks.jsonl" in example
    python = str(programs / "python")
    how = {
        "pip": [python, "-m", "pip", "install"],
        "uv": ["uv", "pip", "install", "--python", python],
    }
    assert shlex.split(hint) == [*how[tool], *PROJECT["optional-dependencies"]["parquet"]]


def test_a_checkout_is_told_to_install_its_own_extra():
    assert shlex.split(str(missing_extra("ray", "--executor ray")))[-2:] == ["-e", f"{ROOT}[ray]"]


def test_the_base_install_asks_for_no_torch():
    assert not [name for name in PROJECT["dependencies"] if name.startswith(("torch", "transf"))]
