"""Any model that LiteLLM serves, or any OpenAI-compatible URL."""

import contextlib
import json
import logging
import os
import re
import warnings
from functools import cache
from typing import Any

from harnessopt.core.config import ModelConfig, Price
from harnessopt.core.errors import InputError
from harnessopt.core.text import one_line
from harnessopt.models.base import CallFailed, Reply, Request

# Tokens that a chat template may add beyond the text's own bytes.
_TEMPLATE_TOKENS = 128
_TOOL_TOKENS = 1024  # providers add instructions of their own on how to call tools
_REASONING = re.compile(r"\A\s*<(think|thinking)>.*?(</\1>|\Z)", re.DOTALL)


@cache
def _litellm() -> Any:
    # Otherwise importing it fetches a price list and loads any .env file that it finds.
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    os.environ.setdefault("LITELLM_MODE", "PRODUCTION")
    warnings.filterwarnings("ignore", category=UserWarning, module="pydantic")  # about its types
    import litellm

    litellm.suppress_debug_info = True
    logging.getLogger("LiteLLM").setLevel(logging.CRITICAL)
    return litellm


class HostedModel:
    def __init__(self, config: ModelConfig, max_tokens: int) -> None:
        self.name, self.retries = config.name, config.retries
        self._config, self._max_tokens = config, max_tokens
        self._route = _route(config)
        self._price, self._dearest = (config.price,) * 2 if config.price else _listed(self._route)
        self.paid = bool(self._dearest.input or self._dearest.output)
        self._overrun = 1.0
        self.calls_functions = _calls_functions(config, self._route)

    def prepare(self) -> None:
        if name := self._config.api_key_env:
            missing = [] if os.environ.get(name) else [name]
        elif self._config.api_base:
            missing = []
        else:  # cloud providers have other ways to sign in, so only a plain key is insisted on
            missing = _litellm().validate_environment(self._route)["missing_keys"]
            missing = missing if all(name.endswith("_API_KEY") for name in missing) else []
        if missing:
            raise InputError(f"{self.name} needs {' or '.join(missing)} in the environment")

    def cost(self, tokens_in: int, tokens_out: int) -> float:
        return _cost(self._price, tokens_in, tokens_out)

    def worst_cost(self, request: Request) -> float:
        # A token is at least one byte. JSON's punctuation pays for each message's framing.
        sent = json.dumps([*request.messages, *request.tools], ensure_ascii=False)
        size = len(sent.encode("utf-8", "replace")) + _TOOL_TOKENS * bool(request.tools)
        return self._overrun * _cost(self._dearest, size + _TEMPLATE_TOKENS, self._max_tokens)

    def complete(self, request: Request, seconds_left: float) -> Reply:
        config = self._config
        optional = {
            "api_base": config.api_base,
            "api_key": self._key(),
            "temperature": config.temperature,
            "reasoning_effort": config.reasoning_effort,
            "tools": list(request.tools) or None,
        }
        try:
            response = _litellm().completion(
                model=self._route,
                messages=[dict(message) for message in request.messages],
                max_tokens=self._max_tokens,
                timeout=min(config.timeout, seconds_left),
                num_retries=0,  # every attempt must pass the budget
                max_retries=0,
                drop_params=True,
                **{name: value for name, value in optional.items() if value is not None},
            )
            choice = response.choices[0]
        except Exception as error:  # LiteLLM lets errors of many libraries through
            raise self._failure(error) from None
        usage = getattr(response, "usage", None)
        tokens_in, tokens_out = (getattr(usage, f"{x}_tokens", 0) for x in ("prompt", "completion"))
        cost = self._real_cost(response, tokens_in, tokens_out) if tokens_in else None
        if cost and cost > (worst := self.worst_cost(request)) > 0:
            self._overrun *= cost / worst  # the provider bills past our bound, so raise the bound
        text = _plain_text(choice.message.content)
        calls = [
            {"id": call.id, "name": call.function.name or "", "arguments": call.function.arguments}
            for call in choice.message.tool_calls or ()
        ]
        return Reply(text, choice.finish_reason == "length", tokens_in, tokens_out, cost, calls)

    def close(self) -> None:
        """A request in flight cannot be recalled; it settles or stays reserved."""

    def _key(self) -> str | None:
        if self._config.api_key_env:
            return os.environ.get(self._config.api_key_env)
        if self._config.api_base and not _litellm().validate_environment(self._route).get(
            "keys_in_environment"
        ):
            return "unused"  # the client insists on a key, though the server may need none
        return None

    def _real_cost(self, response: Any, tokens_in: int, tokens_out: int) -> float:
        if not self._config.price:  # listed prices have cache and long-context rates
            with contextlib.suppress(Exception):
                if cost := _litellm().cost_per_token(
                    model=self._route,
                    prompt_tokens=tokens_in,
                    completion_tokens=tokens_out,
                    usage_object=response.usage,
                ):
                    return float(sum(cost)) or _cost(self._price, tokens_in, tokens_out)
        return _cost(self._price, tokens_in, tokens_out)

    def _failure(self, error: BaseException) -> CallFailed:
        message = one_line(_redacted(str(error).removeprefix("litellm."), self._key()), 400)
        causes: list[BaseException] = [error]
        while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
            causes.append(cause)
        names = {type(cause).__name__ for cause in causes}
        if names & {"ConnectError", "ConnectTimeout", "ConnectionRefusedError"}:
            return CallFailed(f"cannot connect ({message})", retry=True)
        status = getattr(error, "status_code", None)
        if status in (401, 402, 403, 404) or "insufficient_quota" in message:
            return CallFailed(message, fatal=True)
        answered = "HTTPStatusError" in names
        if status in (400, 413, 422):
            return CallFailed(message)
        try:
            wait = float(getattr(error, "litellm_response_headers", {})["retry-after"])
        except (KeyError, TypeError, ValueError):
            wait = 0
        # After a time-out or a cut connection, the provider may have done the work.
        billed = status != 429 and (not answered or status in (408, 504))
        return CallFailed(message, retry=True, billed=billed, wait=wait)


