"""Writes entries straight into a ledger's log, and looks at how far the server has got with it."""

import hashlib
import json
import sqlite3
import subprocess
from collections.abc import Iterable
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from urllib.parse import urlsplit

from server import BenchmarkError, Json

Entries = Iterable[tuple[int, Json]]
# The members of an entry that PostgreSQL's `facets` column has a hash of.
SEARCHED = ("user", "agent", "tool", "delegation_id", "event", "result", "trace_id")


class Sqlite:
    prefix = ""

    def __init__(self, file: Path) -> None:
        self._file = file
        self.address = f"sqlite:{file}"

    def append(self, entries: Entries) -> None:
        rows = ((entry["id"], at, _body(entry)) for at, entry in entries)
        with closing(sqlite3.connect(self._file)) as db, db:
            db.executemany("INSERT INTO log (id, at, body) VALUES (?, ?, ?)", rows)

    def number(self, query: str) -> int:
        with closing(sqlite3.connect(self._file, timeout=60)) as db:
            return int(db.execute(query).fetchone()[0] or 0)

    def settle(self) -> None:
        """SQLite does nothing in the background."""

    def bytes(self) -> int:
        return self.number("PRAGMA page_count") * self.number("PRAGMA page_size")


class Postgres:
    prefix = "perpro_"

    def __init__(self, cluster: str, name: str) -> None:
        _psql(cluster, f"CREATE DATABASE {name}")
        self.address = urlsplit(cluster)._replace(path=f"/{name}").geturl()

    def append(self, entries: Entries) -> None:
        copy = "COPY perpro_log (id, at, facets, body) FROM STDIN"
        _psql(self.address, copy, (_copy_line(at, entry) for at, entry in entries))

    def number(self, query: str) -> int:
        return int(_psql(self.address, query) or 0)

    def settle(self) -> None:
        """Does now what autovacuum would do in the middle of a measurement."""
        _psql(self.address, "VACUUM ANALYZE")

    def bytes(self) -> int:
        return self.number("SELECT pg_database_size(current_database())")


Ledger = Sqlite | Postgres


def _body(entry: Json) -> str:
    return json.dumps(entry, separators=(",", ":"))


def _copy_line(at: int, entry: Json) -> str:
    facets = "".join(_hash(f"{kind}:{entry[kind]}") for kind in SEARCHED if kind in entry)
    body = _body(entry).replace("\\", "\\\\")
    return f"{entry['id']}\t{at}\t\\\\x{facets}\t{body}\n"


@lru_cache(maxsize=4096)
def _hash(facet: str) -> str:
    return hashlib.sha256(facet.encode()).hexdigest()[:32]


def _psql(database: str, command: str, lines: Iterable[str] = ()) -> str:
    arguments = ["psql", "--no-psqlrc", "-At", "--command", command, database]
    with subprocess.Popen(
        arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as psql:
        assert psql.stdin is not None
        psql.stdin.writelines(lines)
        output, _ = psql.communicate()
    if psql.returncode != 0:
        raise BenchmarkError(f"psql failed at {command}")
    return output.strip()
