"""harnessopt through its command line. It is given no test tasks, so it opens no sealed test."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import harnessopt
from benchmarks.intents import write_jsonl
from benchmarks.peers import calculator
from benchmarks.peers.client import IN_FLIGHT
from benchmarks.peers.jobs import Checkpoint, prompted
from benchmarks.peers.meter import PATIENCE, PROPOSER_TOKENS
from harnessopt.engine.project import Project
from harnessopt.views.report.spending import read_spending


def search(job, client):
    suite, folder = job.suite, job.folder / job.name
    shutil.rmtree(folder, ignore_errors=True)  # its journal would hide rollouts from the meter
    folder.mkdir()
    _git(folder, "init", "-q")
    (folder / "system.md").write_text(suite.prompt() + "\n", "utf-8")
    _configure(folder, job, client, train=suite.train, validation=suite.validation)
    limits = "--max-rollouts", job.budget, "--rounds", 100, "--seed", job.seed
    summary = _command(folder, job, "run", *limits)
    while summary.get("stopped") == "review":  # an edit that adds code passed the gate, and waits
        _command(folder, job, "approve")
        summary = _command(folder, job, "run", "--resume")
    print(json.dumps(summary, indent=1))
    if "error" in summary and not client.was_refused():
        raise RuntimeError(summary["error"])
    reasons = {one["id"]: one["rationale"] for one in summary["candidates"]}
    checkpoints = [prompted(suite)]
    with Project(folder).journal() as journal:
        for (role, _), share in read_spending(journal, summary["run"]).roles.items():
            client.proposer_tokens += (share.input_tokens + share.output_tokens) * (role != "agent")
        for landed in journal.events("landed"):
            answer = partial(_answer, job, landed.data["commit"])
            spent = client.spent(until=landed.time)
            checkpoints.append(Checkpoint(spent, reasons[landed.data["id"]], answer))
    return checkpoints


def _answer(job, commit, client, tasks):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        _git(job.folder / job.name, "clone", "-q", ".", scratch)
        _git(folder, "checkout", "-q", commit)
        _configure(folder, job, client, test=tasks)
        summary = _command(folder, job, "eval")
    if error := summary.get("error") or summary["first_error"]:
        raise RuntimeError(error)
    outputs = {one["id"]: one["output"] for one in summary["results"]}
    return [outputs[task.id] for task in tasks]


def _configure(folder, job, client, **splits):
    rows = (task.as_dict() | {"split": name} for name, tasks in splits.items() for task in tasks)
    write_jsonl(folder / "tasks.jsonl", rows)
    served = {"api_base": client.api_base, "price": {"input": 0, "output": 0}}
    served |= {"timeout": PATIENCE, "tool_calls": "text"}
    agent = {"name": "openai/agent", "max_tokens": job.suite.max_tokens, "temperature": 0}
    config = {
        "model": served | agent,
        "proposer_model": served | {"name": "openai/proposer", "max_tokens": PROPOSER_TOKENS},
        "suites": [{"path": "tasks.jsonl", "scorer": job.suite.scorer}],
        "limits": {"seconds": PATIENCE},
        "proposers": ["mined"],  # its default on the embedded model
        "retrieval_model": "local/sentence-transformers/all-MiniLM-L6-v2",  # as KNNFewShot has
        "lessons": "off",
    }
    if job.suite.calculator:
        (folder / "tool.py").write_text(f"from {calculator.__name__} import Calculator\n", "utf-8")
        config["suites"][0]["environment"] = {"python": "tool.py:Calculator"}
        config["limits"]["steps"] = calculator.STEPS
    if job.proposer:  # the investigator alone, with no examples to retrieve
        config["proposer_model"] = served | {"name": "openai/proposer", "api_base": job.proposer}
        config["proposers"] = ["reflective"]
        del config["proposer_model"]["tool_calls"]
    (folder / "harness.yaml").write_text(json.dumps(config | job.settings, indent=1), "utf-8")


def _command(folder, job, *arguments):
    checkout = job.checkout or Path(harnessopt.__file__).parents[1]
    options = [*arguments, "--json"] + ["--concurrency", IN_FLIGHT] * (arguments[0] != "approve")
    finished = subprocess.run(
        [sys.executable, "-m", "harnessopt", *map(str, options)],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(checkout), "OPENAI_API_KEY": "unused"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=sys.stderr,
    )
    if not finished.stdout:
        raise RuntimeError(f"harnessopt {arguments[0]} ended with status {finished.returncode}")
    return json.loads(finished.stdout)


def _git(folder, *arguments):
    subprocess.run(["git", *arguments], cwd=folder, check=True)
