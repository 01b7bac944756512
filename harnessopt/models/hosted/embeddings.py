"""A hosted embedding model. Its request is a relayed one, and its reply's body has the vectors."""

import base64
import re
import struct
from typing import Any

from harnessopt.core.config import ModelConfig
from harnessopt.core.errors import InputError
from harnessopt.models.base import Model, Reply, Request
from harnessopt.models.hosted.catalog import listing, litellm
from harnessopt.models.hosted.model import HostedModel
from harnessopt.models.hosted.provider import Provider

_MARKER_TOKENS = 8  # what a model may put around each text
_HOW = (
    "In harness.yaml, name one with USD per million tokens (0 if it is free): "
    "embedding_model: {name: openai/NAME, price: {input: 0.02, output: 0}}"
)


class EmbeddingModel:
    def __init__(self, config: ModelConfig) -> None:
        if config.embedded:
            raise InputError(f"{config.name} cannot be the embedding model. {_HOW}")
        self.name, self.retries = config.name, config.retries
        self._provider = Provider(config)
        if config.price:
            self._rate = config.price.input / 1e6
        elif rate := self._provider.listed.get("input_cost_per_token"):
            self._rate = float(rate)
        else:
            raise InputError(f"no price is known for the embedding model {config.name}. {_HOW}")
        self.paid = bool(self._rate)

    def prepare(self) -> None:
        self._provider.check_key()

    def cost(self, tokens_in: int, tokens_out: int) -> float:
        return tokens_in * self._rate

    def worst_cost(self, request: Request) -> float:
        inputs = (message["content"] for message in request.messages)  # text, or token ids
        sizes = (len(each.encode() if isinstance(each, str) else each) for each in inputs)
        return self.cost(sum(size + _MARKER_TOKENS for size in sizes), 0)

    def complete(self, request: Request, seconds_left: float) -> Reply:
        inputs = [message["content"] for message in request.messages]
        options = request.relay.options if request.relay else {}

        def send(alive: object, **where: Any) -> tuple[list[str], int]:
            response = litellm().embedding(input=inputs, **options, **where)
            rows = sorted(response.data, key=lambda row: row["index"])
            if len(rows) != len(inputs):
                raise ValueError(f"{len(rows)} vectors came for {len(inputs)} inputs")
            tokens = max(getattr(response.usage, "prompt_tokens", 0) or 0, 0)
            return [_packed(row["embedding"]) for row in rows], tokens

        vectors, tokens = self._provider.through_litellm(send, seconds_left)
        cost = self.cost(tokens, 0) if tokens else None
        return Reply("", False, tokens, 0, cost, body={"vectors": vectors})

    def close(self) -> None:
        """Do nothing: a call in flight cannot be recalled, and stays reserved."""


def embedder_beside(model: Model, name: str) -> EmbeddingModel:
    """The embedding model of this name at `model`'s provider. Its price must be known."""
    if isinstance(model, HostedModel) and re.fullmatch(r"\w[\w.:-]{0,99}", name):
        provider = model.provider
        route = f"{provider.name}/{name}"
        if route == provider.route:
            return EmbeddingModel(provider.config)
        if listing(route).get("mode") == "embedding":
            own = {"name": route, "price": None, "base_model": None}
            return EmbeddingModel(provider.config.model_copy(update=own))
    raise InputError(f"no price is known for the embedding model {name[:100]}. {_HOW}")


def unpacked(vector: str) -> list[float]:
    """The numbers of a vector in base64."""
    return [value for (value,) in struct.iter_unpack("<f", base64.b64decode(vector))]


def _packed(vector: str | list[float]) -> str:
    """The vector in OpenAI's base64 form, which is a quarter of the size in the journal."""
    if isinstance(vector, str):
        return vector
    return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
