"""Installs the project away from its checkout, and runs the main job from there.

`python tests/support/installing.py` is the full form: from a wheel and from a git URL, with pip and
uv, each in a clean virtualenv that downloads every dependency. It takes some minutes.
"""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from itertools import product
from pathlib import Path

from tests.support.scripted import PRICE, TOPICS, Server

ROOT = Path(__file__).parents[2]
PACKAGED = ("pyproject.toml", "README.md", "LICENSE", "harnessopt", "harnesses", "evals")
UV = shutil.which("uv", path=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]))


def call(*line, cwd, **more):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | more
    done = subprocess.run(list(map(str, line)), cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, f"{line}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def wheel(folder):
    call(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=ROOT)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """Of a new repository, so that it holds the files as they are now, committed or not."""
    (repository := folder / "repository").mkdir()
    for name in (*PACKAGED, ".gitignore"):
        copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
        copy(ROOT / name, repository / name)
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    for words in (["init", "-q"], ["add", "-A"], [*identity, "commit", "-qm", "Start"]):
        call("git", *words, cwd=repository)
    return f"git+{repository.as_uri()}"


def install(source, tool, folder, *, quick):
    """Returns the new `bin`. The quick form borrows this environment's libraries, and no more."""
    venv.create(place := folder / "venv", symlinks=True)
    python = place / "bin" / "python"
    if quick:  # Python reads no .pth in a folder that a .pth names, so not a checkout's either
        site = Path(sysconfig.get_path("purelib", "venv", {"base": str(place)}))
        (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"), "utf-8")
    line = {
        "pip": [sys.executable, "-m", "pip", "--python", python, "install", "--no-cache-dir"],
        "uv": [UV, "pip", "install", "--python", python, "--cache-dir", folder / "cache"],
    }[tool]
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    offline += ["--ignore-installed", "--no-compile"] * (tool == "pip")
    call(*line, *(offline if quick else []), source, cwd=folder)
    return python.parent


def main_job(programs, folder, server):
    """From a prompt and a table to a diff, on a scripted model."""

    def harnessopt(*words):
        return json.loads(call(programs / "harnessopt", *words, "--json", cwd=work))

    (work := folder / "work").mkdir()
    rows = (f"Question {n} is about {TOPICS[n % 4]},{TOPICS[n % 4].upper()}\n" for n in range(60))
    (work / "cases.csv").write_text("question,answer\n" + "".join(rows), "utf-8")
    (work / "prompt.txt").write_text("Name the topic.\n", "utf-8")
    harnessopt("init", "--prompt", "prompt.txt", "--cases", "cases.csv", "--model", "openai/m")
    model = json.dumps({"name": "openai/m", "api_base": server.url, "price": PRICE})
    settings = (work / "harness.yaml").read_text("utf-8").replace("openai/m", model)
    (work / "harness.yaml").write_text(settings + "proposers: mined\n", "utf-8")
    # It is right once it has been shown an example.
    server.script = lambda asked: (
        asked["messages"][-1]["content"].split()[-1] * (len(asked["messages"]) > 2)
    )
    assert harnessopt("run", "--rounds", 1, "--no-prune")["test"]["verified"]
    assert harnessopt("diff")["changes"][0]["component"] == "memory"


def inside(programs, code):
    return call(programs / "python", "-c", code, cwd=programs).strip()


def full_form():
    server = Server()
    for source, tool in product((wheel, git_url), ("pip", "uv")):
        with tempfile.TemporaryDirectory() as name:
            folder, began = Path(name), time.monotonic()
            programs = install(source(folder), tool, folder, quick=False)
            main_job(programs, folder, server)
            call(programs / "harnessopt", "init", "demo", "--example", "text-world", cwd=folder)
            code = "import importlib.metadata as m; print(*(d.name for d in m.distributions()))"
            names = inside(programs, code).lower().split()
            assert not {"torch", "ray", "transformers", "pyarrow"} & {*names}, names
            seconds = time.monotonic() - began
            print(f"{source.__name__}, {tool}: {len(names)} packages, {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    full_form()
