"""A gateway on each engine, a person, and an app that the person has logged in."""

import os
import secrets
import subprocess
from urllib.parse import urlsplit

import pytest

from support.bundle import replace
from support.logins import App, Person
from support.system import PATIENCE, require


@pytest.fixture(scope="module")
def slow_tool():
    return "trigger-long-running-operation"


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def ledger(request):
    if request.param == "sqlite":
        yield "sqlite:perpro.db"
        return
    cluster = os.environ.get("PERPRO_TEST_POSTGRES") or pytest.skip(
        "PERPRO_TEST_POSTGRES is not set"
    )
    psql, name = [require("psql"), "--no-psqlrc", cluster], f"perpro_{secrets.token_hex(8)}"
    subprocess.run([*psql, "--command", f"CREATE DATABASE {name}"], check=True, timeout=PATIENCE)
    yield urlsplit(cluster)._replace(path=f"/{name}").geturl()
    drop = f"DROP DATABASE {name} WITH (FORCE)"
    subprocess.run([*psql, "--command", drop], check=True, timeout=PATIENCE)


@pytest.fixture(scope="module")
def server(new_gateway, ledger, slow_tool):
    """`desktop` and `fs` have secrets too, and Cedar lets nobody in `guests` delegate.

    The slow tool counts as a change that sends data out.
    """
    perpro = new_gateway()
    post = perpro.folder / "policies/backends/post.toml"
    before, heading, after = post.read_text().partition(f"[tools.{slow_tool}]")
    grades = 'risk = "write"\nlabels = ["sends_out"]'
    post.write_text(before + heading + after.replace('risk = "read"', grades, 1))
    desktop = f'[agents.desktop]\nsecret_sha256 = ["{perpro.add_secret("desktop")}"]'
    replace(perpro.folder / "policies/agents.toml", "[agents.desktop]", desktop)
    fs = perpro.folder / "policies/backends/fs.toml"
    fs.write_text(f'secret_sha256 = ["{perpro.add_secret("fs")}"]\n{fs.read_text()}')
    perpro.append(
        "policies/guests.cedar",
        'forbid (principal in Group::"guests", action == Action::"delegate", resource);',
    )
    with perpro.serving(PERPRO_LEDGER=ledger):
        yield perpro


@pytest.fixture
def person(server):
    return Person(server)


@pytest.fixture
def app(server, person):
    return App(server).log_in(person)
