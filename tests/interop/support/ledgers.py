"""New ledgers of both engines, which a test can change behind the server's back."""

import os
import re
import secrets
import sqlite3
import subprocess
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import pytest

from support.system import PATIENCE, require


class Sqlite:
    def __init__(self, path):
        self.path, self.url = path, f"sqlite:{path}"

    def change(self, statements):
        """In one transaction. Tables and syntax are PostgreSQL's."""
        statements = re.sub("perpro_|OVERRIDING SYSTEM VALUE", "", statements)
        with closing(sqlite3.connect(self.path, timeout=PATIENCE)) as db:
            db.executescript(f"BEGIN IMMEDIATE; {statements}; COMMIT")

    def count(self, rows):
        with closing(sqlite3.connect(self.path, timeout=PATIENCE)) as db:
            return db.execute(f"SELECT count(*) FROM {rows.replace('perpro_', '')}").fetchone()[0]

    @staticmethod
    def insertion(bodies):
        rows = ", ".join(f"('{secrets.token_hex(16)}', 0, '{body}')" for body in bodies)
        return f"INSERT INTO perpro_log (id, at, body) VALUES {rows}"


class Postgres:
    def __init__(self, url):
        self.url = url

    def change(self, statements):
        return psql(self.url, f"BEGIN; {statements}; COMMIT")

    def count(self, rows):
        return int(psql(self.url, f"SELECT count(*) FROM {rows}"))

    @staticmethod
    def insertion(bodies):
        rows = ", ".join(f"('{secrets.token_hex(16)}', 0, '', '{body}')" for body in bodies)
        return f"INSERT INTO perpro_log (id, at, facets, body) VALUES {rows}"


def psql(url, statements):
    command = [require("psql"), "--no-psqlrc", "-qtA", "--set", "ON_ERROR_STOP=1", url]
    done = subprocess.run(
        command, input=statements, capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@contextmanager
def new_ledger(engine, folder):
    name = f"perpro_{secrets.token_hex(8)}"
    if engine == "sqlite":
        yield Sqlite(folder / f"{name}.db")
        return
    cluster = os.environ.get("PERPRO_TEST_POSTGRES") or pytest.skip(
        "PERPRO_TEST_POSTGRES is not set"
    )
    psql(cluster, f"CREATE DATABASE {name}")
    yield Postgres(urlsplit(cluster)._replace(path=f"/{name}").geturl())
    psql(cluster, f"DROP DATABASE {name} WITH (FORCE)")
