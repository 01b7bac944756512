"""Each protocol, spoken by its vendor's client, on each kind of upstream model."""

import json

import pytest
from pydantic import BaseModel

from harnessopt.core.nouns import count_trace
from harnessopt.evaluate.trimming import trimmed
from harnessopt.models.base import Reply
from harnessopt.models.embedded.model import Engine
from harnessopt.runtimes.gateway.transcript import UNANSWERED
from tests.support.gateways import BODIES, HELLO, KEY, SCHEMA, UPSTREAMS, upstream
from tests.support.scripted import Response, question_of, results_of, system_of, tools_of

IMAGE = "iVBORw0KGgo="
LONG = "é😀\n" * 1500  # several deltas


def chat_agent(rig, stream):
    tools = [
        {"type": "function", "function": {"name": "read", "parameters": SCHEMA, "strict": True}}
    ]
    messages, client = [{"role": "developer", "content": "Be brief."}, *HELLO], rig.openai
    while True:
        asked = {"model": "other", "messages": messages, "tools": tools}
        if stream:
            with client.chat.completions.stream(
                **asked, stream_options={"include_usage": True}
            ) as s:
                reply = s.get_final_completion()
        else:
            reply = client.chat.completions.create(**asked)
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content, reply.usage.completion_tokens
        messages.append(message.model_dump())
        for call in message.tool_calls:
            result = "text of " + json.loads(call.function.arguments)["path"]
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def messages_agent(rig, stream):
    asked = {"model": "other", "max_tokens": 4000, "system": "Be brief.", "messages": [*HELLO]}
    asked["tools"], client = [{"name": "read", "input_schema": SCHEMA}], rig.anthropic
    while True:
        if stream:
            with client.messages.stream(**asked) as events:
                reply = events.get_final_message()
        else:
            reply = client.messages.create(**asked)
        if reply.stop_reason != "tool_use":
            return reply.content[0].text, reply.usage.output_tokens
        results = [
            {"type": "tool_result", "tool_use_id": b.id, "content": f"text of {b.input['path']}"}
            for b in reply.content
            if b.type == "tool_use"
        ]
        asked["messages"].append({"role": "assistant", "content": reply.content})
        asked["messages"].append({"role": "user", "content": results})


def responses_agent(rig, stream):
    asked = {"model": "other", "instructions": "Be brief.", "input": "hello"}
    asked["tools"], client = (
        [{"type": "function", "name": "read", "parameters": SCHEMA}],
        rig.openai,
    )
    while True:
        if stream:
            with client.responses.stream(**asked) as events:
                deltas = [e.delta for e in events if e.type == "response.output_text.delta"]
                reply = events.get_final_response()
            assert "".join(deltas) == reply.output_text
        else:
            reply = client.responses.create(**asked)
        if not (calls := [item for item in reply.output if item.type == "function_call"]):
            return reply.output_text, reply.usage.output_tokens
        asked["previous_response_id"] = reply.id
        asked["input"] = [
            {"type": "function_call_output", "call_id": call.call_id}
            | {"output": "text of " + json.loads(call.arguments)["path"]}
            for call in calls
        ]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("protocol", UPSTREAMS)
@pytest.mark.parametrize("agent", [chat_agent, messages_agent, responses_agent])
def test_any_agent_uses_tools_on_any_model(rig, agent, protocol, stream):
    calls = [("read", {"path": "a.txt"}), ("read", {"path": "b.txt"})]
    replies = iter([Response("Looking.", tool_calls=calls), LONG])
    upstream(rig, protocol).server.script = lambda request: next(replies)
    assert agent(rig, stream) == (LONG, 200)
    assert rig.gateway.last_text == LONG
    assert rig.sent["model"] == UPSTREAMS[protocol].split("/")[-1]
    assert protocol in rig.sent["path"] and KEY in str(rig.sent["headers"])
    sent = json.dumps(rig.sent)
    assert all(text in sent for text in ("Be brief.", "Looking.", "text of a.txt", "text of b.txt"))
    assert rig.gateway.token not in sent
    assert rig.meter.cost == pytest.approx(rig.server.spent)
    context = {"kind": "context", "system": "Be brief.", "tools": ["read"]}
    assert context.items() <= rig.trace[0].items()
    assert rig.trace[0]["schemas"][0]["parameters"]["properties"] == SCHEMA["properties"]
    assert [event["kind"] for event in rig.trace[1:]] == ["reply", "tool", "tool", "reply"]
    assert rig.events("tool")[1] == {
        "kind": "tool",
        "name": "read",
        "arguments": {"path": "b.txt"},
        "observation": "text of b.txt",
    }


