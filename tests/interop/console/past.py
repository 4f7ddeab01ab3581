"""A past for a ledger: tasks that a real server logged, repeated under other ids and times."""

import hashlib
import json
import os
import random
import re
import secrets
import sqlite3
import subprocess
from collections import defaultdict
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from urllib.parse import urlsplit

import pytest

from console.office import work
from support.system import PATIENCE, require

ID = re.compile(r'"[0-9a-f]{32}"')
USERS = ["alice", "bob", "carol", "dana", "erin", "farid"]
SEARCHED = ["user", "agent", "tool", "delegation_id", "event", "result", "trace_id"]


def record_tasks(office):
    """The entries of each task of `work`, by its name there."""
    with office.serving(PERPRO_LEDGER="sqlite:recorded.db"):
        names = {task.id: name for name, task in work(office).items()}
        entries = office.log()
    tasks = defaultdict(list)
    for entry in entries:
        if entry.get("delegation_id") in names:
            tasks[names[entry["delegation_id"]]].append(entry)
    return dict(tasks)


def repeat(tasks, starts, weights=None):
    """The entries of one task for each of `starts`, which are seconds since 1970."""
    chance, entries = random.Random(1), []
    for start in sorted(starts):
        [name] = chance.choices(list(tasks), weights and [weights[name] for name in tasks])
        ids = defaultdict(lambda: f'"{chance.getrandbits(128):032x}"')
        user = chance.choice(USERS)
        text = ID.sub(lambda old, ids=ids: ids[old[0]], json.dumps(tasks[name]))
        for step, entry in enumerate(json.loads(text)):
            time = datetime.fromtimestamp(start + step, UTC).isoformat(timespec="milliseconds")
            entries.append(entry | {"user": user, "time": time.replace("+00:00", "Z")})
    return entries


def time_of(entry):
    return datetime.fromisoformat(entry["time"])


def write(office, ledger, entries):
    """Adds them to the log of a ledger that a server has set up."""
    rows = [
        (it["id"], round(time_of(it).timestamp() * 1000), json.dumps(it, separators=(",", ":")))
        for it in entries
    ]
    if ledger.startswith("sqlite:"):
        file = office.folder / ledger.removeprefix("sqlite:")
        with closing(sqlite3.connect(file, timeout=PATIENCE)) as db, db:
            db.executemany("INSERT INTO log (id, at, body) VALUES (?, ?, ?)", rows)
        return
    lines = [
        f"{id}\t{at}\t\\\\x{_facets(entry)}\t" + body.replace("\\", "\\\\") + "\n"
        for entry, (id, at, body) in zip(entries, rows, strict=True)
    ]
    psql(ledger, "COPY perpro_log (id, at, facets, body) FROM STDIN", "".join(lines))


def _facets(entry):
    named = [f"{kind}:{entry[kind]}" for kind in SEARCHED if entry.get(kind)]
    return "".join(hashlib.sha256(it.encode()).hexdigest()[:32] for it in named)


def indexed_segments(office, ledger):
    if not ledger.startswith("sqlite:"):
        return int(psql(ledger, "SELECT count(*) FROM perpro_log_segments"))
    with closing(sqlite3.connect(office.folder / ledger.removeprefix("sqlite:"))) as db:
        return db.execute("SELECT count(*) FROM log_segments").fetchone()[0]


def psql(database, command, lines=""):
    return subprocess.run(
        [require("psql"), "--no-psqlrc", "-At", "--command", command, database],
        input=lines,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
        timeout=PATIENCE,
    ).stdout


@contextmanager
def database():
    """The address of an empty one."""
    cluster = os.environ.get("PERPRO_TEST_POSTGRES") or pytest.skip(
        "PERPRO_TEST_POSTGRES is not set"
    )
    name = f"perpro_{secrets.token_hex(8)}"
    psql(cluster, f"CREATE DATABASE {name}")
    try:
        yield urlsplit(cluster)._replace(path=f"/{name}").geturl()
    finally:
        psql(cluster, f"DROP DATABASE {name} WITH (FORCE)")
