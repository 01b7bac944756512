"""Fetch a Llama-architecture model and convert it to CTranslate2 int8, without torch."""

import json
import platform
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harnessopt.core.errors import HarnessoptError, InputError
from harnessopt.core.files import cache_folder

FORMAT_VERSION = 1
# Given a model's name and a folder with its small files, raises if the model is of no use.
Check = Callable[[str, Path], None]
_SMALL_FILES = ["*.json", "*.jinja"]
_ALL_FILES = [*_SMALL_FILES, "model*.safetensors"]
# What the conversion takes for granted of config.json. An absent key has this value.
_PLAIN_LLAMA = {
    "hidden_act": "silu",
    "attention_bias": False,
    "mlp_bias": False,
    "rope_scaling": None,
    "rope_type": "default",
    "quantization_config": None,
}


def converted_model(
    name: str,
    convert: Callable[[str, Path, Path], None] | None = None,
    check: Check | None = None,
) -> Path:
    """The folder of the converted model, made on first use. `name` is a hub id or a folder."""
    folder = Path(name)
    label = name.strip("/").replace("/", "--")
    if folder.is_dir():  # weights in a folder may be trained again under the same name
        label += f"-{max((f.stat().st_mtime_ns for f in folder.iterdir()), default=0)}"
    target = cache_folder() / f"models-v{FORMAT_VERSION}" / f"{label}-{_largest_weight()}"
    if target.is_dir():
        return target
    source = source_of(name, check or _require_llama)
    target.parent.mkdir(parents=True, exist_ok=True)
    # Renamed into place when whole, so that an interrupted conversion is never loaded.
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        staged = Path(scratch) / "model"
        staged.mkdir()
        try:
            (convert or _convert)(name, source, staged)
        except (OSError, KeyError, ValueError) as error:
            raise InputError(f"cannot convert the model {name}: {error!r}") from error
        if not target.is_dir():
            staged.rename(target)
    return target


def source_of(name: str, check: Check | None = None) -> Path:
    """The folder of a model's own weights, downloaded if need be, but only once `check` passes."""
    if name.startswith((".", "/")) and not Path(name).is_dir():
        raise InputError(f"local/{name}: there is no such folder")
    folder = Path(name) if Path(name).is_dir() else _cached(name)
    if not folder:
        print(f"Fetching {name} (once)", file=sys.stderr)
    if check:
        check(name, folder or _download(name, _SMALL_FILES))
    return folder or _download(name, _ALL_FILES)


def why_not_runnable(folder: Path) -> str | None:
    """What keeps `local/` from running the model in this folder. Its weights are not read."""
    for needed in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        if not (folder / needed).is_file():
            return f"it has no {needed}"
    try:
        config = json.loads((folder / "config.json").read_bytes())
        if (kind := config.get("model_type")) != "llama":
            return f"its architecture is {kind!r}"
        config |= config.get("rope_parameters") or {}
        plain = _PLAIN_LLAMA | {"head_dim": config["hidden_size"] // config["num_attention_heads"]}
        if odd := [key for key in plain if (config.get(key) or plain[key]) != plain[key]]:
            return f"its config.json sets {', '.join(odd)}"
        if not isinstance(_chat_settings(folder)["template"], str):
            return "it has no single chat template"
    except (ArithmeticError, AttributeError, KeyError, TypeError, ValueError) as error:
        return f"its settings cannot be read ({error!r})"
    return None


def _require_llama(name: str, folder: Path) -> None:
    if reason := why_not_runnable(folder):
        raise _refusal(name, reason)


def _refusal(name: str, reason: str) -> InputError:
    return InputError(
        f"cannot run local/{name}: {reason}, and local/ runs only plain Llama chat models in "
        "safetensors. Serve it with vLLM, llama.cpp or Ollama, and give harness.yaml its URL: "
        f"`model: {{name: openai/{name.strip('./')}, api_base: http://127.0.0.1:8000/v1, "
        "price: {input: 0, output: 0}}`"
    )


@cache
def _largest_weight() -> int:
    """The largest int8 weight that is safe on this CPU.

    x86 without VNNI sums pairs of products in 16 bits, which full-range weights overflow. That
    turns SmolLM2-1.7B's output into noise, so there the weights give up one bit.
    """
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return 127
    features = Path("/proc/cpuinfo")
    return 127 if features.exists() and b"_vnni" in features.read_bytes() else 63


def _cached(name: str) -> Path | None:
    from huggingface_hub import snapshot_download

    with suppress(Exception):  # not fetched yet
        found = snapshot_download(
            name, allow_patterns=_ALL_FILES, ignore_patterns=["*/*"], local_files_only=True
        )
        return Path(found) if _is_whole(Path(found)) else None
    return None


def _download(name: str, wanted: list[str]) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=wanted, ignore_patterns=["*/*"]))
    except Exception as error:  # the hub client's errors share no base class
        reason = str(error).strip().split("\n")[0]
        raise HarnessoptError(
            f"cannot download {name} from huggingface.co ({reason}). "
            "Check the name and your connection, or give a folder: local//path/to/model"
        ) from error


def _is_whole(folder: Path) -> bool:
    """A download that was cut short leaves a folder too."""
    index = folder / "model.safetensors.index.json"
    shards = json.loads(index.read_bytes())["weight_map"].values() if index.exists() else ()
    needed = ["config.json", "tokenizer.json", *(shards or ["model.safetensors"])]
    whole = all((folder / name).exists() for name in needed)
    return whole and bool(_chat_settings(folder)["template"])