def test_structured_output_and_options_are_passed_on(rig):
    class Answer(BaseModel):
        n: int

    rig.start({"temperature": 0.25}).server.script = lambda request: '{"n": 7}'
    asked = {"model": "x", "messages": HELLO, "stop": "END", "temperature": 1, "seed": 3}
    reply = rig.openai.chat.completions.parse(**asked, response_format=Answer, max_tokens=50)
    assert reply.choices[0].message.parsed.n == 7
    wanted = {"stop": ["END"], "temperature": 0.25, "seed": 3, "max_tokens": 50}
    assert {key: rig.sent[key] for key in wanted} == wanted
    assert (
        rig.openai.responses.parse(model="x", input="n?", text_format=Answer).output_parsed.n == 7
    )
    asked = {"model": "x", "messages": HELLO, "max_tokens": 9}
    assert rig.anthropic.messages.parse(**asked, output_format=Answer).parsed_output.n == 7
    shapes = [
        request["response_format"]["json_schema"]["schema"] for request in rig.server.requests
    ]
    assert [shape["required"] for shape in shapes] == [["n"]] * 3
    choice = {"type": "tool", "name": "read", "disable_parallel_tool_use": True}
    rig.post("messages", tools=[{"name": "read", "input_schema": SCHEMA}], tool_choice=choice)
    assert rig.sent["tool_choice"] == {"type": "function", "function": {"name": "read"}}
    assert rig.sent["parallel_tool_calls"] is False


def test_a_cut_reply_says_so_in_each_protocol(rig):
    rig.start().server.script = lambda request: Response(" <thinking>half", finish="length")
    (choice,) = rig.post("chat/completions").json()["choices"]
    assert (choice["finish_reason"], choice["message"]["content"]) == ("length", " <thinking>half")
    assert rig.post("messages").json()["stop_reason"] == "max_tokens"
    assert rig.post("responses").json()["incomplete_details"] == {"reason": "max_output_tokens"}
    assert all(event["truncated"] for event in rig.events("reply"))


def test_codexs_kinds_of_tool_work_on_a_chat_model(rig):
    close = {"type": "function", "name": "close", "parameters": SCHEMA}
    tools = [
        {
            "type": "custom",
            "name": "patch",
            "format": {"type": "grammar", "definition": "start: X"},
        },
        {"type": "namespace", "name": "team", "tools": [close]},
        {"type": "tool_search", "execution": "client", "parameters": SCHEMA},
        {"type": "web_search"},
    ]
    calls = [("patch", {"input": "*** Begin"}), ("team__close", {}), ("tool_search", {"q": "x"})]
    rig.start().server.script = lambda request: Response(None, tool_calls=calls)
    patch, closing, search = output = rig.post("responses", tools=tools).json()["output"]
    assert tools_of(rig.sent) == ["patch", "team__close", "tool_search"]
    assert "start: X" in rig.sent["tools"][0]["function"]["description"]
    assert (patch["type"], patch["input"]) == ("custom_tool_call", "*** Begin")
    assert (closing["namespace"], closing["name"]) == ("team", "close")
    assert (search["type"], search["arguments"]) == ("tool_search_call", {"q": "x"})
    results = [
        {"type": "custom_tool_call_output", "call_id": patch["call_id"], "output": "done"},
        {"type": "function_call_output", "call_id": closing["call_id"], "output": "closed"},
        {"type": "tool_search_output", "call_id": search["call_id"], "tools": [close]},
    ]
    rig.post("responses", tools=tools, input=[*HELLO, *output, *results])
    assert [call["function"]["name"] for call in rig.sent["messages"][1]["tool_calls"]] == [
        name for name, _ in calls
    ]
    assert results_of(rig.sent) == ["done", "closed", "Tools found: close"]
    assert tools_of(rig.sent)[-1] == "close"


