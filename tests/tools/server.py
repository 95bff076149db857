"""A scripted chat endpoint on loopback. It is as strict as OpenAI's, and streams in the smallest pieces."""

import json
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, zip_longest

_ids = count()


def say(text, finish_reason="stop"):
    return {"content": text, "finish_reason": finish_reason}


def call(name, arguments=None, **values):
    arguments = json.dumps(values, ensure_ascii=False) if arguments is None else arguments
    return {
        "id": f"call_{next(_ids)}",
        "type": "function",
        "function": {"name": name, "arguments": arguments},
    }


def calls(*made, text=None):
    return {"content": text, "tool_calls": list(made), "finish_reason": "tool_calls"}


def raw(body, status=200, kind="application/json"):
    return {"raw": (status, kind, body if isinstance(body, str) else json.dumps(body))}


def events(*deltas, finish_reason="stop"):
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish_reason}]})
    return raw("".join(f"data: {json.dumps(each)}\n\n" for each in chunks), kind="text/event-stream")


def fault_in(request, own_fields=()):
    waiting = []
    for message in request["messages"]:
        if message["role"] == "tool":
            if message.get("tool_call_id") not in waiting:
                return "a tool message answers no call"
            waiting.remove(message["tool_call_id"])
        elif waiting:
            break
        else:
            waiting = [each["id"] for each in message.get("tool_calls", [])]
            if not all(waiting) or len(set(waiting)) < len(waiting):
                return "call ids must be given, and distinct"
        if message.keys() - {"role", "content", "tool_calls", "tool_call_id", *own_fields}:
            return "a message has an unknown field"
        for each in message.get("tool_calls", []):
            if each.keys() - {"id", "type", "function", *own_fields}:
                return "a call has an unknown field"
            try:
                json.loads(each["function"]["arguments"])
            except ValueError:
                return "a call's arguments are not JSON"
    if waiting:
        return f"unanswered calls: {waiting}"
    if request.get("tools") == [] or ("tool_choice" in request and "tools" not in request):
        return "tool_choice needs tools, and tools must not be empty"
    if not all(re.fullmatch(r"[\w-]{1,64}", each["function"]["name"]) for each in request.get("tools", [])):
        return "bad tool name"
    return None


class Model(ThreadingHTTPServer):
    """Gives the replies of `script` in turn, or those of `respond(request)`. A request has its `key`."""

    request_queue_size = 256
    own_fields = ()  # which this provider takes back, beyond OpenAI's

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script, self.requests = [], []
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()

    def respond(self, request):
        return self.script.pop(0)

    def told(self):
        """The tools' results in the last request."""
        return [each["content"] for each in self.requests[-1]["messages"] if each["role"] == "tool"]

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request["key"] = self.headers.get("Authorization", "").removeprefix("Bearer ")
        self.server.requests.append(request)
        fault = (
            fault_in(request, self.server.own_fields)
            if self.path == "/v1/chat/completions"
            else "no such route"
        )
        reply = raw({"error": {"message": fault}}, 400) if fault else self.server.respond(request)
        if "raw" in reply:
            status, kind, body = reply["raw"]
            self._send(status, kind, [body.encode()])
        elif request.get("stream"):
            self._send(200, "text/event-stream", _fragments(reply))
        else:
            message = {
                "role": "assistant",
                "content": reply["content"],
                "tool_calls": reply.get("tool_calls"),
            }
            choice = {"index": 0, "message": message, "finish_reason": reply["finish_reason"]}
            self._send(200, "application/json", [json.dumps({"choices": [choice], "usage": _USAGE}).encode()])

    def _send(self, status, kind, pieces):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Transfer-Encoding", "chunked")
        self.send_header("Retry-After", "0")
        self.end_headers()
        for piece in filter(None, pieces):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")


_USAGE = {"prompt_tokens": 10, "completion_tokens": 3}


def _fragments(reply):
    """Three characters an event, calls interleaved, and each event cut in two, inside a character if any."""
    for chunk in _chunks(reply):
        event = f"data: {json.dumps(chunk, ensure_ascii=False)}\n\n".encode()
        cut = next((at + 1 for at, byte in enumerate(event) if byte > 127), len(event) - 1)
        yield from (event[:cut], event[cut:])
    yield b"data: [DONE]\n\n"


def _chunks(reply):
    def pieces(text):
        return [text[at : at + 3] for at in range(0, len(text), 3)]

    def chunk(delta, finish_reason=None):
        return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    yield {"choices": []}
    yield from (chunk({"content": piece}) for piece in pieces(reply["content"] or ""))
    reply.get("before_the_end", lambda: None)()
    by_call = [
        [{"index": index, "id": each["id"], "function": {"name": each["function"]["name"]}}]
        + [{"index": index, "function": {"arguments": p}} for p in pieces(each["function"]["arguments"])]
        for index, each in enumerate(reply.get("tool_calls", []))
    ]
    for fragments in zip_longest(*by_call):
        yield from (chunk({"tool_calls": [fragment]}) for fragment in filter(None, fragments))
    yield chunk({}, reply["finish_reason"])
    yield {"choices": [], "usage": _USAGE}
