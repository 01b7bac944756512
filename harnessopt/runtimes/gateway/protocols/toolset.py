"""The tools of a Responses request as plain functions, and calls of those as Responses items."""

from collections.abc import Mapping

from harnessopt.models.hosted.answers import function_name
from harnessopt.runtimes.gateway.protocols.exchange import (
    Json,
    function,
    new_id,
    objects,
    optional,
    parsed_arguments,
    required,
)

_FREEFORM = {
    "type": "object",
    "properties": {"input": {"type": "string", "description": "The tool's whole input, as text."}},
    "required": ["input"],
}


class Toolset:
    def __init__(self) -> None:
        self._tools: dict[str, Json] = {}

    def add(self, holder: Json, namespace: str | None = None) -> list[Json]:
        """Add the tools in `holder`, and return them less those that the provider runs."""
        kept = []
        for tool in objects(holder, "tools"):
            kind = required(tool, "type", str)
            if kind == "namespace":
                kept.append(tool | {"tools": self.add(tool, required(tool, "name", str))})
            elif kind in ("function", "custom") or (
                kind == "tool_search" and tool.get("execution") == "client"
            ):
                name = kind if kind == "tool_search" else required(tool, "name", str)
                placed = tool | {"name": name, "namespace": namespace}
                self._tools[function_name(placed)] = placed
                kept.append(tool)
        return kept

    def functions(self) -> list[Json]:
        return [_function(name, tool) for name, tool in self._tools.items()]

    def item(self, call: Mapping[str, str]) -> Json:
        """A call of one of the functions, as the item that its tool's kind needs."""
        tool = self._tools.get(call["name"], {"type": "function", "name": call["name"]})
        item = {"call_id": call["id"], "status": "completed"}
        given = parsed_arguments(call["arguments"]) or {}
        if tool["type"] == "tool_search":
            search = {"type": "tool_search_call", "execution": "client", "arguments": given}
            return item | search | {"id": new_id("tsc_")}
        item |= {key: tool[key] for key in ("name", "namespace") if tool.get(key)}
        if tool["type"] == "custom":
            text = given["input"] if isinstance(given.get("input"), str) else call["arguments"]
            return item | {"type": "custom_tool_call", "id": new_id("ctc_"), "input": text}
        arguments = call["arguments"] or "{}"
        return item | {"type": "function_call", "id": new_id("fc_"), "arguments": arguments}


def _function(name: str, tool: Json) -> Json:
    if tool["type"] != "custom":
        return function(name, tool, optional(tool, "parameters", dict))
    description = f"{tool.get('description') or ''}\n\nGive the tool's text as `input`."
    if grammar := (optional(tool, "format", dict) or {}).get("definition"):
        description += f" It must follow this grammar:\n{grammar}"
    return function(name, {"description": description.strip()}, _FREEFORM)
