import json
import os
import signal
import subprocess
import sys

import pytest

import perpro
from frameworks import documented
from frameworks.backend import TOOLS, Backend
from harness import PACKAGE, Server

PACKAGES = {
    "langgraph": ["langchain", "langgraph.checkpoint.sqlite"],
    "pydantic_ai": ["pydantic_ai"],
    "openai_agents": ["agents"],
}


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("server"))
    server.append("policies/backends/orders.toml", TOOLS)
    with server:
        yield server


@pytest.fixture
def backend(server):
    guard = perpro.Guard(server.url, "orders", secret=server.secret("orders"))
    with guard, Backend(guard) as backend:
        yield backend


@pytest.fixture
def delegation(server, user_token):
    retry = perpro.Retry(attempts=2, first_delay=0)
    secret = server.secret("support-bot")
    with perpro.Agent(server.url, "support-bot", secret=secret, retry=retry) as agent:
        yield agent.delegate(user_token, backends=["orders"])


@pytest.fixture(params=PACKAGES)
def framework(request):
    for package in PACKAGES[request.param]:
        pytest.importorskip(package)
    return request.param


@pytest.fixture
def conversation(framework, server, backend, user_token, delegation, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = {
        "framework": framework,
        "perpro_url": server.url,
        "orders_url": backend.url,
        "secret": server.secret("support-bot"),
        "user_token": user_token,
        "stored_id": delegation.id,
    }
    yield Conversation(settings, backend)
    secrets = [user_token, settings["secret"], *(call.token for call in backend.calls)]
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert stored
    assert not any(secret.encode() in stored for secret in secrets)


class Conversation:
    """Runs of the documented lines that share their files. A `prompt` of None resumes."""

    def __init__(self, settings, backend):
        self._settings = settings
        self._backend = backend
        self.shown = {}

    def run(self, script, prompt="Refund my order."):
        return documented.play(script=script, prompt=prompt, shown=self.shown, **self._settings)

    def run_in_child(self, script, prompt="Refund my order."):
        with self._child() as child:
            output = self._finish(child, script, prompt)
        assert child.returncode == 0
        return json.loads(output)

    def run_until_killed(self, script, effects, prompt="Refund my order."):
        """Kills the process when there are so many effects, before it has heard of the last."""

        def kill():
            if len(self._backend.effects) == effects:
                child.kill()
                return "hang up"

        with self._child() as child:
            self._backend.before_reply = kill
            self._finish(child, script, prompt)
        self._backend.before_reply = lambda: None
        assert child.returncode == -signal.SIGKILL

    def _child(self):
        path = os.pathsep.join([str(PACKAGE / "src"), str(PACKAGE / "tests")])
        return subprocess.Popen(
            [sys.executable, "-m", "frameworks.documented"],
            env=os.environ | {"PYTHONPATH": path},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def _finish(self, child, script, prompt):
        settings = json.dumps({"script": script, "prompt": prompt, **self._settings})
        try:
            return child.communicate(settings, timeout=120)[0]
        finally:
            child.kill()