class Weights:
    """Reads one tensor at a time: the safetensors library has no bfloat16 for numpy."""

    def __init__(self, folder: Path) -> None:
        self._index: dict[str, tuple[Path, int, dict[str, Any]]] = {}
        for path in sorted(folder.glob("model*.safetensors")):
            with path.open("rb") as file:
                size = int.from_bytes(file.read(8), "little")
                for key, entry in json.loads(file.read(size)).items():
                    self._index[key] = (path, 8 + size, entry)

    def __contains__(self, key: str) -> bool:
        return key in self._index

    def __getitem__(self, key: str) -> NDArray[np.float32]:
        path, start, entry = self._index[key]
        stored = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}[entry["dtype"]]
        offset = start + entry["data_offsets"][0]
        raw = np.fromfile(path, stored, int(np.prod(entry["shape"])), offset=offset)
        if entry["dtype"] == "BF16":  # the upper half of a float32
            raw = (raw.astype(np.uint32) << 16).view(np.float32)
        return raw.astype(np.float32, copy=False).reshape(entry["shape"])


def _quantize(spec: Any, matrix: NDArray[np.float32]) -> None:
    """Quantize each matrix as it is read, so that the float model is never in memory."""
    peak = np.abs(matrix).max(axis=1)
    spec.weight_scale = _largest_weight() / np.where(peak > 1e-30, peak, np.float32(1))
    matrix *= spec.weight_scale[:, None]
    spec.weight = np.rint(matrix, out=matrix).astype(np.int8)


def _convert(name: str, source: Path, target: Path) -> None:
    from ctranslate2.specs import common_spec, transformer_spec
    from tokenizers import Tokenizer

    config = json.loads((source / "config.json").read_bytes())
    rope = config.get("rope_parameters") or config
    if not any(source.glob("model*.safetensors")):  # weights in other formats are never fetched
        raise _refusal(name, "it has no model.safetensors")
    print(f"Converting {name} to int8 (once)", file=sys.stderr)
    heads = config["num_attention_heads"]
    shared_heads = config.get("num_key_value_heads", heads)
    spec = transformer_spec.TransformerDecoderModelSpec.from_config(
        config["num_hidden_layers"],
        heads,
        activation=common_spec.Activation.SWISH,
        pre_norm=True,
        ffn_glu=True,
        rms_norm=True,
        rotary_dim=0,
        rotary_interleave=False,
        rotary_base=rope.get("rope_theta", 10_000),
        num_heads_kv=None if shared_heads == heads else shared_heads,
    )
    _fill(spec.decoder, Weights(source))

    tokenizer = Tokenizer.from_file(str(source / "tokenizer.json"))
    spec.register_vocabulary(
        [tokenizer.id_to_token(i) or f"<unused{i}>" for i in range(config["vocab_size"])]
    )
    chat = _chat_settings(source)
    spec.config.bos_token, spec.config.eos_token = chat["bos_token"], chat["eos_token"]
    spec.config.unk_token = chat["unk_token"]
    spec.config.layer_norm_epsilon = config["rms_norm_eps"]
    spec.validate()
    spec.save(str(target))
    shutil.copyfile(source / "tokenizer.json", target / "tokenizer.json")
    chat["context"] = config["max_position_embeddings"]
    chat["state_bytes_per_token"] = config["num_hidden_layers"] * config["hidden_size"] * 2 * 4
    (target / "chat.json").write_text(json.dumps(chat), encoding="utf-8")


def _fill(decoder: Any, weights: Weights) -> None:
    """Writes the same function in a rotated basis, which survives int8 far better.

    A few channels of the hidden state are huge, and int8 would round all the others away.
    A rotation spreads them out, and commutes with RMS norm once its gain is in the weights.
    """
    size = len(weights["model.norm.weight"])
    noise = np.random.default_rng(0).standard_normal((size, size))
    rotation = np.linalg.qr(noise)[0].astype(np.float32)

    def reading(spec: Any, norm: str, *names: str) -> None:
        basis = weights[f"{norm}.weight"][:, None] * rotation
        _quantize(spec, np.concatenate([weights[f"{name}.weight"] @ basis for name in names]))

    def writing(spec: Any, name: str) -> None:
        _quantize(spec, rotation.T @ weights[f"{name}.weight"])

    decoder.scale_embeddings = False
    decoder.layer_norm.gamma = np.ones(size, np.float32)
    _quantize(decoder.embeddings, weights["model.embed_tokens.weight"] @ rotation)
    head = "lm_head" if "lm_head.weight" in weights else "model.embed_tokens"
    reading(decoder.projection, "model.norm", head)
    for number, layer in enumerate(decoder.layer):
        at = f"model.layers.{number}"
        attention, ffn = layer.self_attention, layer.ffn
        attention.layer_norm.gamma = np.ones(size, np.float32)
        ffn.layer_norm.gamma = np.ones(size, np.float32)
        projections = (f"{at}.self_attn.{x}_proj" for x in "qkv")
        reading(attention.linear[0], f"{at}.input_layernorm", *projections)
        writing(attention.linear[1], f"{at}.self_attn.o_proj")
        reading(ffn.linear_0, f"{at}.post_attention_layernorm", f"{at}.mlp.gate_proj")
        reading(ffn.linear_0_noact, f"{at}.post_attention_layernorm", f"{at}.mlp.up_proj")
        writing(ffn.linear_1, f"{at}.mlp.down_proj")
        if (number + 1) % 8 == 0:
            print(f"  layer {number + 1} of {len(decoder.layer)}", file=sys.stderr)


def _chat_settings(source: Path) -> dict[str, Any]:
    config = json.loads((source / "tokenizer_config.json").read_bytes())
    jinja = source / "chat_template.jinja"
    settings = {
        "template": jinja.read_text("utf-8") if jinja.exists() else config.get("chat_template")
    }
    for key in ("bos_token", "eos_token", "unk_token"):
        token = config.get(key) or ""
        settings[key] = token["content"] if isinstance(token, dict) else token
    return settings
