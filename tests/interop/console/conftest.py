"""olga is an operator, and aude an auditor."""

import pytest

from console import people
from console.office import Office, work
from support.browser import chromium


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session: only one Playwright can run, and other tests start their own."""
    with chromium() as browser:
        yield browser


@pytest.fixture
def new_office(binary, tmp_path):
    """One test's own, whose server is not running yet."""
    return Office(binary, tmp_path / "perpro")


@pytest.fixture(scope="module")
def office(binary, tmp_path_factory):
    """A running server that a file's tests share."""
    office = Office(binary, tmp_path_factory.mktemp("office") / "perpro")
    with office.serving():
        yield office


@pytest.fixture(scope="module")
def tasks(office):
    return work(office)


@pytest.fixture(scope="module")
def olga(browser, office):
    return people.sign_in(browser, office, people.OPERATOR, java_script_enabled=False)


@pytest.fixture(scope="module")
def aude(browser, office):
    return people.sign_in(browser, office, people.AUDITOR, java_script_enabled=False)
