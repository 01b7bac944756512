"""GRPO on groups that the other process plays and measures, with our policy as its model."""

import random
from contextlib import nullcontext, suppress
from typing import Any

import torch
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from harnessopt.features.train.fit.policy import Weights
from harnessopt.features.train.fit.process_group import ProcessGroup
from harnessopt.features.train.fit.progress import Reports, last_checkpoint, usual_settings

_SNAPSHOT_STEPS = 8


class _NoStep(Exception):
    """The cap leaves no room for the first."""


class _Groups(Reports):
    """A group is played between steps, so that the cap can stop the trainer at a checkpoint."""

    trainer: Any

    def __init__(self, weights: Weights, crew: ProcessGroup, order: dict[str, Any]) -> None:
        super().__init__(weights, crew)
        self.size = -(-order["group"] // crew.size) * crew.size
        self._temperature, self._random = order["temperature"], random.Random(order["seed"])
        self._siblings: list[dict[str, Any]] | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **more: Any) -> None:
        super().on_train_begin(args, state, control, **more)
        self._snapshot = self.weights.adapter()
        torch.manual_seed(hash((args.seed, state.global_step, self.crew.rank)))
        if state.global_step >= state.max_steps or not self.prepare(state.global_step + 1):
            raise _NoStep

    def details(self) -> dict[str, Any]:
        return {"advantages": list(self.trainer._logs["advantages"])[-self.size :]}

    def prepare(self, step: int) -> bool:
        weights, crew = self.weights, self.crew
        if step % _SNAPSHOT_STEPS == 1:
            self._snapshot = weights.adapter()
        crew.tell(kind="group", step=step, size=self.size)
        while "generate" in (heard := crew.hear()):
            temperature = 0 if heard["frozen"] else self._temperature
            own = crew.share(heard["generate"])
            with weights.wearing(self._snapshot) if heard["frozen"] else nullcontext():
                replies = weights.generate(own, heard["limit"], temperature, heard["seconds"])
            crew.tell(replies=crew.pooled(replies))
        self._siblings = heard["siblings"]
        return self._siblings is not None

    def rollout(self, prompts: list[Any], trainer: Any) -> dict[str, Any]:
        assert self._siblings
        own = self.crew.share(self._siblings)
        asked, written, masks = zip(*(self._sequence(one["turns"]) for one in own), strict=True)
        tokens = {"prompt_ids": list(asked), "completion_ids": list(written), "logprobs": None}
        return {**tokens, "env_mask": list(masks), "measured": [one["reward"] for one in own]}

    def _sequence(self, turns: list[dict[str, Any]]) -> tuple[list[int], list[int], list[int]]:
        """A prompt, what follows it, and which of that the policy wrote.

        Turns that extend each other make one sequence. A plugin or a subagent breaks the chain,
        and then one of its pieces is drawn to stand for the episode.
        """
        chains: list[tuple[list[int], list[int], list[int]]] = []
        for turn in turns:
            prompt = self.weights.prompt(turn["messages"])
            reply = self.weights.reply(turn["text"], turn["truncated"])
            if len(prompt + reply) > self.weights.context:
                continue
            known = chains[-1][0] + chains[-1][1] if chains else []
            if known and prompt[: len(known)] == known:
                between = prompt[len(known) :]
                chains[-1][1].extend(between + reply)
                chains[-1][2].extend([0] * len(between) + [1] * len(reply))
            else:
                chains.append((prompt, reply, [1] * len(reply)))
        end = [self.weights.tokenizer.eos_token_id]
        return self._random.choice(chains) if chains else (end, end, [0])


def _measured(measured: list[float | None], **_: Any) -> list[float | None]:
    return measured


def fit(weights: Weights, order: dict[str, Any], crew: ProcessGroup) -> int:
    groups = _Groups(weights, crew, order)
    settings = GRPOConfig(
        **usual_settings(weights, order),
        max_steps=order["steps"],
        num_generations=groups.size,
        gradient_accumulation_steps=groups.size // crew.size,
        temperature=order["temperature"],
        lr_scheduler_type="constant",
        scale_rewards="none",  # so that a trifling difference stays trifling
        mask_truncated_completions=True,
    )
    groups.trainer = trainer = GRPOTrainer(
        weights.model,
        _measured,
        settings,
        train_dataset=Dataset.from_dict({"prompt": ["the coach has the prompts"] * order["steps"]}),
        processing_class=weights.tokenizer,
        rollout_func=groups.rollout,
        callbacks=[groups],
    )
    with suppress(_NoStep):
        trainer.train(last_checkpoint(order))
    return int(trainer.state.global_step)
