"""Supervised fine-tuning, on the replies alone."""

from datasets import Dataset
from trl import SFTConfig, SFTTrainer

from harnessopt.features.train.channel import Order
from harnessopt.features.train.fit.callback import StepCallback, last_checkpoint, usual_settings
from harnessopt.features.train.fit.process_group import ProcessGroup
from harnessopt.features.train.fit.weights import AdaptedModel
from harnessopt.features.train.settings import SftConfig

_UNLABELLED = -100


def fit(weights: AdaptedModel, order: Order, given: SftConfig, ranks: ProcessGroup) -> int:
    rows = []
    for row in order.rows:
        prompt = weights.prompt(row["prompt"])
        reply = weights.reply(row["completion"][0]["content"])
        if len(prompt + reply) <= weights.context:
            rows.append(
                {"input_ids": prompt + reply, "labels": [_UNLABELLED] * len(prompt) + reply}
            )
    if not rows:
        raise ValueError(
            f"every row is longer than the model's context of {weights.context} tokens"
        )
    settings = SFTConfig(
        **usual_settings(weights, order),
        num_train_epochs=given.epochs,
        max_steps=given.steps or -1,
        gradient_accumulation_steps=max(given.batch // ranks.size, 1),
        max_length=None,
    )
    trainer = SFTTrainer(
        weights.model,
        settings,
        train_dataset=Dataset.from_list(rows),
        processing_class=weights.tokenizer,
        callbacks=[StepCallback(weights, ranks)],
    )
    trainer.train(last_checkpoint(order))
    return int(trainer.state.global_step)
