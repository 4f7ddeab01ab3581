"""Writing a sealed log, and exporting and verifying it."""

import json
import re
import secrets
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import zip_longest

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from support import seal_verifier
from support.system import eventually

KEY, PUBLIC_KEY = "secrets/log-seal.pem", "log-seal.pub"
HOSTILE = 'a\x1b[2J\x9b1m\x00\x7f\r\n\u202eb\u2028"\\ é 😀'
RANGE_SIZE = 1000


def is_checkpoint(line):
    return line.startswith('{"event":"checkpoint",')


def checkpoints(lines):
    return [line for line in lines if is_checkpoint(line)]


def entries(lines):
    return [line for line in lines if not is_checkpoint(line)]


def ranges(lines):
    """Each with its checkpoint."""
    ends = [index + 1 for index, line in enumerate(lines) if is_checkpoint(line)]
    return [lines[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def as_bytes(lines):
    return "".join(f"{line}\n" for line in lines).encode()


def made_up_entry(age=timedelta(0), id_=None):
    time = (datetime.now(UTC) - age).strftime("%Y-%m-%dT%H:%M:%SZ")
    entry = {"id": id_ or secrets.token_hex(16), "time": time, "event": "key", "result": "created"}
    return json.dumps(entry, separators=(",", ":"))


def export(perpro, *options):
    return perpro.run("log", "export", *options).splitlines()


def await_sealed(perpro):
    """The export, once it ends with a checkpoint."""

    def sealed():
        lines = export(perpro)
        return lines and is_checkpoint(lines[-1]) and lines

    return eventually(sealed, "a checkpoint")


def make_calls(perpro, reads=2):
    token = perpro.exchange()
    for _ in range(reads):
        perpro.read_order(token)


def add_range(perpro):
    make_calls(perpro)
    return await_sealed(perpro)


def write_ranges(perpro, count=1, **variables):
    """A server's stop seals each, which is quicker than waiting for a running one to."""
    for _ in range(count):
        with perpro.serving(**variables):
            make_calls(perpro)


def read_sealed(perpro, **variables):
    """Starts a server, and gives its export up to the last checkpoint."""
    with perpro.serving(**variables):
        return [line for part in ranges(export(perpro)) for line in part]


def save(perpro, name, lines):
    (perpro.folder / name).write_bytes(as_bytes(lines))
    return name


def verify(perpro, *options):
    """The summary, which the exit code must agree with."""
    done = perpro.attempt("log", "verify", "--json", *options)
    assert done.stdout, done.stderr
    summary = json.loads(done.stdout)
    assert done.returncode == (0 if summary["ok"] else 1)
    assert summary["ok"] == (not summary["faults"])
    return summary


def verify_twice(perpro, lines, keys=(PUBLIC_KEY,)):
    """perpro's summary of these lines, which the verifier from the docs must agree with."""
    summary = verify(perpro, save(perpro, "given.jsonl", lines), *(f"--key={key}" for key in keys))
    pems = [(perpro.folder / key).read_bytes() for key in keys]
    faults = seal_verifier.faults(as_bytes(lines), *pems)
    assert summary["ok"] == (not faults), (summary, faults)
    return summary


def named_lines(summary):
    places = (re.match(r"lines? (\d+)(?: to (\d+))?:", fault) for fault in summary["faults"])
    return {n for it in places if it for n in range(int(it[1]), int(it[2] or it[1]) + 1)}


def first_difference(lines, others):
    """As a line's number."""
    pairs = enumerate(zip_longest(lines, others), 1)
    return next((number for number, (one, other) in pairs if one != other), None)


def write_new_key(perpro, public_name):
    key, pem = Ed25519PrivateKey.generate(), serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (perpro.folder / KEY).write_bytes(private)
    public = key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
    (perpro.folder / public_name).write_bytes(public)


@contextmanager
def without_key(perpro):
    settings = perpro.folder / "perpro.toml"
    text = settings.read_text()
    settings.write_text(re.sub(r"(?m)^log_seal_key_file.*\n", "", text))
    yield
    settings.write_text(text)
