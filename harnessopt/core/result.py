"""The base of what a command returns. A view shows it to people, and `--json` prints it."""

from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer


class Result(BaseModel):
    """A command's result, or a part of one. Its fields are the keys of the JSON."""

    model_config = ConfigDict(defer_build=True)  # a command pays only for the models that it uses
    # Fields that are left out of the JSON when they are None. Any other None is a null.
    optional: ClassVar[tuple[str, ...]] = ()

    @model_serializer(mode="wrap")
    def _without_absent(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        fields: dict[str, Any] = dump(self)
        return {k: v for k, v in fields.items() if v is not None or k not in self.optional}

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, serialize_as_any=True)
