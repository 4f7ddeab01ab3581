"""A slip in derived.toml or history.toml, made while the server runs."""

import pytest

from support.bundle import replace, serving, use_example
from support.system import eventually

DERIVED_SLIPS = [
    ('type = "path"', 'type = "paht"', "path"),
    ("patterns.home", "paterns.home", "patterns"),
    ('from."git/push"', 'from."git/psuh"', "git/push"),
    ('["repo_path"]', '["repo_pth"]', "repo_path"),
    ('"/payments/*/cents"', '"/payments/*/cnets"', "cents"),
]

HISTORY_SLIPS = [
    ('"shop/get_order"', '"shop/get_ordr"', "shop/get_order"),
    ('per = "user"', 'per = "users"', "user"),
    ('key = ["service"]', 'key = ["servcie"]', "service"),
    ('sum = "amount"', 'sum = "amout"', "amount"),
    ('window = "15m"', 'windw = "15m"', "window"),
]


def wait_for_server_log(perpro, start, text):
    eventually(lambda: text in perpro.server_log.read_text()[start:], repr(text))


def slip(perpro, name, old, new, nearest):
    """Makes the slip in the live bundle, and waits until the server has refused it."""
    start = len(perpro.server_log.read_text())
    line = replace(perpro.folder / "policies" / name, old, new)
    wait_for_server_log(perpro, start, f"{name}:{line}")
    said = perpro.server_log.read_text()[start:].replace('\\"', '"')
    assert f'"{nearest}"' in said


@pytest.mark.parametrize(
    ("example", "name", "old", "new", "nearest"),
    [("arguments", "derived.toml", *case) for case in DERIVED_SLIPS]
    + [("history", "history.toml", *case) for case in HISTORY_SLIPS],
)
def test_check_names_the_line_and_the_nearest_name(perpro, example, name, old, new, nearest):
    use_example(perpro, example)
    line = replace(perpro.folder / "policies" / name, old, new)

    refusal = perpro.refusal("check")

    assert f"{name}:{line}" in refusal
    assert [said for said in refusal.splitlines() if "did you mean" in said and nearest in said]


def test_the_last_good_patterns_serve_until_derived_toml_is_mended(perpro):
    use_example(perpro, "arguments")
    derived = perpro.folder / "policies/derived.toml"
    with serving(perpro) as client:
        alice = client.delegate("alice", "files")

        def read(path):
            return alice.run("read_file", {"path": path})

        slip(perpro, "derived.toml", '["repo_path"]', '["repo_pth"]', "repo_path")
        replace(derived, "/srv/work/", "/home/")

        assert perpro.samples("perpro_bundle_stale") == [1]
        assert read("/srv/work/alice/a") == "allow"
        assert read("/home/alice/a") == "user-not-permitted"

        replace(derived, "repo_pth", "repo_path")
        eventually(lambda: read("/home/alice/a") == "allow", "the mended bundle")


def test_the_last_good_history_counts_until_history_toml_is_mended(perpro):
    use_example(perpro, "history")
    history = perpro.folder / "policies/history.toml"
    order = {"order_id": "1"}
    with serving(perpro) as client:
        alice = client.delegate("alice", "shop")

        slip(perpro, "history.toml", "shop/send_voucher", "shop/send_vocher", "shop/send_voucher")

        assert perpro.samples("perpro_bundle_stale") == [1]
        assert alice.run("send_voucher", order) == "allow"
        assert alice.run("send_voucher", order) == "agent-not-permitted"

        replace(history, '"365d"', '"30d"')
        replace(history, "send_vocher", "send_voucher")
        wait_for_server_log(perpro, 0, "starts afresh")
        eventually(lambda: alice.run("send_voucher", order) == "allow", "the new window")


def test_renaming_a_history_logs_its_fresh_start(perpro):
    use_example(perpro, "history")
    history = perpro.folder / "policies/history.toml"
    unread = '[unread]\ntools = ["shop/get_order"]\nper = "user"\nwindow = "1d"'
    perpro.append("policies/history.toml", unread)
    with serving(perpro):
        replace(history, "[unread]", "[renamed]")

        wait_for_server_log(perpro, 0, "starts afresh")