def test_anthropics_caching_and_thinking_survive_and_are_priced(rig):
    thought = {"type": "thinking", "thinking": "hmm", "signature": "signed"}
    usage = {"input_tokens": 10, "cache_read_input_tokens": 100, "output_tokens": 5}
    usage |= {
        "cache_creation_input_tokens": 60,
        "cache_creation": {"ephemeral_5m_input_tokens": 20},
    }
    usage["cache_creation"]["ephemeral_1h_input_tokens"] = 40
    body = {"content": [thought, {"type": "text", "text": "hi"}], "usage": usage}
    upstream(rig, "messages", name="anthropic/claude-sonnet-4-6", price=None, max_tokens=4000)
    rig.server.script = lambda request: Response(body=body)
    system = [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}]
    history = [*HELLO, {"role": "assistant", "content": body["content"]}, *HELLO]
    asked = {"model": "x", "max_tokens": 9000, "system": system, "messages": history}
    asked |= {"thinking": {"type": "enabled", "budget_tokens": 8000}, "betas": ["a-beta"]}
    with rig.anthropic.beta.messages.stream(**asked) as events:
        reply = events.get_final_message()
    assert reply.content[0].model_dump(exclude_none=True) == thought
    assert reply.usage.cache_read_input_tokens == 100
    assert (rig.sent["system"], rig.sent["messages"]) == (system, history)
    assert (rig.sent["max_tokens"], rig.sent["thinking"]["budget_tokens"]) == (4000, 3000)
    assert rig.sent["headers"]["anthropic-beta"] == "a-beta"
    assert rig.meter.cost == pytest.approx((10 * 3 + 100 * 0.3 + 20 * 3.75 + 40 * 6 + 5 * 15) / 1e6)
    relayed = rig.meter.cost
    rig.rollout("translated").post(
        "chat/completions", messages=[{"role": "user", "content": system}]
    )
    assert rig.sent["messages"][0]["content"] == system
    assert rig.meter.cost == pytest.approx(relayed)

    upstream(rig, "messages").rollout("second").post("messages", **asked)  # with the user's price
    assert rig.meter.cost == pytest.approx((110 + 20 * 1.25 + 40 * 2 + 5 * 2) / 1e6)
    assert "thinking" not in rig.sent  # no budget fits in 200 tokens


def test_openais_reasoning_and_custom_tools_survive_and_are_priced(rig):
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
    call = {"type": "custom_tool_call", "id": "ct_1", "call_id": "c", "name": "patch", "input": "*"}
    usage = {"input_tokens": 100, "input_tokens_details": {"cached_tokens": 80}, "output_tokens": 5}
    upstream(rig, "responses", name="openai/responses/gpt-5", price=None)
    rig.server.script = lambda request: Response(body={"output": [thought, call], "usage": usage})
    tools = [{"type": "custom", "name": "patch"}]
    asked = {"model": "x", "input": [*HELLO, thought], "tools": [*tools, {"type": "web_search"}]}
    events = list(rig.openai.responses.create(**asked, prompt_cache_key="k", stream=True))
    done = [e.item.model_dump(exclude_none=True) for e in events if e.type.endswith("item.done")]
    assert done == [thought, call] and events[-1].type == "response.completed"
    assert [event.sequence_number for event in events] == list(range(len(events)))
    wanted = {"input": asked["input"], "tools": tools, "prompt_cache_key": "k", "store": False}
    assert {key: rig.sent[key] for key in wanted} == wanted
    assert rig.meter.cost == pytest.approx((20 * 1.25 + 80 * 0.125 + 5 * 10) / 1e6)
    assert rig.events("tool")[0]["arguments"] == {"input": "*"}


def test_our_effort_wins_in_each_protocol(rig):
    upstream(rig, "messages", name="anthropic/claude-sonnet-4-6", reasoning_effort="low")
    rig.post("messages", output_config={"effort": "max"})
    assert rig.sent["output_config"] == {"effort": "low"}
    upstream(rig, "responses", name="openai/responses/gpt-5", reasoning_effort="low")
    rig.post("responses", reasoning={"effort": "high", "summary": "auto"})
    assert rig.sent["reasoning"] == {"effort": "low", "summary": "auto"}
    upstream(rig, "chat", name="openai/gpt-5", reasoning_effort="low")
    rig.post("chat/completions", reasoning_effort="high")
    assert rig.sent["reasoning_effort"] == "low"


def test_a_chat_server_gets_plain_text_and_its_own_reasoning_back(rig):
    call = {"id": "same", "type": "function", "function": {"name": "read", "arguments": "{}"}}
    extra = {"tool_calls": [call, call], "reasoning_content": "because"}
    rig.start().server.script = lambda request: Response(None, extra=extra)
    uses = rig.post("messages").json()["content"]
    image = {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": IMAGE},
    }
    results = [
        {"type": "tool_result", "tool_use_id": use["id"], "content": [image]} for use in uses
    ]
    system = [{"type": "text", "text": t, "cache_control": {"type": "ephemeral"}} for t in "ab"]
    turns = [{"role": "assistant", "content": uses}, {"role": "user", "content": results}]
    rig.post(
        "messages", system=system, messages=[*HELLO, *turns, {"role": "system", "content": "c"}]
    )
    sent = rig.sent["messages"]
    assert uses[0]["id"] != uses[1]["id"]
    assert [m["role"] for m in sent] == [
        "system",
        "user",
        "assistant",
        "tool",
        "tool",
        "user",
        "user",
    ]
    assert (sent[0]["content"], sent[2]["reasoning_content"]) == ("a\n\nb", "because")
    assert [part["image_url"]["url"] for part in sent[5]["content"]] == [
        f"data:image/png;base64,{IMAGE}"
    ] * 2


