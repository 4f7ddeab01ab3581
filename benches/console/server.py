"""A perpro folder with 200 tools and 10 agents, its server, and a connection to it."""

import base64
import hashlib
import html
import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

Json = dict[str, Any]

BACKENDS = [f"backend{number}" for number in range(10)]
AGENTS = [f"agent{number}" for number in range(10)]
READS = [f"read{number}" for number in range(15)]
WRITES = [f"write{number}" for number in range(5)]
# The same in every folder, so that the recorded entries name the bundle that is loaded.
SECRETS = {party: secrets.token_urlsafe() for party in BACKENDS + AGENTS}
START_SECONDS = 60

TOOL = """
[tools.{name}]
scope = "tools"
risk = "{risk}"
log_arguments = "all"
input_schema = '''{{"type": "object", "required": ["id", "amount"],
  "properties": {{"id": {{"type": "string"}}, "amount": {{"type": "integer"}}}}}}'''
"""
POLICIES = """
@id("staff") permit (principal in Group::"support", action, resource);
@id("agents") permit (principal is Agent, action, resource);
@id("supervisors")
permit (principal in Group::"supervisors", action == Action::"approve", resource);
@id("large-needs-approval") forbid (principal is Agent, action in [WRITES], resource)
when { context.input.amount > 5000 } unless { context.approved };
@id("too-large") forbid (principal is Agent, action in [WRITES], resource)
when { context.input.amount > 100000 };
"""


class BenchmarkError(Exception):
    """The server failed, or answered wrongly."""


def wait_for(what: str, is_done: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not is_done():
        if time.monotonic() > deadline:
            raise BenchmarkError(f"gave up waiting for {what}")
        time.sleep(0.1)


def _secret_setting(party: str) -> str:
    return f'secret_sha256 = ["{hashlib.sha256(SECRETS[party].encode()).hexdigest()}"]\n'


class Server:
    def __init__(self, perpro: Path, folder: Path, ledger: str) -> None:
        self._perpro = perpro
        self._folder = folder
        self._cookies: dict[str, str] = {}
        # Nothing else is inherited, so that no setting of the caller's applies.
        self._environment = {"PATH": os.environ["PATH"], "PERPRO_LEDGER": ledger}
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.address = f"127.0.0.1:{listener.getsockname()[1]}"
        self._connection = HTTPConnection(self.address, timeout=START_SECONDS)

        folder.mkdir()
        self.run("init", ".", "--listen", self.address)
        self._write_bundle()
        settings = folder / "perpro.toml"
        # So that the oldest of 30 days' entries do not expire during the run.
        settings.write_text(f'log_retention = "60d"\n{settings.read_text()}')

    def _write_bundle(self) -> None:
        bundle = self._folder / "policies"
        shutil.rmtree(bundle)
        (bundle / "backends").mkdir(parents=True)
        tools = [TOOL.format(name=name, risk="read") for name in READS]
        tools += [TOOL.format(name=name, risk="write") for name in WRITES]
        for name in BACKENDS:
            (bundle / f"backends/{name}.toml").write_text(_secret_setting(name) + "".join(tools))
        reach = f'backends = {json.dumps(BACKENDS)}\nscopes = ["tools"]\n'
        agents = [f"[agents.{name}]\n{_secret_setting(name)}{reach}" for name in AGENTS]
        (bundle / "agents.toml").write_text("".join(agents))
        writes = [f'Action::"{backend}/{tool}"' for backend in BACKENDS for tool in WRITES]
        (bundle / "access.cedar").write_text(POLICIES.replace("WRITES", ", ".join(writes)))

    def turn_console_on(self) -> None:
        with (self._folder / "perpro.toml").open("a") as settings:
            settings.write('\n[console]\noperators = ["on-call"]\n')

    def run(self, *arguments: str) -> str:
        done = subprocess.run(
            [self._perpro, *arguments],
            cwd=self._folder,
            env=self._environment,
            capture_output=True,
            text=True,
            timeout=START_SECONDS,
            check=False,
        )
        if done.returncode != 0:
            raise BenchmarkError(f"perpro {arguments[0]} failed: {done.stderr}")
        return done.stdout.strip()

    @contextmanager
    def serving(self) -> Iterator[None]:
        log = self._folder / "server.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [self._perpro, "serve"],
                cwd=self._folder,
                env=self._environment,
                stdout=output,
                stderr=output,
            )

        def is_ready() -> bool:
            if process.poll() is not None:
                raise BenchmarkError(f"perpro did not start: {log.read_text()}")
            return "perpro is listening" in log.read_text()

        with process, closing(self._connection):
            try:
                wait_for("the server", is_ready, START_SECONDS)
                yield
            finally:
                process.terminate()

    def reconnect(self) -> None:
        """For after a long wait, in which the server may have closed the connection."""
        self._connection.close()

    def fetch(self, path: str, body: str | None = None, **headers: str) -> str:
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        headers["cookie"] = "; ".join(f"{name}={value}" for name, value in self._cookies.items())
        self._connection.request("GET" if body is None else "POST", path, body, headers)
        reply = self._connection.getresponse()
        text = reply.read().decode()
        if reply.status >= 400:
            raise BenchmarkError(f"{path} got HTTP {reply.status}: {text[-500:]}")
        for cookie in reply.headers.get_all("set-cookie", []):
            name, value = cookie.split(";")[0].split("=", 1)
            self._cookies[name] = value
        return text

    def post_form(self, path: str, fields: dict[str, str], **headers: str) -> str:
        form = "application/x-www-form-urlencoded"
        return self.fetch(path, urlencode(fields), content_type=form, **headers)

    def post(self, path: str, fields: Json, authorization: str) -> Json:
        headers = {"content_type": "application/json", "authorization": authorization}
        reply: Json = json.loads(self.fetch(path, json.dumps(fields), **headers))
        return reply

    def basic(self, party: str) -> str:
        return "Basic " + base64.b64encode(f"{party}:{SECRETS[party]}".encode()).decode()

    def sign_in(self) -> None:
        link = self.run("login", "olga", "--group", "on-call", "--no-browser")
        page = self.fetch(link.removeprefix(f"http://{self.address}"))
        hidden = re.findall(r'type="hidden" name="([^"]*)" value="([^"]*)"', page)
        self.post_form("/sign-in/link", {name: html.unescape(value) for name, value in hidden})
