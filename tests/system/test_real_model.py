"""The embedded model itself. The first run downloads it (about 700 MB)."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harnessopt.core.config import EMBEDDED_MODEL, ModelConfig
from harnessopt.models.base import CallFailed, Request
from harnessopt.models.embedded.model import EmbeddedModel, Engine
from tests.conftest import Workspace


def test_a_short_run_on_the_real_model_ends_in_a_verified_gain(tmp_path, server):
    ws = Workspace(tmp_path / "harness", server)
    things = {
        "K1": "apple banana cherry grape lemon mango melon orange peach pear plum lime fig kiwi",
        "Z9": "bus car truck tram train van bike boat ship taxi jet ferry scooter tractor",
    }
    verbs = {
        "K1": ("I ate a sweet", "Peel and eat the"),
        "Z9": ("I drove a fast", "Park and fuel the"),
    }
    ws.tasks(
        {
            "input": f"{verb} {thing}",
            "target": code,
            "split": "train" if n < 8 else "validation" if n < 11 else "test",
        }
        for code, listed in things.items()
        for n, thing in enumerate(listed.split())
        for verb in verbs[code]
    )
    ws.write("system.md", "Reply with the code for the message: K1 or Z9.\n")
    config = {"model": {"name": EMBEDDED_MODEL, "max_tokens": 4}, "suites": ["tasks.jsonl"]}
    ws.write("harness.yaml", json.dumps(config))
    result = ws("run", "--rounds", 2)
    assert result["test"]["verified"] and result["cost"] == 0
    assert ws.events("noise")[0].data["deterministic"]


def test_batching_changes_no_reply_and_an_overflow_is_an_error():
    model = EmbeddedModel(
        ModelConfig(name=EMBEDDED_MODEL), 12, Engine(EMBEDDED_MODEL.removeprefix("local/"))
    )
    model.prepare()

    def ask(text):
        messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": text}]
        return model.complete(Request(messages, shared=1), 120).text

    questions = [
        f"What is the capital of {land}?" for land in ("France", "Spain", "Japan", "the UK")
    ]
    alone = list(map(ask, questions))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, questions)) == alone
    assert "Paris" in alone[0]
    with pytest.raises(CallFailed, match="overflow"):
        ask("word " * 9000)
    model.close()
