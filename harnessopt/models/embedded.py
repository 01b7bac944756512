"""The embedded model on CTranslate2: batched, with a cache of the shared prefix."""

import json
import os
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import Any

from harnessopt.core.config import ModelConfig
from harnessopt.core.files import MEGABYTE
from harnessopt.core.nouns import Message
from harnessopt.models.base import CallFailed, Reply, Request

_BATCH_STATE_BYTES = 400 * MEGABYTE
_PREFIX_STATE_BYTES = 400 * MEGABYTE
_GATHER_SECONDS = 0.02


@dataclass(eq=False)
class _Job:
    prefix: tuple[str, ...]
    tokens: list[str]
    max_tokens: int
    temperature: float
    deadline: float
    reply: "Future[Reply]" = field(default_factory=Future)

    @property
    def shape(self) -> object:
        # Prompts of mixed length are faster together, but then a reply depends on its
        # neighbours in the batch, and no result could be reused or reproduced.
        return self.prefix, len(self.tokens), self.max_tokens, self.temperature


class Engine:
    """One loaded model, shared by the roles that name it, and the thread that feeds it."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._waiting: list[_Job] = []
        self._changed = threading.Condition()
        self._closed = False
        self._prefixes: set[tuple[str, ...]] = set()
        self._thread: threading.Thread | None = None

    def load(self) -> None:
        if self._thread:
            return
        import ctranslate2
        import psutil
        from jinja2.sandbox import ImmutableSandboxedEnvironment
        from tokenizers import Tokenizer

        from harnessopt.models.convert import converted_model

        folder = converted_model(self._name)
        self._chat = json.loads((folder / "chat.json").read_bytes())
        templates = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        self._template = templates.from_string(self._chat["template"])
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        added = self._tokenizer.get_added_tokens_decoder().values()
        self._markers = [token.content for token in added if token.special]
        usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 8
        cores = min(usable, max(psutil.cpu_count(logical=False) or 2, 2), 8)
        self._generator = ctranslate2.Generator(
            str(folder), compute_type="int8", intra_threads=cores
        )
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def generate(self, request: Request, limit: int, temperature: float, seconds: float) -> Reply:
        tokens = self._tokens(request.messages, reply_follows=True)
        shared = self._tokens(request.messages[: request.shared]) if request.shared else []
        prefix = tuple(shared) if tokens[: len(shared)] == shared else ()
        room = self._chat["context"] - len(tokens)
        if room < 1:
            overflow = f"{len(tokens)} tokens overflow a context of {self._chat['context']}"
            raise CallFailed(overflow, rejected=400)
        deadline = time.monotonic() + seconds
        job = _Job(prefix, tokens[len(prefix) :], min(limit, room), temperature, deadline)
        with self._changed:
            if self._closed:
                raise CallFailed("stopped")
            self._waiting.append(job)
            self._changed.notify()
        return job.reply.result()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        if self._thread:
            self._thread.join()
            self._generator.unload_model()

    def _tokens(self, messages: list[Message], reply_follows: bool = False) -> list[str]:
        def literal(text: str) -> str:  # a task must not be able to end its own turn
            for marker in self._markers:
                text = text.replace(marker, f"{marker[0]} {marker[1:]}")
            return text

        text = self._template.render(
            messages=[{**message, "content": literal(message["content"])} for message in messages],
            add_generation_prompt=reply_follows,
            bos_token=self._chat["bos_token"],
            eos_token=self._chat["eos_token"],
        )
        return list(self._tokenizer.encode(text, add_special_tokens=False).tokens)

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._closed)
                if not self._waiting:
                    return
            time.sleep(_GATHER_SECONDS)
            with self._changed:
                first = self._waiting[0]
                length = len(first.prefix) + len(first.tokens) + first.max_tokens
                fit = _BATCH_STATE_BYTES // (length * self._chat["state_bytes_per_token"])
                batch = [job for job in self._waiting if job.shape == first.shape][: max(fit, 1)]
                self._waiting = [job for job in self._waiting if job not in batch]
            try:
                for job, reply in zip(batch, self._run(batch), strict=True):
                    job.reply.set_result(reply)
            except Exception as error:
                for job in batch:
                    job.reply.set_exception(CallFailed(str(error)))

    def _run(self, batch: list[_Job]) -> list[Reply]:
        first = batch[0]

        def overdue(_step: Any = None) -> bool:
            return self._closed or time.monotonic() > first.deadline

        if overdue():
            raise TimeoutError("stopped")
        self._make_room(first.prefix)
        results = self._generator.generate_batch(
            [job.tokens for job in batch],
            static_prompt=list(first.prefix) or None,
            include_prompt_in_result=False,
            max_length=first.max_tokens,
            sampling_topk=40 if first.temperature else 1,
            sampling_temperature=first.temperature or 1,
            callback=overdue,
        )
        if overdue():
            raise TimeoutError("stopped")
        size = len(first.prefix) + len(first.tokens)
        return [
            Reply(
                self._tokenizer.decode(ids).strip(), len(ids) >= first.max_tokens, size, len(ids), 0
            )
            for ids in (result.sequences_ids[0] for result in results)
        ]

    def _make_room(self, prefix: tuple[str, ...]) -> None:
        """CTranslate2 keeps every prefix until the model is unloaded."""
        held = sum(map(len, self._prefixes | {prefix})) * self._chat["state_bytes_per_token"]
        if (
            prefix
            and prefix not in self._prefixes
            and self._prefixes
            and held > _PREFIX_STATE_BYTES
        ):
            self._generator.unload_model()
            self._generator.load_model()
            self._prefixes.clear()
        self._prefixes.add(prefix)


class EmbeddedModel:
    paid = False
    retries = 0
    calls_functions = False

    def __init__(self, config: ModelConfig, max_tokens: int, engine: Engine) -> None:
        self.name, self._engine = config.name, engine
        self._max_tokens, self._temperature = max_tokens, config.temperature

    def prepare(self) -> None:
        self._engine.load()

    def cost(self, tokens_in: int, tokens_out: int) -> float:
        return 0

    def worst_cost(self, request: Request) -> float:
        return 0

    def complete(self, request: Request, seconds_left: float) -> Reply:
        options = request.relay.options if request.relay else {}
        given = self._temperature
        temperature = options.get("temperature", 0) if given is None else given
        limit = request.output_limit(self._max_tokens)
        reply = self._engine.generate(request, limit, temperature, seconds_left)
        text = reply.text
        for stop in options.get("stop", ()):
            text = text.partition(stop)[0]
        return reply if text == reply.text else replace(reply, text=text, truncated=False)

    def close(self) -> None:
        self._engine.close()
