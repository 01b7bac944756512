"""A sentence encoder on CTranslate2, so that examples can be retrieved by meaning with no key."""

import json
import shutil
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harnessopt.core.errors import InputError
from harnessopt.models.embedded.convert import Weights, converted_model

_LONGEST = 256  # tokens of a text that count
_REMEMBERED = 20_000  # texts


class Encoder:
    def __init__(self, name: str) -> None:
        import ctranslate2
        from tokenizers import Tokenizer

        folder = converted_model(name, _convert, _require_bert)
        if (folder / "chat.json").exists():  # it was converted earlier, to serve as `model`
            raise _no_encoder(name)
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(_LONGEST)
        self._model = ctranslate2.Encoder(str(folder), compute_type="float32", intra_threads=1)
        self._vectors: dict[str, NDArray[np.float32]] = {}
        self._lock = threading.Lock()

    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """One unit vector for each text."""
        with self._lock:
            if len(self._vectors) > _REMEMBERED:
                self._vectors.clear()
            for text in texts:
                if text not in self._vectors:
                    self._vectors[text] = self._encode(text)
            return np.array([self._vectors[text] for text in texts])

    def _encode(self, text: str) -> NDArray[np.float32]:
        """Encode one text alone, so that its vector never depends on its neighbours in a batch."""
        ids = self._tokenizer.encode(text.encode("utf-8", "replace").decode()).ids
        states = np.array(self._model.forward_batch([ids]).last_hidden_state)
        vector: NDArray[np.float32] = states[0].mean(axis=0)
        return vector / np.linalg.norm(vector)


@cache
def encoder_named(name: str) -> Encoder:
    return Encoder(name)


def _no_encoder(name: str) -> InputError:
    return InputError(f"{name} is not a BERT sentence encoder, the kind that retrieval_model runs")


def _require_bert(name: str, source: Path) -> None:
    try:
        config = json.loads((source / "config.json").read_bytes())
        kind = config.get("model_type"), config.get("hidden_act")
    except (AttributeError, OSError, ValueError) as error:
        raise InputError(f"{name}: cannot read its config.json: {error}") from None
    if kind != ("bert", "gelu"):
        raise _no_encoder(name)


def _convert(name: str, source: Path, target: Path) -> None:
    from ctranslate2.specs import common_spec, transformer_spec
    from tokenizers import Tokenizer

    config = json.loads((source / "config.json").read_bytes())
    try:
        tokenizer = Tokenizer.from_file(str(source / "tokenizer.json"))
    except Exception as error:  # the library raises no narrower kind
        raise InputError(f"{name}: cannot read its tokenizer.json: {error}") from None
    encoder = transformer_spec.TransformerEncoderSpec(
        config["num_hidden_layers"],
        config["num_attention_heads"],
        pre_norm=False,
        activation=common_spec.Activation.GELU,
        layernorm_embedding=True,
    )
    _fill(encoder, Weights(source))
    spec = transformer_spec.TransformerEncoderModelSpec(encoder)
    spec.register_vocabulary(
        [tokenizer.id_to_token(i) or f"<unused{i}>" for i in range(config["vocab_size"])]
    )
    spec.config.unk_token, spec.config.layer_norm_epsilon = "[UNK]", config["layer_norm_eps"]
    spec.validate()
    spec.save(str(target))
    shutil.copyfile(source / "tokenizer.json", target / "tokenizer.json")


def _fill(encoder: Any, weights: Weights) -> None:
    def linear(spec: Any, *names: str) -> None:
        spec.weight = np.concatenate([weights[f"{name}.weight"] for name in names])
        spec.bias = np.concatenate([weights[f"{name}.bias"] for name in names])

    def norm(spec: Any, name: str) -> None:
        spec.gamma, spec.beta = (weights[f"{name}.LayerNorm.{x}"] for x in ("weight", "bias"))

    word, place, kind = (
        weights[f"embeddings.{x}_embeddings.weight"] for x in ("word", "position", "token_type")
    )
    encoder.scale_embeddings = False
    encoder.embeddings[0].weight = word + kind[0]  # a lone text is all of the first kind
    encoder.position_encodings.encodings = place
    norm(encoder.layernorm_embedding, "embeddings")
    for number, layer in enumerate(encoder.layer):
        at, attention = f"encoder.layer.{number}", layer.self_attention
        linear(
            attention.linear[0], *(f"{at}.attention.self.{x}" for x in ("query", "key", "value"))
        )
        linear(attention.linear[1], f"{at}.attention.output.dense")
        norm(attention.layer_norm, f"{at}.attention.output")
        linear(layer.ffn.linear_0, f"{at}.intermediate.dense")
        linear(layer.ffn.linear_1, f"{at}.output.dense")
        norm(layer.ffn.layer_norm, f"{at}.output")
