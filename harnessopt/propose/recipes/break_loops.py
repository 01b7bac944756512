"""Tells the agent when a call gives the same result as before."""

from typing import Any


def after_tool(event: dict[str, Any]) -> None:
    made = [event["name"], event["arguments"], event["observation"]]
    if made == event["state"].get("last"):
        event["observation"] += "\nThat call gave the same result before. Try something else."
    event["state"]["last"] = made
