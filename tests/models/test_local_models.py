"""Which models `local/` takes, against a stand-in for the hub's client."""

import json
import shutil
from types import SimpleNamespace

import huggingface_hub
import pytest
import yaml
from huggingface_hub.utils import filter_repo_objects

from harnessopt.core.errors import InputError
from harnessopt.features.train.fitting import require_runnable
from harnessopt.models.embedded.convert import converted_model
from harnessopt.models.embedded.encoder import Encoder
from tests.support import tiny


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Holds one model, which is a plain Llama until a test changes it."""
    published, cache = tmp_path / "published", tmp_path / "downloaded"
    tiny.llama(published, "yes")
    cache.mkdir()

    def download(name, local_files_only=False, **patterns):
        names = [] if local_files_only else [path.name for path in published.iterdir()]
        for file in filter_repo_objects(names, **patterns):
            shutil.copy(published / file, cache)
        return cache

    def change(file, **settings):
        path = published / file
        path.write_text(json.dumps(json.loads(path.read_bytes()) | settings), "utf-8")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return SimpleNamespace(folder=published, change=change, weights=cache / "model.safetensors")


@pytest.mark.parametrize(
    ("file", "settings", "reason"),
    [
        ("config.json", {"model_type": "qwen3"}, "its architecture is 'qwen3'"),
        ("config.json", {"rope_scaling": {"rope_type": "llama3"}}, "sets rope_scaling"),
        ("config.json", {"rope_parameters": {"rope_type": "yarn"}}, "sets rope_type"),
        ("config.json", {"quantization_config": {"bits": 4}}, "sets quantization_config"),
        ("config.json", {"mlp_bias": True, "hidden_act": "gelu"}, "sets hidden_act, mlp_bias"),
        ("config.json", {"head_dim": 128}, "sets head_dim"),
        ("config.json", {"hidden_size": None}, "its settings cannot be read"),
        ("tokenizer_config.json", {"chat_template": None}, "no single chat template"),
        ("tokenizer.json", None, "it has no tokenizer.json"),
        ("config.json", None, "it has no config.json"),
        ("model.safetensors", None, "it has no model.safetensors"),
    ],
)
def test_a_model_that_cannot_be_converted_is_refused_before_its_weights_are_fetched(
    hub, file, settings, reason
):
    hub.change(file, **settings) if settings else (hub.folder / file).unlink()
    with pytest.raises(InputError, match=reason):
        converted_model("acme/model")
    assert not hub.weights.exists()


def test_the_refusal_gives_settings_that_work_once_the_model_is_served(hub, ws):
    hub.change("config.json", model_type="qwen3")
    served = ws.model
    ws.model = {"name": "local/acme/model"}
    ws.configure()
    advice = yaml.safe_load(ws("eval", status=2)["error"].split("`")[1])
    ws.configure(advice["model"] | {"api_base": served["api_base"]})
    ws("eval")
    assert {request["model"] for request in ws.server.requests} == {"acme/model"}


def test_a_plain_llama_is_fetched_and_converted(hub):
    usual = {"hidden_act": "silu", "attention_bias": False, "mlp_bias": False, "head_dim": 16}
    hub.change("config.json", **usual, rope_scaling=None, rope_parameters={"rope_type": "default"})
    assert (converted_model("acme/model") / "model.bin").exists()


def test_retrieval_and_training_refuse_before_the_weights_too(hub, tmp_path):
    hub.change("config.json", model_type="qwen3")
    with pytest.raises(InputError, match="not a BERT sentence encoder"):
        Encoder("acme/model")
    with pytest.raises(InputError, match="its architecture is 'qwen3'"):
        require_runnable("local/acme/model", tmp_path)
    assert not hub.weights.exists()
