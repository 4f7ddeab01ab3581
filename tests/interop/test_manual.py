"""The README, the walk-throughs in the docs, and the links between pages."""

import re
import subprocess

from support.browser import PHONE, Visitor, chromium
from support.manual import DEFAULT_PORT, bash, code_blocks, first_terminal, shell_blocks, text_of
from support.system import PATIENCE, REPOSITORY, require


def test_the_steps_end_in_a_call_that_is_approved_in_the_browser(binary, tmp_path):
    require("curl")
    start, calls = shell_blocks("docs/pages.md", "Try it")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}

    with (
        first_terminal(start, binary, tmp_path) as terminal,
        subprocess.Popen(bash(f"{calls}read\nrefund"), **terminal, **pipes) as shell,
        chromium() as browser,
    ):
        held, link = (shell.stdout.readline().strip() for _ in range(2))
        assert held == "DECISION_APPROVAL_REQUIRED"

        sam = Visitor(browser, f"http://127.0.0.1:{DEFAULT_PORT}", **PHONE)
        sam.open(link)
        sam.press("Sign in")
        sam.follow("Refund 24000 cents for order 9917")
        sam.press("Approve")

        assert shell.communicate("\n", timeout=PATIENCE)[0] == "DECISION_ALLOW\n"


def test_the_grpcurl_lines_end_in_a_replay(binary, tmp_path):
    require("grpcurl")
    start, calls = shell_blocks("docs/calls.md", "Try it with grpcurl")

    with first_terminal(start, binary, tmp_path) as terminal:
        done = subprocess.run(bash(calls), capture_output=True, timeout=PATIENCE, **terminal)

    assert done.returncode == 0, done.stdout + done.stderr
    assert re.findall(r"DECISION_\w+", done.stdout)[-1:] == ["DECISION_REPLAY"], done.stdout


def test_the_readmes_policy_is_one_that_init_writes():
    [policy] = [code for language, code in code_blocks(text_of("README.md")) if language == "cedar"]

    assert policy in text_of("policies/support.cedar")


def test_the_tutorials_claim_is_one_that_init_writes():
    blocks = code_blocks(text_of("docs/tutorial.md"))
    [claim] = [code for language, code in blocks if language == "toml"]

    assert claim in text_of("policies/tests/claims.toml")


def prose_of(page):
    return re.sub(r"^```.*?^```$", "", text_of(page), flags=re.M | re.S)


def anchors_of(page):
    """The anchors that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.*)$", prose_of(page), flags=re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


def test_every_link_within_the_repository_leads_somewhere():
    pages = [REPOSITORY / "README.md", *(REPOSITORY / "docs").glob("*.md")]
    pattern = r'(?:\]\(|<img src=")(?!https://)([^)"\s]+)'
    links = [(page, link) for page in pages for link in re.findall(pattern, prose_of(page))]

    assert len(links) > 100
    assert [f"{page.name}: {link}" for page, link in links if not leads_somewhere(page, link)] == []
