"""A model's text stays text, wherever the console shows it."""

import pytest

from console.office import Task
from console.people import OPERATOR, all_listed, call_page, sign_in, unfold
from support.browser import PHONE

MARKUP = "\"'><img src=x onerror=alert(1)><script>alert(2)</script></td></table><h1>&amp;"
# Each text, and how it is shown.
TEXTS = {
    "markup": (MARKUP, MARKUP),
    "direction": ("pay\u202etxt.exe", "payU+202Etxt.exe"),
    "controls": ("a\0b\x1b[31m", "aU+0000bU+001B[31m"),
    "long": ("W" * 100, "W" * 100),
}


@pytest.fixture(scope="module")
def phone(browser, office):
    """With JavaScript on, so that a script would run."""
    return sign_in(browser, office, OPERATOR, **PHONE)


@pytest.mark.parametrize(("text", "shown"), TEXTS.values(), ids=TEXTS)
def test_it_is_shown_as_text_in_a_tinted_box_on_every_page(office, phone, text, shown):
    task = Task(office, name=text.replace("\0", "").replace("\x1b", ""))
    task.call(f"orders/{text}", {})
    note = {"title": text, text: [{text: text}], "body": text * 300}
    office.decide(task.call("orders/file_note", note, "k" + task.id), "APPROVE", MARKUP)
    attempt = f"{text}\r\n".ljust(16, "-")
    task.report(task.call("orders/file_note", note, "k" + task.id, attempt_id=attempt), "UNKNOWN")
    calls = [call_page(call) for call in office.calls("--task", task.id)]
    assert len(calls) == 3

    for page in ["/console", "/console/calls", task.page, *calls, "/console/in-doubt"]:
        assert phone.open(page).status == 200
        unfold(phone)

        assert [it for it in phone.texts(".given, .block") if shown in it], page
        assert phone.page.locator("script, img").count() == 0, page
        assert phone.page.locator("h1").count() == 1, page
        assert not {"\u202e", "\0", "\x1b"} & set(phone.text()), page
        assert not phone.scrolls_sideways(), page
    assert phone.dialogs == []

    card = phone.page.locator(".card").last
    card.get_by_label("It happened").check()
    phone.press("Settle", within=card)
    assert "olga settled it as succeeded" in phone.text()


def test_a_filter_is_given_back_as_text(phone):
    phone.open("/console/calls")
    for label in ("User", "Problem"):
        phone.page.get_by_label(label).fill(MARKUP)

    phone.press("Filter")

    assert phone.page.get_by_label("User").input_value() == MARKUP
    assert "<img src=x" in phone.page.get_by_role("alert").inner_text()
    assert (phone.page.locator("script, img").count(), phone.dialogs) == (0, [])


@pytest.mark.parametrize("tools", [["a&user=b#c", "a\0%41+\u202e"], ["get_order ", "*"]], ids=ascii)
def test_a_made_up_tools_number_leads_to_its_own_calls(new_office, browser, tools):
    with new_office.serving():
        olga, task = sign_in(browser, new_office, OPERATOR), Task(new_office)
        task.read()
        for tool in tools:
            task.call(f"orders/{tool}", {})
        calls = new_office.calls()

        olga.open("/console")

        links = olga.page.locator(".columns section:first-child td:nth-child(2) a").all()
        lists = [all_listed(olga, link.get_attribute("href")) for link in links]
        assert sorted(lists) == sorted([call["id"]] for call in calls)
