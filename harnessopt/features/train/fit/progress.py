"""What both kinds of training share: their settings, checkpoints and reports."""

import json
import time
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from harnessopt.features.train.fit.policy import Weights
from harnessopt.features.train.fit.process_group import ProcessGroup

_CHECKPOINT_SECONDS = 60


def usual_settings(weights: Weights, order: dict[str, Any]) -> dict[str, Any]:
    return {
        "output_dir": order["folder"],
        "learning_rate": order["learning_rate"],
        "seed": order["seed"],
        "use_cpu": not weights.on_gpu,
        "bf16": weights.half,
        "gradient_checkpointing": weights.on_gpu,  # a CPU is short of time, not of memory
        "per_device_train_batch_size": 1,
        "ddp_find_unused_parameters": False,
        "dataloader_pin_memory": False,
        "logging_steps": 1,
        "save_strategy": "steps",
        "save_steps": 10**9,  # `Reports` saves by the clock
        "save_total_limit": 2,
        "report_to": "none",
        "disable_tqdm": True,
    }


def last_checkpoint(order: dict[str, Any]) -> str | None:
    """Its state is written last, so one that has a state is whole."""
    steps = {}
    for state in Path(order["folder"]).glob("checkpoint-*/trainer_state.json"):
        try:
            steps[json.loads(state.read_bytes())["global_step"]] = str(state.parent)
        except ValueError:
            continue
    return steps[max(steps)] if steps else None


class Reports(TrainerCallback):  # type: ignore[misc]
    """After each step it asks whether to go on."""

    def __init__(self, weights: Weights, crew: ProcessGroup) -> None:
        self.weights, self.crew, self._saved = weights, crew, time.monotonic()

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        device = "GPU" if self.weights.on_gpu else "CPU"
        place = {"step": state.global_step, "of": state.max_steps}
        self.crew.tell(kind="ready", **place, device=device, processes=self.crew.size)

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if "loss" not in logs:  # the summary at the end
            return
        place = {"step": state.global_step, "of": state.max_steps}
        self.crew.tell(kind="step", **place, loss=float(logs["loss"]), **self.details())
        last = state.global_step >= state.max_steps
        stops = self.crew.hear()["stop"] or last or not self.prepare(state.global_step + 1)
        due = any(self.crew.pooled([time.monotonic() - self._saved > _CHECKPOINT_SECONDS]))
        control.should_training_stop, control.should_save = stops, stops or due

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._saved = time.monotonic()

    def details(self) -> dict[str, Any]:
        return {}

    def prepare(self, step: int) -> bool:
        """False if that step cannot be taken."""
        return True
