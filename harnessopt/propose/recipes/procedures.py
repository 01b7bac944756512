"""Makes the call that worked before, in the situations that procedures.json lists.

A situation is the task and the last result, where <1> stands for the same words throughout.
"""

import json
import re
from pathlib import Path
from typing import Any

SLOT = re.compile(r"<(\d)>")


def bind(template: str, text: str) -> dict[str, str] | None:
    """What each slot stands for, if the text fits the template."""
    pattern = ""
    for number, piece in enumerate(SLOT.split(template)):
        if number % 2 == 0:
            pattern += re.escape(piece)
        elif f"(?P<s{piece}>" in pattern:
            pattern += f"(?P=s{piece})"
        else:
            pattern += rf"(?P<s{piece}>(?:[^\s.,]|[.,](?=\w))+(?: [^\s.,]+){{0,2}}?)"
    if not (found := re.fullmatch(pattern, text)):
        return None
    slots = {name[1:]: value for name, value in found.groupdict().items()}
    return slots if len(set(slots.values())) == len(slots) else None


def call_for(rule: dict[str, Any], task: str, result: str) -> dict[str, Any] | None:
    if (slots := bind(f"{rule['task']}\n\n{rule['after']}", f"{task}\n\n{result}")) is None:
        return None
    filled = {k: SLOT.sub(lambda slot: slots[slot[1]], v) for k, v in rule["arguments"].items()}
    return {"name": rule["name"], "arguments": filled}


def before_tool(event: dict[str, Any]) -> dict[str, Any] | None:
    rules = json.loads(Path(__file__).with_suffix(".json").read_bytes())["rules"]
    calls = (call_for(rule, event["task"], event["state"].get("result", "")) for rule in rules)
    return next(filter(None, calls), None)


def after_tool(event: dict[str, Any]) -> None:
    if not (event["invalid"] or event["denied"]):
        event["state"]["result"] = event["observation"]
