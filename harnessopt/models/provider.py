"""A hosted model's provider: its key, and what its errors mean."""

import json
import os
import re
from collections.abc import Mapping
from typing import Any

from harnessopt.core.config import ModelConfig
from harnessopt.core.errors import InputError
from harnessopt.core.text import one_line
from harnessopt.models.base import CallFailed
from harnessopt.models.listing import litellm, route_of

_ANY_SECRET = re.compile(r"KEY|TOKEN|SECRET")
_PROVIDER_KEY = re.compile(r"_(API_KEY|AUTH_TOKEN|ACCESS_KEY)$")
# Faults of the account or the settings, which some providers report as a bad request.
_HOPELESS = re.compile(
    r"insufficient_quota|credit balance is too low|API usage limits|API key not valid|"
    r"model_not_found|(invalid|unknown) model( name| id)?[:. ]|not a valid model|model not exist",
    re.IGNORECASE,
)


class Provider:
    def __init__(self, config: ModelConfig) -> None:
        self.config, self.route = config, route_of(config)
        self.name = self.route.split("/")[0]

    def check_key(self) -> None:
        if name := self.config.api_key_env:
            missing = [] if os.environ.get(name) else [name]
        elif self.config.api_base:
            missing = []
        else:  # cloud providers have other ways to sign in, so only a plain key is insisted on
            missing = litellm().validate_environment(self.route)["missing_keys"]
            missing = missing if all(name.endswith("_API_KEY") for name in missing) else []
        if missing:
            raise InputError(f"{self.config.name} needs {' or '.join(missing)} in the environment")

    def key(self) -> str | None:
        """None where it is in the provider's usual variable."""
        if self.config.api_key_env:
            return os.environ.get(self.config.api_key_env)
        if self.config.api_base and not litellm().validate_environment(self.route).get(
            "keys_in_environment"
        ):
            return "unused"  # the client insists on a key, though the server may need none
        return None

    def arguments(self, seconds_left: float) -> dict[str, Any]:
        """Where LiteLLM sends a call, and how."""
        optional = {"api_base": self.config.api_base, "api_key": self.key()}
        return {name: value for name, value in optional.items() if value is not None} | {
            "model": self.route,
            "timeout": min(self.config.timeout, seconds_left),
            "num_retries": 0,  # every attempt must pass the budget
            "max_retries": 0,
            "drop_params": True,
        }

    def without_key(self, body: dict[str, Any]) -> dict[str, Any]:
        """For an answer that is passed on whole."""
        text = json.dumps(body, ensure_ascii=False).encode("utf-8", "replace").decode()
        return dict(json.loads(self._redacted(text, _PROVIDER_KEY)))

    def failure(self, error: BaseException) -> CallFailed:
        causes: list[BaseException] = [error]
        while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
            causes.append(cause)
        names = {type(cause).__name__ for cause in causes}
        text = str(error).removeprefix("litellm.")
        if names & {"ConnectError", "ConnectTimeout", "ConnectionRefusedError"}:
            return CallFailed(f"cannot connect ({self._message(text)})", retry=True)
        status = getattr(error, "status_code", None)
        headers = getattr(error, "litellm_response_headers", None) or {}
        return self.refusal(text, status, headers, answered="HTTPStatusError" in names)

    def refusal(
        self, text: str, status: int | None, headers: Mapping[str, str], *, answered: bool = True
    ) -> CallFailed:
        message = self._message(text)
        if status in (401, 402, 403, 404) or _HOPELESS.search(message):
            return CallFailed(message, fatal=True)
        if status in (400, 413, 422):
            return CallFailed(message, rejected=status)
        try:
            wait = float(headers["retry-after"])
        except (KeyError, TypeError, ValueError):
            wait = 0
        # After a time-out or a cut connection, the provider may have done the work.
        billed = status != 429 and (not answered or status in (408, 504))
        return CallFailed(message, retry=True, billed=billed, wait=wait)

    def _message(self, text: str) -> str:
        """Some providers echo the key in their errors, which go to the journal."""
        return one_line(self._redacted(text, _ANY_SECRET), 400)

    def _redacted(self, text: str, secret: re.Pattern[str]) -> str:
        others = (value for name, value in os.environ.items() if secret.search(name))
        for value in (self.key(), *others):
            if value and len(value) >= 8:
                text = text.replace(value, "[redacted]")
        return text
