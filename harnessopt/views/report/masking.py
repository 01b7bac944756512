"""Masks secrets and personal data in all that the page shows, since it is made to be passed on."""

from typing import Any

from pydantic import BaseModel

from harnessopt.core import personal, secrets


def shareable(value: Any) -> Any:
    """A masked copy of a text, a JSON value or a pydantic model, or of a list or dict of them."""
    return _impersonal(secrets.redacted(value))


def _impersonal(value: Any) -> Any:
    if isinstance(value, BaseModel):  # `redacted` has passed over it
        return value.model_copy(update=shareable(dict(value)))
    if isinstance(value, dict):
        return {_impersonal(key): _impersonal(one) for key, one in value.items()}
    if isinstance(value, list):
        return [_impersonal(one) for one in value]
    return personal.masked(value) if isinstance(value, str) else value
