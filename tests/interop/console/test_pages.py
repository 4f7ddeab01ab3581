"""What each page says of a few tasks."""

import pytest

from console.office import Task
from console.people import AUDITOR, call_page, facts, sign_in
from support.bundle import replace


def open_call(visitor, task, index):
    entry = task.office.calls("--task", task.id)[index]
    visitor.open(call_page(entry))
    return entry


def test_activity_counts_each_result_and_ranks_the_busiest(tasks, aude):
    aude.open("/approvals")
    aude.follow("Console")

    assert aude.texts(".totals li") == [
        "14 Allowed",
        "2 Retried",
        "3 Held",
        "1 Observed",
        "2 Denied",
    ]
    tools, agents, policies = (
        aude.texts(f".columns section:nth-child({number}) tbody tr") for number in (1, 2, 3)
    )
    assert tools[:2] == ["orders/get_order 10 0", "orders/refund_order 8 0"]
    assert agents == ["support-bot 16 2", "triage-bot 6 0", "refund-bot 3 0"]
    assert policies == ["only-pending-orders-cancel 1 1"]
    aude.follow("An outcome is in doubt")
    assert aude.heading() == "In doubt"


def test_activity_lists_the_latest_calls_with_how_each_ended(tasks, aude):
    aude.open("/console")
    assert len(aude.texts(".rows tbody tr")) == 10

    aude.follow("All calls")

    ends = aude.texts(".rows td:last-child strong")
    assert ends[:10] == [
        *["Waiting for approval", "Done", "Allowed", "Already done", "Done", "Approved", "Allowed"],
        *["Not run again", "In doubt: it may or may not have happened", "Rejected"],
    ]
    assert aude.texts(".rows td:nth-child(3)")[3] == "support-bot → refund-bot for alice"
    assert len(ends) == 22


def test_a_call_shows_who_asked_why_who_approved_and_the_outcome(tasks, aude):
    entry = open_call(aude, tasks["approved"], 2)

    assert aude.heading() == "orders/refund_order"
    expected = {
        "By": "support-bot → refund-bot for alice",
        "Task": "Refund the damaged order 9917",
        "Exposed before to": "private_data",
        "Bundle": entry["bundle"],
    }
    assert expected.items() <= facts(aude).items()
    assert "when { context.input.amount > 5000 }" in aude.texts("pre")[0]
    [verdict, outcome] = aude.texts("main ul li")
    assert verdict.startswith("sam approved")
    assert verdict.endswith("Refund 24000 cents for order 9917 The photos show the damage.")
    assert outcome.startswith("The backend reported succeeded")
    assert aude.texts(".argument dd") == ["24000", "9917"]


def test_a_retry_leads_to_the_call_that_it_repeats(tasks, aude):
    first = open_call(aude, tasks["approved"], 2)
    open_call(aude, tasks["approved"], 3)

    aude.follow("An earlier call")

    assert facts(aude)["Id"] == first["id"]


@pytest.mark.parametrize(
    ("task", "index", "words"),
    [
        ("denied", 1, ["user-not-permitted", 'resource.status == "pending"', "never logged"]),
        ("denied", 2, ["Denied: There is no such tool"]),
        ("denied", 3, ["sam rejected", "It was delivered on Monday."]),
        ("waiting", 2, ["Waiting for approval", "Nobody has answered."]),
        ("exposed", 2, ["Only observed: it would have been approval-required", "body, to"]),
        ("in doubt", 0, ["In doubt", "The backend reported unknown"]),
    ],
)
def test_a_call_that_did_not_simply_run_says_why(tasks, aude, task, index, words):
    open_call(aude, tasks[task], index)

    assert [it for it in words if it not in aude.text()] == []


def test_a_task_shows_its_calls_in_order_and_where_it_became_exposed(tasks, aude):
    open_call(aude, tasks["exposed"], 0)
    aude.follow("Answer the complaint")

    assert facts(aude)["By"] == "support-bot for bob"
    assert facts(aude)["State"].startswith("Live")
    order, inbox, mail = aude.texts(".steps > li")
    assert "orders/get_order Allowed Here it became exposed to private_data." in order
    assert "mail/read_inbox Allowed Here it became exposed to untrusted_content." in inbox
    assert "mail/send_email Done Only observed" in mail
    assert mail.endswith("Here it first sent something out.")


def test_in_doubt_lists_only_what_is_unknown(tasks, aude):
    aude.open("/console/in-doubt")

    [card] = aude.texts(".card")
    assert card.startswith("orders/refund_order amount: 1500 order_id: 6644 Unsettled for")
    assert "support-bot for bob" in card
    assert card.endswith("key late-6644")
    aude.follow("its task")
    assert aude.heading() == "Refund the late delivery"


