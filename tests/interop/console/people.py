"""People at the console, who sign in with links."""

import html
import re
from urllib.parse import urljoin

from support.browser import Visitor

OPERATOR, AUDITOR = ("olga", "on-call"), ("aude", "security")


def sign_in(browser, office, person, **options):
    name, group = person
    visitor = Visitor(browser, office.url, **options)
    visitor.open(office.run("login", name, "--group", group).strip())
    visitor.press("Sign in")
    return visitor


def unfold(visitor):
    visitor.page.evaluate("document.querySelectorAll('details').forEach(it => it.open = true)")


def facts(visitor):
    """The terms of the page's lists, with what each says."""
    return dict(zip(visitor.texts(".facts dt"), visitor.texts(".facts dd"), strict=True))


def call_page(entry):
    return f"/console/calls/{entry['id']}"


def listed(visitor, address):
    """The ids of the calls on each page of a list, to its end. For speed, nothing is rendered."""
    pages, address = [], urljoin(visitor.url, address)
    while address:
        response = visitor.send("GET", address)
        assert response.status_code == 200, address
        pages.append(re.findall(r'href="[^"]*/console/calls/(\w+)"', response.text))
        more = re.search(r'href="([^"]*)">Earlier calls<', response.text)
        address = more and urljoin(address, html.unescape(more[1]))
    return pages


def all_listed(visitor, address):
    return [id for page in listed(visitor, address) for id in page]
