"""The base of typed events, and the row of the journal that holds one."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Generic, cast

from pydantic import ValidationError
from typing_extensions import TypeVar

from harnessopt.core.errors import HarnessoptError
from harnessopt.core.result import Result
from harnessopt.core.settings import explain

KINDS: dict[str, type["Event"]] = {}  # the class that reads each kind, of those imported so far


class Event(Result):
    """Something that happened. A subclass sets `kind`, and its fields are the stored keys.

    Old journals must keep opening. So a kind and its keys never change, a field that is added
    later has a default, and a stored key that no field names is passed over.
    """

    kind: ClassVar[str] = ""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "kind" in vars(cls):
            KINDS[cls.kind] = cls

    def payload(self) -> dict[str, Any]:
        """The JSON object to store."""
        return self.model_dump(by_alias=True)


class UnreadableEvent(HarnessoptError, ValueError):
    """A stored event lacks a field of its kind, or has one of the wrong type."""


E = TypeVar("E", bound=Event)
E_co = TypeVar("E_co", bound=Event, covariant=True, default=Event)


@dataclass(frozen=True)
class Stored(Generic[E_co]):
    """One row of the journal: an event, with its number, its time and the run that wrote it."""

    id: int
    time: float
    run: str
    kind: str
    data: dict[str, Any]  # as it is stored. Seals hash this, and never a model dumped again.
    model: type[Event] | None = field(default=None, compare=False, repr=False)  # if asked for

    @cached_property
    def event(self) -> E_co:
        """The typed event, parsed on first use. An unknown kind gives a bare `Event`."""
        return cast(E_co, self.read(self.model or KINDS.get(self.kind, Event)))

    def read(self, model: type[E]) -> E:
        """Parse the data as this class, whatever the kind."""
        try:
            return model.model_validate(self.data)
        except ValidationError as invalid:
            raise UnreadableEvent(
                f"event {self.id} ({self.kind}) of the journal cannot be read: "
                f"{explain(invalid)[1]}"
            ) from None
