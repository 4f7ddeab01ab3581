"""From an empty folder to a guarded server, with the default settings and a real browser."""

import os
import subprocess

import pytest

from support.logins import parameters, problem_of, text_of
from support.manual import shell_blocks
from support.sdk_clients import SDKS
from support.system import PATIENCE, SUITE, environment, free_port, require, running

URL = "http://127.0.0.1:7400"


@pytest.fixture
def shell(binary, tmp_path):
    """The options for a command in an empty folder, where npx finds the installed server."""
    require("npx")
    try:
        free_port(7400)
    except OSError:
        pytest.skip("port 7400 is taken")
    (tmp_path / "node_modules").symlink_to(SUITE / "node_modules")
    (tmp_path / ".npmrc").write_text("offline=true\nupdate-notifier=false\n")
    (tmp_path / "perpro").symlink_to(binary)
    (tmp_path / "empty").mkdir()
    variables = environment(HOME=str(tmp_path), PATH=f"{tmp_path}:{os.environ['PATH']}")
    return {"shell": True, "cwd": tmp_path / "empty", "env": variables}


def test_three_commands_guard_a_folder(shell, work, tmp_path, new_visitor, callback):
    def run(command):
        return subprocess.check_output(command, text=True, timeout=PATIENCE, **shell)

    def browse(address):
        alice.open(address)
        alice.open(run("perpro login alice --no-browser").strip())
        alice.press("Sign in")
        alice.press("Allow")
        return parameters(alice.page.url)

    [printed] = shell_blocks("README.md", "Guard an MCP server")
    assert printed in shell_blocks("docs/gateway.md", "Set-up")
    init, add, serve = printed.replace("/srv/work", str(work)).splitlines()
    alice = new_visitor(URL)
    settings = {"path": str(work / ".bashrc"), "content": "set -o vi\n"}

    run(init)
    assert f"{URL}/mcp" in run(add)
    assert " 0 warnings" in run("perpro check")
    run("perpro test")
    with (
        running(f"exec {serve}", ready="perpro is listening", log=tmp_path / "log", **shell),
        SDKS["typescript-stateless"].connect(f"{URL}/mcp", browse, callback) as client,
    ):
        assert text_of(client.call("fs__read_text_file", path="notes.md")) == "Buy milk."
        refusal = problem_of(client.call("fs__read_text_file", path=".env"))
        assert refusal["type"] == "user-not-permitted"

        alice.open(problem_of(client.call("fs__write_file", **settings))["approval_url"])
        assert not (work / ".bashrc").exists()
        alice.decide("Approve")
        text_of(client.call("fs__write_file", **settings))

        assert (work / ".bashrc").read_text() == settings["content"]
