"""The training process's entry point. Its one argument is the address of the channel."""

import os
import sys
from pathlib import Path

from harnessopt.features.train.channel import FitDone, Order
from harnessopt.features.train.fit.process_group import ProcessGroup
from harnessopt.features.train.settings import SftConfig
from harnessopt.models.embedded.devices import keep_freed_memory


def main() -> None:
    keep_freed_memory()
    ranks = ProcessGroup(sys.argv[1])
    device = ranks.join()
    order = ranks.receive(Order)
    from harnessopt.features.train.fit import grpo, sft
    from harnessopt.features.train.fit.weights import AdaptedModel

    weights = AdaptedModel(order, device)
    start = weights.adapter()
    if isinstance(order.settings, SftConfig):
        steps = sft.fit(weights, order, order.settings, ranks)
    else:
        steps = grpo.fit(weights, order, order.settings, ranks)
    changed = weights.differs_from(start)
    if ranks.leads and changed:
        weights.save(Path(order.folder) / "weights")
    ranks.send(FitDone(steps=steps, changed=changed))
    os._exit(0)  # all is written, and torch is slow to take down


main()
