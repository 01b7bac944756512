"""Rank 0 talks to the parent process and broadcasts its messages to the other ranks."""

import os
import socket
from typing import Any, cast

import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list, gather_object

from harnessopt.features.train.channel import Channel, ChannelMessage, M
from harnessopt.models.embedded.devices import wants_gpu


class ProcessGroup:
    def __init__(self, address: str) -> None:
        self.rank, self.size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        self.leads = self.rank == 0
        if self.leads:
            connection = socket.socket(socket.AF_UNIX)
            connection.connect(address)
            self._channel = Channel(connection)

    def join(self) -> Any:
        """Join the other ranks, and return this one's device. It must precede any message."""
        return PartialState(cpu=not (wants_gpu() and torch.cuda.is_available())).device

    def send(self, message: ChannelMessage) -> None:
        if self.leads:
            self._channel.send(message)

    def receive(self, *kinds: type[M]) -> M:
        received = self._channel.receive(*kinds) if self.leads else None
        return cast(M, broadcast_object_list([received])[0])

    def share(self, items: list[Any]) -> list[Any]:
        """This process's part. `pooled` puts the parts together in the same order."""
        each = -(-len(items) // self.size)
        return items[self.rank * each : (self.rank + 1) * each]

    def pooled(self, items: list[Any]) -> list[Any]:
        return list(gather_object(items))