@pytest.mark.parametrize("agent", [chat_agent, messages_agent, responses_agent])
def test_a_model_without_function_calling_calls_tools_in_text(rig, agent):
    replies = iter(['```json\n{"tool": "read", "arguments": {"path": "a.txt"}}\n```', "done"])
    rig.start({"tool_calls": "text"}).server.script = lambda request: next(replies)
    assert agent(rig, stream=True)[0] == "done"
    assert "tools" not in rig.sent and '"name": "read"' in system_of(rig.sent)
    assert question_of(rig.sent).endswith("text of a.txt")


def test_the_embedded_model_is_given_text_alone(rig, monkeypatch):
    def generate(_, request, limit, temperature, seconds):
        return Reply(f"{request.messages} {limit} END more", False, 1, 1, 0)

    monkeypatch.setattr(Engine, "generate", generate)
    parts = [
        {"type": "text", "text": "a"},
        {"type": "image_url", "image_url": "data:image/png;base64,"},
    ]
    rig.start({"name": "local/tiny"})
    rig.post(
        "chat/completions", messages=[{"role": "user", "content": parts}], stop="END", max_tokens=9
    )
    assert rig.gateway.last_text == str([{"role": "user", "content": "a\n\n[an image]"}]) + " 9 "


def test_the_trace_marks_invalid_and_unanswered_calls_and_stays_small(rig):
    calls = [("read", {"path": "x" * 50_000}), ("read", "{broken"), ("nope", {}), ("read", {})]
    rig.start().server.script = lambda request: Response(tool_calls=calls)
    tools, history = [{"name": "read", "input_schema": SCHEMA}], [*HELLO]
    for _ in range(5):
        uses = rig.post("messages", tools=tools, messages=history).json()["content"]
        results = [
            {"type": "tool_result", "tool_use_id": u["id"], "content": "y" * 50_000} for u in uses
        ]
        results[3]["is_error"] = True
        history += [{"role": "assistant", "content": uses}, {"role": "user", "content": results}]
    assert uses[1]["input"] == {"unparsed_arguments": "{broken"}
    assert [e.get("invalid") for e in rig.events("tool")[:4]] == [None, True, True, True]
    assert [e["observation"] for e in rig.events("tool")[-4:]] == [UNANSWERED] * 4
    assert count_trace(rig.trace)["steps"] == 5
    assert len(json.dumps(trimmed(rig.trace, "validation"))) < 100_000
    assert 490_000 < len(json.dumps(trimmed(rig.trace, "train"))) < 510_000
    sizes = [len(json.dumps(event.data)) for event in rig.journal.events("settled")]
    assert max(sizes) - min(sizes) < 200


def test_embeddings_are_metered_and_never_free_by_default(rig):
    rig.start()
    refused = rig.post("embeddings", model="my-embedder", input="abc")
    assert refused.status_code == 400 and "embedding_model:" in refused.text
    assert not rig.server.requests and "no price" in rig.events("refused")[0]["reason"]
    reply = rig.openai.embeddings.create(model="text-embedding-3-small", input=["abc", "de"])
    assert [row.embedding for row in reply.data] == [[3, 0.5], [2, 0.5]]
    assert rig.meter.cost == pytest.approx(5 * 0.02 / 1e6) and rig.reserved() >= rig.meter.cost

    own = {"name": "e", "api_base": rig.server.url, "price": {"input": 3, "output": 0}}
    rig.start(embedding_model=own, max_steps=0)
    reply = rig.post("embeddings", model="any", input=[1, 2, 3, 4]).json()
    assert (reply["data"][0]["embedding"], rig.sent["model"]) == ([4, 0.5], "e")
    assert rig.meter.cost == pytest.approx(12 / 1e6)


def test_listing_counting_and_probing_are_free(rig):
    rig.start()
    assert [model.id for model in rig.openai.models.list()] == ["openai/m"]
    assert rig.anthropic.models.retrieve("x").display_name == "openai/m"
    long = [{"role": "user", "content": "word " * 1000}]
    assert 1000 <= rig.anthropic.messages.count_tokens(model="x", messages=long).input_tokens < 1500
    assert rig.http.head(f"{rig.gateway.url}/api/hello").status_code == 200
    assert rig.meter.calls == 0


def test_a_resumed_rollout_replays_its_replies(rig):
    upstream(rig, "messages").server.script = lambda request: Response(tool_calls=[("read", {})])
    first = [rig.post(path).status_code for path in BODIES], rig.trace, rig.meter.cost
    rig.rollout("first")
    assert ([rig.post(path).status_code for path in BODIES], rig.trace, rig.meter.cost) == first
    assert len(rig.server.requests) == 3
