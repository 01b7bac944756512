"""GRPO on groups that the other process plays and measures, with our policy as its model."""

import random
from contextlib import nullcontext, suppress
from typing import Any

import torch
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from harnessopt.features.train.channel import (
    Generate,
    Generated,
    GroupPlayed,
    GroupWanted,
    Order,
    PolicyTurn,
    Sample,
)
from harnessopt.features.train.fit.callback import StepCallback, last_checkpoint, usual_settings
from harnessopt.features.train.fit.process_group import ProcessGroup
from harnessopt.features.train.fit.weights import AdaptedModel
from harnessopt.features.train.settings import GrpoConfig

_SNAPSHOT_STEPS = 8


class _NoStep(Exception):
    """The cap leaves no room for the first step."""


class _Groups(StepCallback):
    """Fetches each group between steps, so that the cap can stop the trainer at a checkpoint."""

    trainer: Any

    def __init__(
        self, weights: AdaptedModel, ranks: ProcessGroup, given: GrpoConfig, seed: int
    ) -> None:
        super().__init__(weights, ranks)
        self.size = -(-given.group // ranks.size) * ranks.size
        self._temperature, self._random = given.temperature, random.Random(seed)
        self._samples: list[Sample] | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **more: Any) -> None:
        super().on_train_begin(args, state, control, **more)
        self._snapshot = self.weights.adapter()
        torch.manual_seed(hash((args.seed, state.global_step, self.ranks.rank)))
        if state.global_step >= state.max_steps or not self.prepare(state.global_step + 1):
            raise _NoStep

    def advantages(self) -> list[float] | None:
        return list(self.trainer._logs["advantages"])[-self.size :]

    def prepare(self, step: int) -> bool:
        weights, ranks = self.weights, self.ranks
        if step % _SNAPSHOT_STEPS == 1:
            self._snapshot = weights.adapter()
        ranks.send(GroupWanted(step=step, size=self.size))
        while isinstance(message := ranks.receive(Generate, GroupPlayed), Generate):
            temperature = 0 if message.frozen else self._temperature
            own = ranks.share(message.prompts)
            with weights.with_adapter(self._snapshot) if message.frozen else nullcontext():
                replies = weights.generate(own, message.limit, temperature, message.seconds)
            ranks.send(Generated(replies=ranks.pooled(replies)))
        assert isinstance(message, GroupPlayed)
        self._samples = message.samples
        return self._samples is not None

    def rollout(self, prompts: list[Any], trainer: Any) -> dict[str, Any]:
        assert self._samples
        own = self.ranks.share(self._samples)
        asked, written, masks = zip(*(self._sequence(one.turns) for one in own), strict=True)
        tokens = {"prompt_ids": list(asked), "completion_ids": list(written), "logprobs": None}
        return {**tokens, "env_mask": list(masks), "measured": [one.reward for one in own]}

    def _sequence(self, turns: list[PolicyTurn]) -> tuple[list[int], list[int], list[int]]:
        """A prompt, what follows it, and which of that the policy wrote.

        Turns that extend each other make one sequence. A plugin or a subagent breaks the chain,
        and then one of its pieces is drawn to stand for the episode.
        """
        chains: list[tuple[list[int], list[int], list[int]]] = []
        for turn in turns:
            prompt = self.weights.prompt(turn.messages)
            reply = self.weights.reply(turn.text, turn.truncated)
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


def fit(weights: AdaptedModel, order: Order, given: GrpoConfig, ranks: ProcessGroup) -> int:
    groups = _Groups(weights, ranks, given, order.seed)
    settings = GRPOConfig(
        **usual_settings(weights, order),
        max_steps=given.steps,
        num_generations=groups.size,
        gradient_accumulation_steps=groups.size // ranks.size,
        temperature=given.temperature,
        lr_scheduler_type="constant",
        scale_rewards="none",  # so that a trifling difference stays trifling
        mask_truncated_completions=True,
    )
    groups.trainer = trainer = GRPOTrainer(
        weights.model,
        _measured,
        settings,
        train_dataset=Dataset.from_dict({"prompt": ["the parent has the prompts"] * given.steps}),
        processing_class=weights.tokenizer,
        rollout_func=groups.rollout,
        callbacks=[groups],
    )
    with suppress(_NoStep):
        trainer.train(last_checkpoint(order))
    return int(trainer.state.global_step)