def test_agents_shows_what_policy_lets_each_reach_and_what_is_only_observed(tasks, aude):
    aude.open("/console/agents")

    refunds, support, triage = (
        set(aude.texts(f".card:nth-child({number}) dd a")) for number in (1, 2, 3)
    )
    assert (refunds, triage, len(support)) == ({"orders/refund_order"}, {"orders/get_order"}, 6)
    assert aude.texts(".card:has(.warning) h3") == ["support-bot"]
    assert aude.texts("dt:has-text('sends_out') + dd:has(a)") == ["mail/send_email"]
    assert "orders Enforced" in aude.texts("main li")
    aude.follow("See what would have been stopped")
    assert aude.texts(".rows td:nth-child(2)") == ["mail/send_email"]


def test_a_denials_row_names_its_policy_and_its_second(office, tasks, aude):
    [call] = office.calls("--policy", "only-pending-orders-cancel")

    aude.open("/console/calls?policy=only-pending-orders-cancel")

    [row] = aude.texts(".rows tbody tr")
    assert call["time"][11:19] in row
    assert row.endswith("by only-pending-orders-cancel")


def test_the_form_filters_and_keeps_what_was_typed(tasks, aude):
    aude.open("/console/calls")
    aude.page.get_by_label("Result").select_option("Held")
    aude.page.get_by_label("User").fill(" carol ")
    aude.page.get_by_label("Tool").fill("orders/*")

    aude.press("Filter")

    assert aude.texts(".rows td:last-child strong") == ["Rejected"]
    values = [aude.page.get_by_label(it).input_value() for it in ("Result", "User", "Tool")]
    assert values == ["held", "carol", "orders/*"]


@pytest.mark.parametrize(
    ("query", "advice"),
    [
        ("result=deny", "denied"),
        ("problem=unknown-tools", "unknown-tool"),
        ("tool=get_order", "backend/tool"),
        ("task=Refund", "32 hexadecimal digits"),
        ("since=yesterday", "a duration such as 2h"),
        ("until=2026-02-30", "a date such as"),
        ("since=1h&until=2h", "is not after"),
    ],
)
def test_a_filter_that_can_match_nothing_says_so(aude, query, advice):
    assert aude.open(f"/console/calls?{query}").status == 400

    assert advice in aude.page.get_by_role("alert").inner_text()
    assert aude.offers("Filter")


@pytest.mark.parametrize("query", ["user=nobody", "user=%00", "user=dana&agent=refund-bot"])
def test_a_filter_that_happens_to_match_nothing_is_no_error(tasks, aude, query):
    assert aude.open(f"/console/calls?{query}").status == 200

    assert "No call matches." in aude.text()


def test_what_is_no_call_or_task_is_not_found(office, tasks, aude):
    exchange = office.log("--event", "exchange")[0]

    for kind in ("calls", "tasks"):
        for id in ("0" * 32, "nonsense", "%00", exchange["id"]):
            assert aude.open(f"/console/{kind}/{id}").status == 404, (kind, id)


def test_calls_in_doubt_are_paged_oldest_first(new_office, browser):
    with new_office.serving():
        aude, task = sign_in(browser, new_office, AUDITOR), Task(new_office)
        for order in range(27):
            task.refund(1, str(order), outcome="UNKNOWN")

        aude.open("/console/in-doubt")
        first = aude.texts(".card .summary")
        aude.follow("Later calls")

        orders = [it.split()[-1] for it in first + aude.texts(".card .summary")]
        assert (len(first), orders) == (25, [str(order) for order in range(27)])


def test_a_call_with_a_foreign_token_is_shown_as_nobodys(new_office, browser):
    with new_office.serving():
        aude = sign_in(browser, new_office, AUDITOR)
        fields = {"token": new_office.dev_token("alice"), "tool": "get_order", "arguments": {}}
        new_office.post("/v1/authorize", "orders", json=fields)
        [call] = new_office.calls()

        aude.open(call_page(call))

        assert facts(aude)["By"].startswith("Nobody known")
        assert facts(aude)["The bundle said"].startswith("Nothing")
        assert "Task" not in facts(aude)


def test_a_policys_text_is_shown_only_while_its_bundle_is_loaded(new_office, browser):
    policies = new_office.folder / "policies/support.cedar"
    with new_office.serving():
        aude = sign_in(browser, new_office, AUDITOR)
        task = Task(new_office)
        task.refund(24000)
    replace(policies, "amount > 5000", "amount > 7000")

    with new_office.serving():
        task.refund(24000)
        open_call(aude, task, 0)
        assert aude.texts("pre") == []
        assert aude.texts("h3") == ["Policy large-refunds-need-approval"]
        assert "no longer loaded" in facts(aude)["Bundle"]

        open_call(aude, task, 1)
        assert "amount > 7000" in aude.texts("pre")[0]


def test_a_permit_is_never_counted_as_a_denying_policy(new_office, browser):
    with new_office.serving():
        aude = sign_in(browser, new_office, AUDITOR)
        Task(new_office, agent="refund-bot").read()
        assert new_office.calls()[0]["problem"] == "agent-not-permitted"

        aude.open("/console")

        assert "1 Denied" in aude.texts(".totals li")
        assert aude.texts(".columns section")[2] == "Denying policies None in this period."
