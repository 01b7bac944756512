"""What the page may show. It is made to be passed on, so it has no secret and no personal data."""

from typing import Any

from harnessopt.core import personal, secrets


def shareable(value: Any) -> Any:
    """A copy of a text or a JSON value, with both masked."""
    return _impersonal(secrets.redacted(value))


def _impersonal(value: Any) -> Any:
    if isinstance(value, dict):
        return {_impersonal(key): _impersonal(one) for key, one in value.items()}
    if isinstance(value, list):
        return [_impersonal(one) for one in value]
    return personal.masked(value) if isinstance(value, str) else value
