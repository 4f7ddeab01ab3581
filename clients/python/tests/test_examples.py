import json
import re
import sqlite3
from contextlib import closing

import pytest

from harness import REPOSITORY, Server, python


@pytest.fixture
def fresh(tmp_path):
    """Just what `perpro init` makes."""
    with Server(tmp_path) as server:
        yield server


def test_the_scripted_agent_against_the_orders_backend(fresh):
    examples = REPOSITORY / "examples" / "python"

    def play(orders_url):
        with python(
            fresh, examples / "agent.py", fresh.url, orders_url, USER_TOKEN=fresh.user_token()
        ) as agent:
            for line in agent.stdout:
                if line.startswith("waiting for"):
                    fresh.decide("approve", line.split()[-1])
                else:
                    yield line.strip()
            assert agent.wait() == 0

    with python(fresh, examples / "orders.py", fresh.url, "0") as orders:
        orders_url = json.loads(orders.stdout.readline())["url"]
        first, after_a_restart = list(play(orders_url)), list(play(orders_url))

    assert first == after_a_restart
    assert '"status":"shipped"' in first[0]
    assert first[1] == first[2] == '2 orders/refund_order: {"refund_id":1}'
    assert "Only a pending order can be cancelled." in first[3]
    assert first[4] == '4 orders/refund_order: {"refund_id":2}'
    with closing(sqlite3.connect(fresh.folder / "orders.db")) as db:
        assert db.execute("SELECT amount FROM refunds").fetchall() == [(1200,), (7500,)]


def test_the_readme_guards_a_tool_in_ten_lines(fresh):
    snippet = re.search(r"```python\n(.*?)```", (REPOSITORY / "README.md").read_text(), re.DOTALL)[
        1
    ]
    assert len(snippet.splitlines()) <= 10
    environment = {"PERPRO_URL": fresh.url, "USER_TOKEN": fresh.user_token()}
    for _ in range(2):
        with python(fresh, "-c", snippet, **environment) as process:
            assert (process.stdout.read(), process.wait()) == ("{'refunded': 1200}\n", 0)
    assert [entry["result"] for entry in fresh.log("--event", "decision")] == ["allow", "replay"]
