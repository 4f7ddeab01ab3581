"""The manual's shell lines, and a place to run them as a reader would."""

import re
from contextlib import contextmanager

import pytest

from support.system import REPOSITORY, environment, free_port, require, running

DEFAULT_PORT = 7400


def text_of(page):
    return (REPOSITORY / page).read_text(encoding="utf-8")


def code_blocks(text):
    """The language and the content of each block."""
    return re.findall(r"^```(\w*)\n(.*?)^```$", text, flags=re.M | re.S)


def shell_blocks(page, heading):
    section = text_of(page).partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return [code for language, code in code_blocks(section) if language == "sh"]


def bash(script):
    return ["bash", "-euo", "pipefail", "-c", script]


@contextmanager
def first_terminal(script, binary, tmp_path):
    """Starts the server from an empty folder, and gives the options for a second terminal."""
    for program in ["bash", "jq"]:
        require(program)
    try:
        free_port(DEFAULT_PORT)
    except OSError:
        pytest.skip(f"another program has port {DEFAULT_PORT}")

    installed, empty = tmp_path / "bin", tmp_path / "empty"
    installed.mkdir()
    empty.mkdir()
    (installed / "perpro").symlink_to(binary)
    variables = environment()
    variables["PATH"] = f"{installed}:{variables['PATH']}"

    log = tmp_path / "server.log"
    with running(bash(script), ready="perpro is listening on", log=log, cwd=empty, env=variables):
        [settings] = empty.rglob("perpro.toml")
        yield {"cwd": settings.parent, "env": variables, "text": True}
