"""The native agent: the context components, then the task, in one model call."""

from typing import Any

from harnessopt.core.config import RuntimeConfig
from harnessopt.core.nouns import Message, as_messages, input_text
from harnessopt.envs.box import Confinement
from harnessopt.harness import content
from harnessopt.harness.snapshot import Harness
from harnessopt.models.base import Caller, Request
from harnessopt.runtimes.base import Agent, Outcome
from harnessopt.runtimes.retrieval import Index


def _documents(harness: Harness) -> list[str]:
    """The files of the system message, in their order."""
    notes = [path for path in harness.paths("memory") if path.lower().endswith(".md")]
    skills = [path for path in harness.paths("skills") if path.lower().endswith("/skill.md")]
    return [*harness.paths("system_prompt"), *harness.paths("guardrails"), *notes, *skills]


def _source(path: str, first: int, last: int) -> dict[str, Any]:
    return {"file": path, "lines": [first, last]}


class Native:
    def __init__(
        self, settings: RuntimeConfig | None = None, confinement: Confinement | None = None
    ) -> None:
        self._settings, self._confinement = settings, confinement

    def reads(self, harness: Harness) -> list[str]:
        structured = (content.EXAMPLES, content.RETRIEVAL)
        return _documents(harness) + [
            p for n in structured for p in content.memory_files(harness, n)
        ]

    def load(self, harness: Harness) -> Agent:
        return _NativeAgent(harness)


class _NativeAgent:
    def __init__(self, harness: Harness) -> None:
        self._sections: list[str] = []
        self._sources: list[dict[str, Any]] = []
        for path in _documents(harness):
            text = harness.text(path).rstrip()
            if not text:
                continue
            self._sources.append(_source(path, 1, text.count("\n") + 1))
            if harness.layout.component_of(path) == "skills":
                settings, body = content.split_frontmatter(text)
                name = settings.get("name") or path.split("/")[-2]
                text = f"## Skill: {name}\n{settings.get('description') or ''}\n\n{body.strip()}"
            self._sections.append(text.strip())
        self._examples = content.read_examples(harness)
        retrieval = content.read_retrieval(harness)
        self._k = retrieval.k
        texts = [input_text(example.input) for example in self._examples]
        self._index = Index(texts) if retrieval.policy == "nearest" else None

    def __call__(self, given: str | list[Message], caller: Caller) -> Outcome:
        examples = self._examples
        if self._index:  # the nearest goes last, where a model weighs it most
            examples = [
                examples[n] for n in reversed(self._index.nearest(input_text(given), self._k))
            ]
        own = [m["content"] for m in as_messages(given) if m["role"] == "system"]
        system = "\n\n".join(self._sections + own)
        messages = [{"role": "system", "content": system}] if system else []
        shared = len(messages)
        for example in examples:
            messages += [*_turns(example.input), {"role": "assistant", "content": example.output}]
        shared = 0 if own else shared if self._index else len(messages)
        reply = caller.ask("agent", Request(messages + _turns(given), shared))

        sources = self._sources + [_source(e.path, e.line, e.line) for e in examples]
        tokens = {"input_tokens": reply.input_tokens, "output_tokens": reply.output_tokens}
        trace: list[dict[str, Any]] = [
            {"kind": "context", "sources": sources},
            {"kind": "input", "messages": as_messages(given)},
            {"kind": "reply", "text": reply.text, "truncated": reply.truncated, **tokens},
        ]
        return Outcome(reply.text, trace, reply.truncated)


def _turns(given: str | list[Message]) -> list[Message]:
    return [message for message in as_messages(given) if message["role"] != "system"]
