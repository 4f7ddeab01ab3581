import shutil
import subprocess
import sys

import pytest

from harness import PACKAGE

USE = """
import datetime, importlib.resources, importlib.util, sys, perpro
assert perpro.__file__.startswith(sys.prefix) and \
importlib.resources.files("perpro").joinpath("py.typed").is_file()
assert not any(map(importlib.util.find_spec, ["grpc_tools", "mcp", "pydantic"]))
url, secret, token = sys.stdin.read().split()
guard = perpro.Guard(url, "orders", secret=secret)
tool = guard.tool(name="get_order")(lambda order_id: {int(order_id): datetime.date(2030, 1, 2)})
guard.verify(allow_unguarded=True)
print(tool(perpro.Call(token, {"order_id": "9917"})))
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_generated_code_matches_the_protos(tmp_path):
    run(sys.executable, PACKAGE / "generate.py", tmp_path)
    generated = {file.name: file.read_text() for file in tmp_path.iterdir()}
    checked_in = {
        file.name: file.read_text() for file in (PACKAGE / "src/perpro/_proto").glob("*_pb2.py*")
    }
    assert generated == checked_in, "run generate.py"


def from_wheel(folder):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, PACKAGE)
    return next(folder.glob("*.whl"))


def from_git(folder):
    """A repository with the working tree's package, so that uncommitted changes are tested too."""
    shutil.copytree(
        PACKAGE, folder / "clients/python", ignore=shutil.ignore_patterns(".*", "__pycache__")
    )
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (
        ["init"],
        ["add", "."],
        ["commit", "--no-gpg-sign", "--message", "Add the package"],
    ):
        run(*git, *command)
    return f"git+{folder.as_uri()}#subdirectory=clients/python"


@pytest.mark.parametrize("source", [from_wheel, from_git])
def test_it_installs_in_a_new_environment(source, tmp_path, server, token):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-compile",
        source(tmp_path / "source"),
    )
    assert (
        run(python, "-I", "-c", USE, input=f"{server.url} {server.secret('orders')} {token}")
        == "{'9917': '2030-01-02'}\n"
    )
