"""What the API raises and warns of, and which of an agent's exceptions are outages."""

import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.error import HTTPError

from harnessopt.core.errors import HarnessoptError, Interrupted

_FLAG = re.compile(r"(?<![\w-])--(max-(?:cost|calls|rollouts|minutes)|rounds|resume|seed|branch)\b")
_UNREACHABLE = (ConnectionError, TimeoutError, socket.gaierror)
_TRANSPORT = "TransportError"  # httpx's, by name, since importing httpx brings rich with it


class ModelError(HarnessoptError):
    """The model could not answer. Raised by an agent, it leaves the task unscored."""


class UnmeteredWarning(UserWarning):
    """An agent that is a function can call a model without our knowing."""


def in_python_terms(message: str) -> str:
    """Reword a message with arguments in place of the command line's flags."""
    message = message.replace("`harnessopt run --resume`", "`resume=True`")
    return _FLAG.sub(lambda flag: flag[1].replace("-", "_"), message)


@contextmanager
def our_errors() -> Iterator[None]:
    """Whatever the command line would report as a message leaves here as a `HarnessoptError`."""
    try:
        yield
    except HarnessoptError as error:
        error.args = (in_python_terms(str(error)),)
        raise
    except OSError as error:
        raise HarnessoptError(str(error)) from error
    except Interrupted:
        raise HarnessoptError("interrupted; finished rollouts are saved") from None


def is_outage(error: BaseException | None) -> bool:
    """Whether an agent's exception, or one behind it, is the fault of a service or the machine."""
    seen: list[BaseException] = []
    while error is not None and error not in seen:
        status = getattr(getattr(error, "response", None), "status_code", None)
        status = error.code if isinstance(error, HTTPError) else status
        status = getattr(error, "status_code", status)
        if isinstance(status, int) and (status in (401, 402, 408, 429) or status >= 500):
            return True
        kinds = [kind.__name__ for kind in type(error).__mro__]
        if isinstance(error, (ModelError, *_UNREACHABLE)) or _TRANSPORT in kinds:
            return True
        if isinstance(error, ModuleNotFoundError) and not seen:  # a caught one was optional
            return True
        seen.append(error)
        error = error.__cause__ or error.__context__
    return False
