"""A provider as a logged-in coding agent meets it: streaming, in each one's own protocol."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Provider(ThreadingHTTPServer):
    """`script` is given the request as JSON text. It returns the answer, a tool call as
    `(name, arguments)`, or a refusal as `(status, headers, body)`."""

    daemon_threads = True

    def __init__(self, script):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script, self.requests, self.tokens_out = script, [], 10
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """An agent that is stopped hangs up."""


def messages(reply, name, written):
    usage = {"input_tokens": 1000, "output_tokens": written}
    message = {"id": f"msg_{name}", "type": "message", "role": "assistant", "content": []}
    yield {"type": "message_start", "message": message | {"model": "m", "usage": usage}}
    if isinstance(reply, str):
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": reply}
    else:
        block = {"type": "tool_use", "id": f"toolu_{name}", "name": reply[0], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(reply[1])}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    reason = "end_turn" if isinstance(reply, str) else "tool_use"
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
    yield {"type": "message_stop"}


def responses(reply, name, written):
    if isinstance(reply, str):
        item = {"type": "message", "role": "assistant"}
        item["content"] = [{"type": "output_text", "text": reply}]
    else:
        item = {"type": "function_call", "call_id": f"call_{name}", "name": reply[0]}
        item["arguments"] = json.dumps(reply[1])
    usage = {"input_tokens": 1000, "output_tokens": written, "total_tokens": 1000 + written}
    yield {"type": "response.created", "response": {"id": name}}
    yield {"type": "response.output_item.done", "item": item | {"id": f"item_{name}"}}
    yield {"type": "response.completed", "response": {"id": name, "usage": usage}}


def completions(reply, name, written):
    delta, reason = {"content": reply}, "stop"
    if not isinstance(reply, str):
        function = {"name": reply[0], "arguments": json.dumps(reply[1])}
        call = {"index": 0, "id": f"call_{name}", "type": "function", "function": function}
        delta, reason = {"tool_calls": [call]}, "tool_calls"
    usage = {"prompt_tokens": 1000, "completion_tokens": written, "total_tokens": 1000 + written}
    yield {"id": name, "choices": [{"index": 0, "delta": delta | {"role": "assistant"}}]}
    yield {"id": name, "choices": [{"index": 0, "delta": {}, "finish_reason": reason}]} | {
        "usage": usage
    }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        text = self.rfile.read(int(self.headers["Content-Length"])).decode(errors="replace")
        protocols = {one.__name__: one for one in (messages, responses, completions)}
        if not (protocol := protocols.get(self.path.split("?")[0].split("/")[-1])):
            return self.send_error(404)
        request = {"key": self.headers["Authorization"], "headers": self.headers, "text": text}
        self.server.requests.append(request)
        reply = self.server.script(text)
        if isinstance(reply, tuple) and isinstance(reply[0], int):
            return self.send(reply[0], {"Content-Type": "application/json"} | reply[1], reply[2])
        events = protocol(reply, str(len(self.server.requests)), self.server.tokens_out)
        body = "".join(f"event: {e.get('type', '')}\ndata: {json.dumps(e)}\n\n" for e in events)
        return self.send(200, {"Content-Type": "text/event-stream"}, body)

    def send(self, status, headers, body):
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(data))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
