"""A server with the bundle of `support.observe`, on each engine."""

import pytest

from support.bundle import replace, serving
from support.ledgers import new_ledger
from support.observe import Task, set_up
from support.perpro import Perpro


def client_on(engine, binary, folder):
    perpro = Perpro(binary, folder / "perpro")
    set_up(perpro)
    with new_ledger(engine, folder) as ledger:
        replace(perpro.folder / "perpro.toml", "sqlite:perpro.db", ledger.url)
        with serving(perpro) as client:
            yield client


@pytest.fixture(scope="module")
def sqlite(binary, tmp_path_factory):
    yield from client_on("sqlite", binary, tmp_path_factory.mktemp("sqlite"))


@pytest.fixture(scope="module")
def postgres(binary, tmp_path_factory):
    yield from client_on("postgres", binary, tmp_path_factory.mktemp("postgres"))


@pytest.fixture
def client(request):
    return request.getfixturevalue(getattr(request, "param", "sqlite"))


@pytest.fixture
def task(client):
    return Task(client)
