"""What both kinds of training share: their settings, checkpoints and reports."""

import json
import time
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from harnessopt.features.train.channel import Order, StepAnswer, StepReport
from harnessopt.features.train.fit.process_group import ProcessGroup
from harnessopt.features.train.fit.weights import AdaptedModel

_CHECKPOINT_SECONDS = 60


def usual_settings(weights: AdaptedModel, order: Order) -> dict[str, Any]:
    """The arguments that TRL's two configurations share."""
    return {
        "output_dir": order.folder,
        "learning_rate": order.settings.learning_rate,
        "seed": order.seed,
        "use_cpu": not weights.on_gpu,
        "bf16": weights.half,
        "gradient_checkpointing": weights.on_gpu,  # a CPU is short of time, not of memory
        "per_device_train_batch_size": 1,
        "ddp_find_unused_parameters": False,
        "dataloader_pin_memory": False,
        "logging_steps": 1,
        "save_strategy": "steps",
        "save_steps": 10**9,  # `StepCallback` saves by the clock
        "save_total_limit": 2,
        "report_to": "none",
        "disable_tqdm": True,
    }


def last_checkpoint(order: Order) -> str | None:
    """The newest whole checkpoint. Its state is written last, so one that has a state is whole."""
    steps = {}
    for state in Path(order.folder).glob("checkpoint-*/trainer_state.json"):
        try:
            steps[json.loads(state.read_bytes())["global_step"]] = str(state.parent)
        except ValueError:
            continue
    return steps[max(steps)] if steps else None


class StepCallback(TrainerCallback):  # type: ignore[misc]
    """Reports each step to the parent process, asks whether to go on, and saves now and then."""

    def __init__(self, weights: AdaptedModel, ranks: ProcessGroup) -> None:
        self.weights, self.ranks, self._saved = weights, ranks, time.monotonic()

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        device = "GPU" if self.weights.on_gpu else "CPU"
        step, of = state.global_step, state.max_steps
        self.ranks.send(StepReport(step=step, of=of, device=device, processes=self.ranks.size))

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if "loss" not in logs:  # the summary at the end
            return
        step, of, loss = state.global_step, state.max_steps, float(logs["loss"])
        self.ranks.send(StepReport(step=step, of=of, loss=loss, advantages=self.advantages()))
        stops = self.ranks.receive(StepAnswer).stop or step >= of or not self.prepare(step + 1)
        due = any(self.ranks.pooled([time.monotonic() - self._saved > _CHECKPOINT_SECONDS]))
        control.should_training_stop, control.should_save = stops, stops or due

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._saved = time.monotonic()

    def advantages(self) -> list[float] | None:
        return None

    def prepare(self, step: int) -> bool:
        """Get ready for this step. False if it cannot be taken."""
        return True
