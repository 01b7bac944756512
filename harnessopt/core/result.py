"""The base of what a command returns. A view shows it to people, and `--json` prints it."""

import json
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer
from pydantic_core import to_jsonable_python

FAILED, REGRESSION, INTERRUPTED = 1, 3, 130  # exit statuses; an `InputError` has 2


class Result(BaseModel):
    """A command's result, or a part of one. Its fields are the keys of the JSON."""

    model_config = ConfigDict(defer_build=True)  # a command pays only for the models that it uses
    # Fields that are left out of the JSON when they are None. Any other None is a null.
    # A subclass names its own, and inherits those of its bases.
    optional: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.optional = (*{name for one in cls.__mro__ for name in vars(one).get("optional", ())},)

    @model_serializer(mode="wrap")
    def _dump(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return self._arranged(dump(self))

    def _arranged(self, fields: dict[str, Any]) -> dict[str, Any]:
        """The dumped fields, as the JSON has them."""
        return {k: v for k, v in fields.items() if v is not None or k not in self.optional}

    def to_json(self) -> str:
        # Not pydantic's own JSON, which refuses a file name that is not UTF-8.
        fields = self.model_dump(by_alias=True, serialize_as_any=True)
        return json.dumps(fields, default=to_jsonable_python)

    def as_json(self) -> dict[str, Any]:
        return dict(json.loads(self.to_json()))


class CommandResult(Result):
    """All that a command returns. With an `error` it failed, and only `--json` shows the rest."""

    error: str | None = None

    def _arranged(self, fields: dict[str, Any]) -> dict[str, Any]:
        if self.error is None:
            fields.pop("error", None)
        if "run" in fields:  # first, for `core.outputs` knows a saved result by how it begins
            fields = {"run": fields["run"], **fields}
        return super()._arranged(fields)

    @property
    def exit_status(self) -> int:
        return 0 if self.error is None else FAILED


class Interruptible(CommandResult):
    """The result of a command that still has something to report after Ctrl-C."""

    stopped: str | None  # why it ended

    @property
    def exit_status(self) -> int:
        return super().exit_status or (INTERRUPTED if self.stopped == "interrupted" else 0)
