"""Checks on a model's extra parameters and headers, which must keep the cap and keep secrets."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from harnessopt.core.secrets import keys_in, remember_variable

VARIABLE = re.compile(r"\$\{(\w+)\}")
_SECRET_HEADER = re.compile(r"auth|key|token|secret|cookie|password|credential", re.IGNORECASE)
# Names are compared in lower case and without underscores, as Google writes them in camel case.
_WHY_NOT = {
    "sets the reply's length; use max_tokens": "maxtokens maxcompletiontokens maxoutputtokens "
    "maxnewtokens numpredict npredict maxtokenstosample",
    "multiplies the replies, and so the cost": "n bestof candidatecount numgenerations",
    "is billed beyond the tokens that the cap counts": "websearchoptions searchparameters plugins "
    "enablesearch prediction modalities audio mcpservers container contextmanagement "
    "cachedcontent previousresponseid conversation",
    "is set by harnessopt": "model messages input prompt system contents tools functions stream "
    "streamoptions timeout numretries maxretries fallbacks dropparams additionaldropparams",
    "has a setting of its own": "apikey apibase baseurl headers extraheaders basemodel",
}
_REPRICING = (
    *("servicetier", "speed", "inferencegeo", "models", "route", "performanceconfig"),
    *("cachecontrol", "promptcacheretention", "promptcacheoptions"),
)
_CONTAINERS = ("extrabody", "generationconfig", "inferenceconfig", "options", "parameters")
_NO_DEARER = ("default", "flex", "standard", "standard_only", "global")


def check_params(params: Mapping[str, Any], has_price: bool) -> None:
    """Refuse the parameters that could take a call's cost past what the cap reserved."""
    for key, name, value in _entries(params):
        if why := next((why for why, names in _WHY_NOT.items() if name in names.split()), None):
            raise ValueError(f"params: '{key}' {why}")
        if name in _REPRICING and value not in _NO_DEARER and not has_price:
            raise ValueError(f"params: '{key}' changes the rates, so give the model a `price`")


def _entries(params: Mapping[str, Any]) -> Iterator[tuple[str, str, Any]]:
    for key, value in params.items():
        yield key, (name := str(key).lower().replace("_", "")), value
        if name in _CONTAINERS and isinstance(value, dict):
            yield from _entries(value)


def checked_headers(headers: dict[str, str]) -> dict[str, str]:
    """Check a model's headers. A secret must be a `${VARIABLE}`: harness.yaml is committed."""
    for name, value in headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or not _fits_header(value):
            raise ValueError(f"{name!r} is not a header's name with one line of ASCII")
        variables = [remember_variable(one) for one in VARIABLE.findall(value)]
        if keys_in(value) or (_SECRET_HEADER.search(name) and not variables):
            raise ValueError(f"keep the value of {name} in the environment, and write ${{NAME}}")
    return headers


def filled(value: str) -> str:
    """A header's value with its variables replaced."""
    return VARIABLE.sub(lambda found: os.environ.get(found[1], "").strip(), value)


def _fits_header(value: str) -> bool:
    return value.isascii() and value.isprintable()
