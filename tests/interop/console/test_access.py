"""Who may read the console, and whose posts change anything."""

from functools import cache

import pytest

from console.office import CONSOLE, Office
from console.people import OPERATOR, call_page, sign_in
from support.browser import Visitor, asks_to_sign_in, send
from support.bundle import replace
from support.site import site


@pytest.fixture(scope="module")
def pages(office, tasks):
    fixed = ["/console", "/console/calls", "/console/in-doubt", "/console/agents"]
    return [office.url + it for it in [*fixed, tasks["reads"].page, call_page(office.calls()[0])]]


@pytest.fixture(scope="module")
def posts(office, tasks):
    """Each button's address and fields. In the end, an operator's own posts of them work."""
    office.run("pause", "--agent", "triage-bot")
    attempt = office.calls("--task", tasks["in doubt"].id)[0]["attempt_id"].encode().hex()
    return {
        f"{office.url}/console/pause": {"scope": "agent", "name": "refund-bot"},
        f"{office.url}/console/resume": {"scope": "agent", "name": "triage-bot"},
        f"{office.url}/console/in-doubt": {
            "backend": "orders",
            "attempt": attempt,
            "outcome": "succeeded",
        },
        f"{office.url}{tasks['reads'].page}/revoke": {},
    }


@pytest.fixture
def unchanged(office, posts):
    before = office.log()
    yield
    assert office.log() == before


@cache
def csrf(visitor):
    visitor.open("/approvals")
    return visitor.csrf()


def test_an_auditor_reads_every_page_and_has_no_buttons(pages, posts, aude, olga):
    def forms(visitor):
        found = []
        for page in pages:
            assert visitor.open(page).status == 200, page
            found += visitor.page.locator("main form[method=post]").evaluate_all(
                "all => all.map(it => it.action)"
            )
        return set(found)

    assert (forms(aude), forms(olga)) == (set(), set(posts))


@pytest.mark.usefixtures("unchanged")
def test_an_auditors_posts_are_refused(posts, aude):
    for address, form in posts.items():
        assert aude.post(address, csrf=csrf(aude), **form).status_code == 403, address


@pytest.mark.usefixtures("unchanged")
def test_someone_in_neither_group_sees_and_does_nothing(office, browser, pages, posts):
    # Not even of her own calls, or for a name that is a group's.
    for name in ("dana", "on-call"):
        visitor = sign_in(browser, office, (name, "supervisors"))

        assert "Console" not in visitor.texts("header a")
        for page in pages:
            response = visitor.send("GET", page)
            assert (response.status_code, "triage-bot" in response.text) == (403, False), page
        for address, form in posts.items():
            assert visitor.post(address, csrf=csrf(visitor), **form).status_code == 403, address


def test_without_a_session_even_an_operators_secret_opens_nothing(office, pages):
    for page in pages:
        assert asks_to_sign_in(send("GET", page, authorization=f"Basic {office.basic('admin')}"))


@pytest.mark.usefixtures("unchanged")
def test_a_post_needs_a_session_and_its_own_token(office, posts, olga, aude):
    own, others = csrf(olga), csrf(aude)

    for address, form in posts.items():
        for token in [None, "", own[:-1], others]:
            assert olga.post(address, csrf=token, **form).status_code == 403, (address, token)
        assert send("POST", address, form | {"csrf": own}, origin=office.url).status_code == 403
        assert olga.send("GET", address, form | {"csrf": own}).status_code in (200, 404, 405)


@pytest.mark.usefixtures("unchanged")
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"], ids=["same site", "cross site"])
def test_a_form_on_another_origin_is_refused_even_with_the_right_token(posts, olga, host):
    token, forms = csrf(olga), ""
    for address, form in posts.items():
        fields = [f'<input name="{it}" value="{form[it]}">' for it in form]
        fields.append(f'<input name="csrf" value="{token}"><button>{address}</button>')
        forms += f'<form method="post" action="{address}">{"".join(fields)}</form>'

    with site(forms, host) as url:
        for address in posts:
            olga.open(url)
            assert olga.press(address).status == 403, address


def test_the_posts_that_were_refused_work_for_an_operator(office, posts, olga):
    for address, form in posts.items():
        assert olga.post(address, csrf=csrf(olga), **form).status_code == 303, address

    events = [entry["event"] for entry in office.log("--by", "olga")]
    assert events == ["pause", "pause", "completion", "revocation"]


def test_a_revoked_operator_is_shut_out_at_once(office, browser):
    oscar = sign_in(browser, office, ("oscar", "on-call"))
    token = csrf(oscar)

    office.run("revoke", "--user", "oscar")

    assert asks_to_sign_in(oscar.send("GET", f"{office.url}/console"))
    assert oscar.post(f"{office.url}/console/pause", csrf=token, scope="all").status_code == 403


def test_without_its_table_the_console_says_how_to_set_it_up(new_office, browser):
    replace(new_office.folder / "perpro.toml", CONSOLE, "")
    with new_office.serving():
        olga = sign_in(browser, new_office, OPERATOR)

        assert "Console" not in olga.texts("header a")
        assert olga.open("/console").status == 404
        assert "Add a [console] table" in olga.text()
        paused = olga.post(f"{olga.url}/console/pause", csrf=csrf(olga), scope="all")
        assert paused.status_code in (403, 404)
        assert new_office.log("--event", "pause") == []


def test_a_sign_in_returns_to_the_page_with_its_filters(office, browser, pages):
    filtered = ["/console?period=week", "/console/calls?result=held&tool=orders%2F*&user=a+b"]
    visitor = Visitor(browser, office.url, java_script_enabled=False)

    for page in [office.url + it for it in filtered] + pages[-2:]:
        visitor.context.clear_cookies()
        visitor.open(page)
        visitor.open(office.run("login", "aude", "--group", "security").strip())
        visitor.press("Sign in")

        assert visitor.page.url == page


def test_groups_come_from_the_providers_sign_in(binary, tmp_path, provider, browser):
    office = Office(binary, tmp_path / "perpro")
    replace(office.folder / "perpro.toml", '["security"]', '["supervisors"]')
    provider.trust_in(office)
    provider.offer_sign_in(office)
    page = f"{office.url}/console/calls?result=denied&since=2h"
    with office.serving():
        sam, alice = Visitor(browser, office.url), Visitor(browser, office.url)

        assert (sam.sign_in("sam", at=page).status, sam.page.url) == (200, page)
        assert alice.sign_in("alice", at=page).status == 403
