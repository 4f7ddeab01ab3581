"""A server that has logged the story of `support.log_story`, on each engine."""

import pytest

from support.log_story import tell_story


@pytest.fixture(scope="module")
def sqlite(binary, tmp_path_factory):
    yield from tell_story("sqlite", binary, tmp_path_factory.mktemp("sqlite"))


@pytest.fixture(scope="module")
def postgres(binary, tmp_path_factory):
    yield from tell_story("postgres", binary, tmp_path_factory.mktemp("postgres"))


@pytest.fixture
def story(request):
    """A server whose log no test adds to."""
    return request.getfixturevalue(getattr(request, "param", "sqlite"))
