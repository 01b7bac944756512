"""OpenAI's embeddings."""

from harnessopt.models.base import Relay, Reply, Request
from harnessopt.models.hosted.embeddings import unpacked
from harnessopt.runtimes.gateway.protocols.exchange import Exchange, Json, Refusal, picked


class Embeddings(Exchange):
    def __init__(self, body: Json) -> None:
        super().__init__(body | {"stream": False})
        given = body.get("input")
        inputs = [given] if _is_input(given) else given
        if not (isinstance(inputs, list) and inputs and all(map(_is_input, inputs))):
            raise Refusal("`input` must be text or token ids, or a list of those")
        self._packed = body.get("encoding_format") == "base64"
        relay = Relay(picked(body, {"dimensions": int}), "embeddings")
        self.request = Request([{"role": "user", "content": each} for each in inputs], relay=relay)

    def answer(self, reply: Reply) -> Json:
        vectors = [each if self._packed else unpacked(each) for each in reply.body["vectors"]]
        data = [{"object": "embedding", "index": n, "embedding": v} for n, v in enumerate(vectors)]
        usage = dict.fromkeys(("prompt_tokens", "total_tokens"), reply.input_tokens)
        return {"object": "list", "model": self.model, "data": data, "usage": usage}


def _is_input(given: object) -> bool:
    tokens = isinstance(given, list) and bool(given) and all(type(x) is int for x in given)
    return isinstance(given, str) or tokens
