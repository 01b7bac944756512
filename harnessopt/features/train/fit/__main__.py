import os
import sys
from pathlib import Path

from harnessopt.features.train.fit.process_group import ProcessGroup
from harnessopt.models.devices import keep_freed_memory


def main() -> None:
    keep_freed_memory()
    crew = ProcessGroup(sys.argv[1])
    order = crew.order()
    from harnessopt.features.train.fit import grpo, sft
    from harnessopt.features.train.fit.policy import Weights

    weights = Weights(order)
    start = weights.adapter()
    steps = (sft if order["method"] == "sft" else grpo).fit(weights, order, crew)
    changed = weights.differs_from(start)
    if crew.leads and changed:
        weights.save(Path(order["folder"]) / "weights")
    crew.tell(kind="done", steps=steps, changed=changed)
    os._exit(0)  # all is written, and torch is slow to take down


main()
