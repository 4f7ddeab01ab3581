"""A real server in a temporary folder."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

import perpro

REPOSITORY = Path(__file__).resolve().parents[3]
PACKAGE = REPOSITORY / "clients" / "python"

MORE_TOOLS = """
[tools.brief]
scope = "orders:write"
risk = "write"
lease = "2s"
input_schema = '{"type": "object"}'

[tools.again]
scope = "orders:write"
risk = "write"
repeatable = true
input_schema = '{"type": "object"}'

[tools.changed]
scope = "orders:write"
risk = "read"
input_schema = '''
{"type": "object", "properties": {"value": {"type": "object", "properties": {
  "title": {"type": "string"}, "priority": {"default": 3}, "weight": {"default": 0.1},
  "price": {"default": 1.5}, "colour": {"default": "grey"}}}}}
'''

[tools.priced]
scope = "orders:write"
risk = "write"
output_schema = '{"type": "object", "required": ["price"]}'
input_schema = '''
{"type": "object", "$defs": {"line": {"type": "object", \
"properties": {"count": {"type": "integer", "default": 1}}}},
 "properties": {"price": {"type": "number"}, "serial": {"type": "integer"}, \
"note": {"type": "string"},
                "currency": {"type": "string", "default": "EUR"},
                "lines": {"type": "array", "items": {"$ref": "#/$defs/line"}}}}
'''
"""

WORKLOAD_ISSUER = """
[issuers.cluster]
issuer = "urn:test:cluster"
audience = ["perpro"]
issues = "agents"
jwks_file = "cluster-jwks.json"
"""


def server_binary():
    if not os.environ.get("PERPRO_BIN"):
        pytest.skip("PERPRO_BIN does not name a built server")
    return str(Path(os.environ["PERPRO_BIN"]).resolve())


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def docs_examples(heading):
    """The Python blocks of a section of docs/python.md."""
    page = (REPOSITORY / "docs/python.md").read_text()
    section = page.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"```python\n(.*?)```", section, re.DOTALL)


@contextmanager
def python(server, *arguments, **environment):
    """A Python process in the server's folder."""
    environment = server.environment | {"PYTHONPATH": str(PACKAGE / "src")} | environment
    command = [sys.executable, *arguments]
    with subprocess.Popen(
        command, cwd=server.folder, env=environment, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def listening(server, *arguments, port, **environment):
    """A Python process that has begun to serve on `port`. Yields its URL."""
    with python(server, *arguments, PERPRO_URL=server.url, **environment) as process:
        for _ in range(1200):
            assert process.poll() is None, "the process ended"
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.05)
        yield f"http://127.0.0.1:{port}"


def uvicorn(server, *arguments, **environment):
    port = free_port()
    command = ["-m", "uvicorn", "--port", str(port), "--log-level", "warning", *arguments]
    return listening(server, *command, port=port, **environment)


class Server:
    def __init__(self, folder):
        self.binary, self.folder = server_binary(), folder
        self.address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{self.address}"
        self.environment = {
            name: value for name, value in os.environ.items() if not name.startswith("PERPRO_")
        }
        self.run("init", ".", "--listen", self.address)

    def __enter__(self):
        with (self.folder / "server.log").open("a") as log:
            self.process = subprocess.Popen(
                [self.binary, "serve"],
                cwd=self.folder,
                env=self.environment,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        assert b"listening" in self.process.stdout.readline(), (
            self.folder / "server.log"
        ).read_text()
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.communicate()

    def edit(self, path, old, new):
        text = (self.folder / path).read_text()
        assert old in text
        (self.folder / path).write_text(text.replace(old, new, 1))

    def append(self, path, text):
        with (self.folder / path).open("a") as file:
            file.write(text)

    def run(self, *arguments, **environment):
        done = subprocess.run(
            [self.binary, *arguments],
            cwd=self.folder,
            env=self.environment | environment,
            capture_output=True,
        )
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode().strip()

    def secret(self, name):
        return (self.folder / "secrets" / name).read_text()

    def user_token(self, user="alice", *options):
        return self.run("dev-token", user, *options)

    def decide(self, verdict, approval_id):
        token = self.user_token("sam", "--group", "supervisors", "--approver")
        self.run("approvals", verdict, approval_id, PERPRO_APPROVER_TOKEN=token)

    def log(self, *filters):
        return [json.loads(line) for line in self.run("log", "--json", *filters).splitlines()]


def outcome_of(tool, call):
    """The call's result, or its problem's name."""
    try:
        return tool(call)
    except perpro.ProblemError as problem:
        return problem.name
