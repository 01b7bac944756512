"""The training processes as one: the first holds the link, and the others hear what it hears."""

import os
import socket
from typing import Any

import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list, gather_object

from harnessopt.features.train.link import Link
from harnessopt.models.devices import wants_gpu


class ProcessGroup:
    def __init__(self, address: str) -> None:
        self.rank, self.size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        self.leads = self.rank == 0
        if self.leads:
            connection = socket.socket(socket.AF_UNIX)
            connection.connect(address)
            self._link = Link(connection)

    def order(self) -> dict[str, Any]:
        state = PartialState(cpu=not (wants_gpu() and torch.cuda.is_available()))
        return self.hear() | {"device": state.device}

    def tell(self, **message: Any) -> None:
        if self.leads:
            self._link.send(**message)

    def hear(self) -> dict[str, Any]:
        return dict(broadcast_object_list([self._link.receive() if self.leads else None])[0])

    def share(self, items: list[Any]) -> list[Any]:
        """This process's part. `pooled` puts the parts together in the same order."""
        each = -(-len(items) // self.size)
        return items[self.rank * each : (self.rank + 1) * each]

    def pooled(self, items: list[Any]) -> list[Any]:
        return list(gather_object(items))
