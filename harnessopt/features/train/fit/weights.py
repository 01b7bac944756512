"""A model with a LoRA adapter, which reads prompts just as the embedded model will."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig, set_seed

from harnessopt.core.nouns import Message
from harnessopt.core.text import defused
from harnessopt.features.train.channel import Order

Adapter = dict[str, Any]


def _is_quick_in_bfloat16(on_gpu: bool) -> bool:
    if on_gpu:
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))


class AdaptedModel:
    def __init__(self, order: Order, device: Any) -> None:
        set_seed(order.seed)
        self.on_gpu = device.type == "cuda"
        self.half = _is_quick_in_bfloat16(self.on_gpu)
        self.tokenizer = AutoTokenizer.from_pretrained(order.base)
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        added = self.tokenizer.added_tokens_decoder.values()
        self._markers = [token.content for token in added if token.special]
        self._base, self._rank = order.base, order.rank
        self.model = self._loaded(torch.bfloat16 if self.half else torch.float32)
        self.model.to(device)
        self.context = self.model.config.max_position_embeddings

    def _loaded(self, kind: Any) -> Any:
        lora = LoraConfig(r=self._rank, lora_alpha=2 * self._rank, target_modules="all-linear")
        lora.task_type = "CAUSAL_LM"
        return get_peft_model(AutoModelForCausalLM.from_pretrained(self._base, dtype=kind), lora)

    def prompt(self, messages: list[Message]) -> list[int]:
        plain = [{**m, "content": defused(m["content"], self._markers)} for m in messages]
        text = self.tokenizer.apply_chat_template(plain, add_generation_prompt=True, tokenize=False)
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    def reply(self, text: str, truncated: bool = False) -> list[int]:
        ids = self.tokenizer.encode(defused(text, self._markers), add_special_tokens=False)
        return [*ids, *[self.tokenizer.eos_token_id] * (not truncated or not ids)]

    def adapter(self) -> Adapter:
        return {n: p.detach().clone() for n, p in self.model.named_parameters() if p.requires_grad}

    def differs_from(self, adapter: Adapter) -> bool:
        return any(not torch.equal(now, adapter[name]) for name, now in self.adapter().items())

    @contextmanager
    def with_adapter(self, adapter: Adapter) -> Iterator[None]:
        own = self.adapter()
        self.model.load_state_dict(adapter, strict=False)
        try:
            yield
        finally:
            self.model.load_state_dict(own, strict=False)

    def generate(
        self, prompts: list[list[Message]], limit: int, temperature: float, seconds: float
    ) -> list[tuple[str, bool]]:
        """Each text, and whether it was cut off. Equal prompts are read once."""
        encoded = [tuple(self.prompt(messages)) for messages in prompts]
        until = time.monotonic() + seconds
        self.model.eval()
        with torch.no_grad():
            replies = {
                ids: iter(self._continue(ids, encoded.count(ids), limit, temperature, until))
                for ids in dict.fromkeys(encoded)
            }
        self.model.train()
        return [next(replies[ids]) for ids in encoded]

    def _continue(
        self, ids: tuple[int, ...], count: int, limit: int, temperature: float, until: float
    ) -> list[tuple[str, bool]]:
        if (limit := min(limit, self.context - len(ids))) < 1 or time.monotonic() > until:
            return [("", True)] * count
        given, end = torch.tensor([ids], device=self.model.device), self.tokenizer.eos_token_id
        rows = count if temperature else 1
        cache = self.model(given[:, :-1], use_cache=True, logits_to_keep=1).past_key_values
        cache.batch_repeat_interleave(rows)
        sampling = {"temperature": temperature, "top_k": 0, "top_p": 1.0} if temperature else {}
        settings = GenerationConfig(
            max_new_tokens=limit,
            max_time=until - time.monotonic(),
            do_sample=bool(temperature),
            repetition_penalty=1.0,
            eos_token_id=end,
            pad_token_id=end,
            use_cache=True,
            **sampling,
        )
        given = given.repeat(rows, 1)
        written = self.model.generate(
            input_ids=given,
            attention_mask=torch.ones_like(given),
            past_key_values=cache,
            generation_config=settings,
        )[:, len(ids) :].tolist()
        texts = self.tokenizer.batch_decode(written, skip_special_tokens=True)
        replies = [(t.strip(), end not in row) for t, row in zip(texts, written, strict=True)]
        return replies * (count // rows)

    def save(self, folder: Path) -> None:
        """Merged in float32 and kept in float16: bfloat16 would round a small update away."""
        shutil.rmtree(folder, ignore_errors=True)
        exact = self._loaded(torch.float32)
        exact.load_state_dict(self.adapter(), strict=False)
        merged = exact.merge_and_unload().to(torch.float16)
        merged.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        for file in folder.glob("*.safetensors"):  # the library lets only their owner read them
            shutil.copymode(folder / "config.json", file)
