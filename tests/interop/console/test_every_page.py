"""What holds for each state of each page."""

import pytest

from console.office import Task, work
from console.people import OPERATOR, call_page, sign_in, unfold

WIDE = "W" * 100


def tour(office, olga):
    """Yields each response."""
    yield olga.open("/console")
    yield olga.open("/console/in-doubt")
    tasks = work(office)
    wide = Task(office, WIDE, WIDE)
    wide.call(f"orders/{WIDE}", {})
    wide.refund(1, WIDE * 5 + "\u202e", key=WIDE, outcome="UNKNOWN")
    office.run("pause", "--agent", "triage-bot", "--reason", WIDE)
    yield olga.open("/console")
    yield olga.open("/console/calls?result=denied")
    yield olga.open(f"/console/calls?result={WIDE}")
    for task, index in [(tasks["approved"], 2), (tasks["denied"], 1), (wide, 1)]:
        yield olga.open(call_page(office.calls("--task", task.id)[index]))
    yield olga.open(tasks["exposed"].page)
    yield olga.open(wide.page)
    yield olga.press("Revoke")
    yield olga.open(f"/console/tasks/{'0' * 32}")
    yield olga.open("/console/in-doubt")
    card = olga.page.locator(".card").first
    card.get_by_label("It happened").check()
    card.get_by_label("Result, as JSON").fill(WIDE)
    yield olga.press("Settle", within=card)
    yield olga.open("/console/agents")
    yield olga.press("Pause", within=olga.page.locator("details").first)
    olga.open(office.run("login", "alice").strip())
    olga.press("Sign in")
    yield olga.open("/console")


@pytest.fixture
def olga(new_office, browser):
    with new_office.serving():
        yield sign_in(browser, new_office, OPERATOR)


def test_a_page_loads_nothing_fits_the_screen_and_is_accessible(new_office, olga):
    faults = []

    for response in tour(new_office, olga):
        page = f"{olga.page.title()} at {response.url}"
        policy = response.headers["content-security-policy"]
        assert "default-src 'none'" in policy, page
        assert "frame-ancestors 'none'" in policy, page
        assert "no-store" in response.headers["cache-control"], page
        assert [olga.page.locator(it).count() for it in ("script", "h1")] == [0, 1], page
        unfold(olga)
        for width in (360, 1200):
            olga.page.set_viewport_size({"width": width, "height": 800})
            if olga.scrolls_sideways():
                faults.append((page, width, "scrolls sideways"))
            for scheme in ("light", "dark"):
                olga.page.emulate_media(color_scheme=scheme)
                faults += [(page, width, scheme, barrier) for barrier in olga.barriers()]

    assert faults == []
    assert [it for it in olga.console if not it.startswith("Failed to load resource")] == []
    assert [it for it in olga.requested if not it.startswith(f"{olga.url}/")] == []
