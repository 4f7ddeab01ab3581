"""A console that is turned on over a log that is already long."""

import re
import time

from console import past
from console.people import AUDITOR, call_page, sign_in
from support.system import eventually

NOTICE = "The log is still being indexed"


def test_pages_say_what_they_lack_until_the_index_has_caught_up(new_office, browser):
    office, now = new_office, time.time()
    entries = past.repeat(past.record_tasks(office), [now - 7200 - 20 * it for it in range(1400)])
    calls = [it for it in entries if it["event"] == "decision"]
    approved = next(it for it in calls if it["result"] == "allow" and "approval_id" in it)

    def total():
        return sum(int(it.replace(",", "")) for it in aude.texts(".totals strong"))

    with past.database() as ledger, office.serving(PERPRO_LEDGER=ledger):
        aude = sign_in(browser, office, AUDITOR)
        # The index gets nowhere while the database refuses its rows.
        past.psql(ledger, "ALTER TABLE perpro_log_segments ADD CONSTRAINT stuck CHECK (false)")
        past.write(office, ledger, entries)

        aude.open("/console?period=week")
        [notice] = aude.texts("[role=status]")
        unseen = int(re.search(r"About ([\d,]+)", notice)[1].replace(",", ""))
        assert unseen == len(office.log()) - 8 * 1024
        assert 0 < total() < len(calls)
        assert aude.barriers() == []
        pages = [
            "/console/calls",
            f"/console/tasks/{calls[-1]['delegation_id']}",
            call_page(approved),
        ]
        for page in pages:
            assert NOTICE in aude.send("GET", office.url + page).text, page

        past.psql(ledger, "ALTER TABLE perpro_log_segments DROP CONSTRAINT stuck")
        eventually(lambda: past.indexed_segments(office, ledger) >= 9, "the index")
        aude.open("/console?period=week")
        assert (NOTICE in aude.text(), total()) == (False, len(calls))
        aude.open(call_page(approved))
        assert "sam approved" in aude.text()
