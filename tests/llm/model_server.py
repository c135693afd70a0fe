"""A local server that answers as OpenAI, Anthropic and Gemini do, and fails on demand."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-the-right-key"
SIGNATURE = "c2lnbmVk"


def answer(path, text):
    if "generateContent" in path:
        content = {"role": "model", "parts": [{"text": text}]}
        usage = {"promptTokenCount": 7, "candidatesTokenCount": 3, "totalTokenCount": 10}
        candidates = [{"content": content, "finishReason": "STOP"}]
        return {"candidates": candidates, "usageMetadata": usage, "modelVersion": "served-1"}
    common = {"id": "1", "model": "served-1"}
    if path.endswith("/messages"):
        said = {"role": "assistant", "content": [{"type": "text", "text": text}]}
        usage = {"input_tokens": 7, "output_tokens": 3}
        return common | said | {"type": "message", "stop_reason": "end_turn", "usage": usage}
    choice = {
        "index": 0,
        "finish_reason": "stop",
        "message": {"role": "assistant", "content": text},
    }
    usage = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}
    return common | {"object": "chat.completion", "created": 1, "choices": [choice], "usage": usage}


def completion(content, finish_reason="stop", prompt_tokens=7, **message):
    """A status and a body in OpenAI's style."""
    body = answer("", content)
    body["choices"][0]["message"] |= message
    body["choices"][0]["finish_reason"] = finish_reason
    body["usage"] |= {"prompt_tokens": prompt_tokens, "total_tokens": prompt_tokens + 3}
    return 200, body


def tool_calls(path, *calls):
    """A body that calls tools. Each call is a name and its arguments."""
    body, numbered = answer(path, None), [(f"id{n}", *call) for n, call in enumerate(calls)]
    if "generateContent" in path:
        body["candidates"][0]["content"]["parts"] = [
            {"functionCall": {"name": name, "args": given}, "thoughtSignature": SIGNATURE}
            for _, name, given in numbered
        ]
    elif path.endswith("/messages"):
        uses = [{"type": "tool_use", "id": i, "name": n, "input": a} for i, n, a in numbered]
        thought = {"type": "thinking", "thinking": "Hm.", "signature": SIGNATURE}
        body |= {"content": [thought, *uses], "stop_reason": "tool_use"}
    else:
        written = [(i, n, a if isinstance(a, str) else json.dumps(a)) for i, n, a in numbered]
        body["choices"][0]["finish_reason"] = "tool_calls"
        body["choices"][0]["message"]["tool_calls"] = [
            {"id": i, "type": "function", "function": {"name": n, "arguments": a}}
            for i, n, a in written
        ]
    return body


def says(server, *turns):
    """Have the server give these turns, then the last for ever: texts, or lists of tool calls."""
    left = list(turns)

    def script(body):
        turn, path = left.pop(0) if len(left) > 1 else left[0], server.requests[-1][1]
        if isinstance(turn, tuple):  # A status and a body.
            return turn
        return 200, answer(path, turn) if isinstance(turn, str) else tool_calls(path, *turn)

    server.script = script


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.requests.append((time.monotonic(), self.path, body))
            fault = server.faults.pop(0) if server.faults else None
            server.busy += 1
            server.most_busy = max(server.most_busy, server.busy)
        time.sleep(server.delay_s)
        with server.lock:
            server.busy -= 1
        names = ("Authorization", "X-Api-Key", "X-Goog-Api-Key")
        given = next(filter(None, map(self.headers.get, names)), "").removeprefix("Bearer ")
        if given != KEY:
            self.send(401, {"error": {"code": 401, "message": f"Incorrect key: {given}"}})
        elif scripted := server.script(body):
            self.send(*scripted)
        elif fault != "drop":
            problem = {"error": {"code": fault, "message": "try later"}}
            self.send(fault or 200, problem if fault else answer(self.path, server.text))

    def send(self, status, body):
        content = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        if status == 429:
            self.send_header("Retry-After", "1")
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@contextmanager
def model_server(text="hello"):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        vars(server).update(requests=[], faults=[], busy=0, most_busy=0, delay_s=0, text=text)
        # Given a request's body, it may return the status and the body to answer with.
        server.script = lambda body: None
        server.lock, server.url = threading.Lock(), f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
