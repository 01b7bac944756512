"""A Llama of two small layers, which trains in seconds. It tests mechanics, and shows no gain.

Its weights are random but for two channels, which make it say one of its phrases and stop. The
first phrase is the likeliest.
"""

import hashlib
import json
from importlib.util import find_spec

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

needs_torch = pytest.mark.skipif(
    not find_spec("trl"),
    reason="the extra `train` is not installed: `make test` takes torch only in a CPU build",
)
_SIZE, _START, _END = 32, "<|start|>", "<|end|>"
_TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}:{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant:{% endif %}"
)


def llama(folder, *phrases):
    """Returns its name in harness.yaml."""
    from safetensors.numpy import save_file

    folder.mkdir(parents=True)
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: n for n, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([_START, _END])
    tokenizer.add_tokens(list(phrases))
    tokenizer.save(str(folder / "tokenizer.json"))
    count, end = tokenizer.get_vocab_size(), tokenizer.token_to_id(_END)
    save_file(_weights(count, end), folder / "model.safetensors")
    config = {"model_type": "llama", "vocab_size": count, "eos_token_id": end, "bos_token_id": end}
    config |= {"hidden_size": _SIZE, "intermediate_size": _SIZE, "num_hidden_layers": 2}
    config |= {"num_attention_heads": 2, "rms_norm_eps": 1e-5, "max_position_embeddings": 4096}
    chat = {"chat_template": _TEMPLATE, "eos_token": _END, "bos_token": _START, "unk_token": _END}
    chat["tokenizer_class"] = "PreTrainedTokenizerFast"
    (folder / "config.json").write_text(json.dumps(config), "utf-8")
    (folder / "tokenizer_config.json").write_text(json.dumps(chat), "utf-8")
    return f"local/{folder}"


def _weights(count, end):
    def noise(*shape, scale=0.02):
        return (scale * random.standard_normal(shape)).astype(np.float32)

    random, ones = np.random.default_rng(0), np.ones(_SIZE, np.float32)
    embedded, head = noise(count, _SIZE, scale=0.1), noise(count, _SIZE, scale=0.1)
    embedded[:, :2] = head[:, :2] = 0
    embedded[: end + 1, 0] = embedded[end + 1 :, 1] = 1
    head[end + 1 :, 0] = head[end, 1] = 3
    head[end + 1, 0] += 0.2
    weights = {"model.embed_tokens.weight": embedded, "lm_head.weight": head}
    weights["model.norm.weight"] = ones
    for layer in ("model.layers.0", "model.layers.1"):
        parts = [f"self_attn.{one}" for one in "qkvo"] + ["mlp.gate", "mlp.up", "mlp.down"]
        weights |= {f"{layer}.{part}_proj.weight": noise(_SIZE, _SIZE) for part in parts}
        weights |= {f"{layer}.{n}_layernorm.weight": ones for n in ("input", "post_attention")}
    return weights


def checksum(folder):
    return hashlib.sha256((folder / "model.safetensors").read_bytes()).hexdigest()


def moved(before, after):
    """The largest change of a weight, beyond what saving in half precision explains."""
    from safetensors.numpy import load_file

    old, new = (load_file(one / "model.safetensors") for one in (before, after))
    return max(np.abs(new[name] - old[name].astype(np.float16)).max() for name in old)
