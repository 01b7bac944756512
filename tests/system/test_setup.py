"""What the Makefile and the example workflow install, as asked of stand-ins for pip and sudo."""

import os
import shutil
import subprocess
import tomllib
from itertools import pairwise

import pytest
import yaml
from packaging.requirements import Requirement

from tests.conftest import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
PYTHON = """#!/bin/sh
[ "$2" = venv ] || exit 0
mkdir -p .venv/bin
cp pip .venv/bin
for tool in python harnessopt ruff mypy lint-imports pytest; do
    printf '#!/bin/sh\\n' > .venv/bin/$tool && chmod +x .venv/bin/$tool
done
"""
PIP = """#!/bin/sh
case "$*" in *+cpu*) [ "$HAS_CPU_TORCH" ] || exit 1; esac
echo "$@" >> asked
"""


def program(path, text):
    path.write_text(text, "utf-8")
    path.chmod(0o755)


def installed_by(target, folder, has_cpu_torch=False):
    """The requirements that pip was given by name, in a file, or as extras of the project."""
    for name in ("Makefile", "pyproject.toml", "requirements.lock"):
        shutil.copy(ROOT / name, folder)
    program(folder / "python", PYTHON)
    program(folder / "pip", PIP)
    env = {"PATH": os.environ["PATH"], "TMPDIR": str(folder), "HAS_CPU_TORCH": "1" * has_cpu_torch}
    subprocess.run(["make", target, "PYTHON=./python"], cwd=folder, env=env, check=True)
    asked = []
    for flag, word in pairwise((folder / "asked").read_text("utf-8").split()):
        if flag == "--requirement":
            asked += (folder / word).read_text("utf-8").splitlines()
        elif flag == "--editable":
            asked += PROJECT["dependencies"]
            for extra in Requirement(f"harnessopt{word[1:]}").extras:
                asked += PROJECT["optional-dependencies"][extra]
        elif "==" in word:
            asked.append(word)
    return asked


def names(requirements):
    return {Requirement(one).name for one in requirements}


def test_the_demo_installs_no_extra(tmp_path):
    assert names(installed_by("demo", tmp_path)) == names(PROJECT["dependencies"])


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="elsewhere torch has no CUDA build")
@pytest.mark.parametrize("has_cpu_torch", [True, False])
def test_the_tests_take_torch_only_in_a_cpu_build(tmp_path, has_cpu_torch):
    asked = installed_by("test", tmp_path, has_cpu_torch)
    assert {"pytest", "ray"} <= names(asked)
    if has_cpu_torch:  # first, so that it satisfies all that need torch
        assert asked[0].startswith("torch==") and asked[0].endswith("+cpu")
        assert "trl" in names(asked)
    else:
        assert not names(asked) & names(PROJECT["optional-dependencies"]["train"])


def test_the_workflow_has_a_working_sandbox_before_it_compares(tmp_path):
    workflow = yaml.safe_load((ROOT / "docs/github-actions.yml").read_bytes())
    steps = {one.get("name"): one.get("run") for one in workflow["jobs"]["compare"]["steps"]}
    assert list(steps).index("Sandbox") < list(steps).index("Compare")
    for name in ("sudo", "bwrap"):
        program(tmp_path / name, f'#!/bin/sh\necho {name} "$@"\n')
    line = [shutil.which("bash"), "-ec", steps["Sandbox"]]
    done = subprocess.run(line, env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    *_, install, allow, trial = done.stdout.splitlines()
    assert install.startswith("sudo apt-get install") and install.endswith(" bubblewrap")
    assert allow == "sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0"
    assert trial.startswith("bwrap --unshare-all")