def _cost(price: Price, tokens_in: int, tokens_out: int) -> float:
    return (tokens_in * price.input + tokens_out * price.output) / 1e6


def _route(config: ModelConfig) -> str:
    """The name with its provider. An unknown name beside a URL speaks OpenAI's protocol."""
    if config.name.split("/")[0] in _litellm().provider_list:
        return config.name
    if config.api_base:
        return f"openai/{config.name}"
    try:
        return f"{_litellm().get_llm_provider(config.name)[1]}/{config.name}"
    except Exception:
        raise InputError(
            f"no provider is known for the model '{config.name}'. "
            f"Name one, as in openai/{config.name}, or set api_base."
        ) from None


def _calls_functions(config: ModelConfig, route: str) -> bool:
    """Assumed of a model that LiteLLM does not list, as most servers now support it."""
    if config.tool_calls != "auto":
        return config.tool_calls == "functions"
    try:
        return _litellm().get_model_info(route).get("supports_function_calling") is not False
    except Exception:
        return True


def _listed(route: str) -> tuple[Price, Price]:
    """The usual and the dearest rates in LiteLLM's list, where a zero means unknown."""
    try:
        listed = _litellm().get_model_info(route)
    except Exception:
        listed = {}
    rate_in, rate_out = (listed.get(f"{side}_cost_per_token") for side in ("input", "output"))
    if not rate_in or not rate_out:
        raise InputError(
            f"no price is known for {route}, so a cap could not be kept. In harness.yaml, give "
            f"USD per million tokens (0 if it is free): "
            f"model: {{name: {route}, price: {{input: 1.0, output: 2.0}}}}"
        )

    def dearest(*prefixes: str) -> float:
        rates = (rate for key, rate in listed.items() if key.startswith(prefixes))
        return 1e6 * max(rate for rate in rates if isinstance(rate, int | float))

    return Price(input=rate_in * 1e6, output=rate_out * 1e6), Price(
        input=dearest("input_cost_per_token", "cache_creation_input_token_cost"),
        output=dearest("output_cost_per_token", "output_cost_per_reasoning_token"),
    )


def _plain_text(content: object) -> str:
    """The answer alone: content may be null or in parts, and may follow reasoning."""
    if isinstance(content, list):
        content = "".join(p.get("text", "") for p in content if p.get("type") == "text")
    text = _REASONING.sub("", content if isinstance(content, str) else "")
    return text.encode("utf-8", "replace").decode().strip()


def _redacted(message: str, key: str | None) -> str:
    """Some providers echo the key in their errors, which go to the journal."""
    secret = re.compile(r"KEY|TOKEN|SECRET")
    for value in (key, *(value for name, value in os.environ.items() if secret.search(name))):
        if value and len(value) >= 8:
            message = message.replace(value, "[redacted]")
    return message
