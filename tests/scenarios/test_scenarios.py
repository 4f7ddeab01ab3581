"""One test for each scenario and pair of clients."""

import asyncio
import os

import pytest

from runner.play import play_all
from runner.scenario import Case, load_cases

Failures = dict[Case, Exception | None]


@pytest.fixture(scope="session")
def failures(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Failures:
    """Plays all of the selected cases together. Each test then reports its own."""
    if not os.environ.get("PERPRO_BIN"):
        skip("PERPRO_BIN does not name a built server")
    selected = [
        item.callspec.params["case"]
        for item in request.session.items
        if isinstance(item, pytest.Function) and item.function is test_scenario
    ]
    cases = [case for case in selected if isinstance(case, Case) and not case.missing]
    return asyncio.run(play_all(cases, tmp_path_factory.mktemp("scenarios")))


@pytest.mark.parametrize("case", load_cases(), ids=lambda case: case.id)
def test_scenario(case: Case, failures: Failures) -> None:
    if case.missing:
        skip(case.missing)
    if failure := failures[case]:
        raise failure


def skip(why: str) -> None:
    if os.environ.get("CI") == "true":
        pytest.fail(f"a skip fails in CI: {why}")
    pytest.skip(why)
