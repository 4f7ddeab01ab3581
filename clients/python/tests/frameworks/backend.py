"""A guarded orders backend over HTTP, which records its effects."""

import asyncio
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import perpro

TOOLS = """
[tools."prices.set"]
description = "Set a price."
scope = "orders:write"
risk = "write"
input_schema = '''
{"type": "object", "properties": {"price": {"type": "number", "minimum": 0.5},
 "config": {}, "runtime": {}, "run_manager": {}, "callbacks": {}, "self": {}, "ctx": {}}}
'''
"""


class Backend(ThreadingHTTPServer):
    def __init__(self, guard):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.effects = []
        self.calls = []
        self.before_reply = lambda: None
        self.tools = {
            name: guard.tool(name=name)(self._effect) for name in ("refund_order", "prices.set")
        }

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    @property
    def amounts(self):
        return [effect["amount"] for effect in self.effects]

    def send(self, call):
        """A transport that needs no socket."""
        self.calls.append(call)
        return self.tools[call.tool](call)

    async def send_async(self, call):
        return await asyncio.to_thread(self.send, call)

    def _effect(self, /, **arguments):
        self.effects.append(arguments)
        return arguments


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        call = perpro.Call(
            self.headers["Authorization"].removeprefix("Bearer "),
            self.rfile.read(int(self.headers["Content-Length"])),
            key=self.headers["Idempotency-Key"],
            tool=self.path.removeprefix("/"),
        )
        try:
            status, kind, body = 200, "application/json", perpro.to_json(self.server.send(call))
        except perpro.ProblemError as problem:
            status, kind, body = problem.status, "application/problem+json", problem.to_json()
        if self.server.before_reply() == "hang up":
            return
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *arguments):
        pass
