"""The sealed log of docs/audit.md in a ledger: tampering, retention, keys and cursors."""

import json
import os
import re
import shutil
import subprocess
import unicodedata
from contextlib import contextmanager
from datetime import timedelta

import pytest

from support.ledgers import Postgres, Sqlite, new_ledger
from support.sealed_log import (
    HOSTILE,
    KEY,
    PUBLIC_KEY,
    RANGE_SIZE,
    add_range,
    as_bytes,
    await_sealed,
    checkpoints,
    entries,
    export,
    first_difference,
    made_up_entry,
    make_calls,
    named_lines,
    ranges,
    read_sealed,
    save,
    verify,
    verify_twice,
    without_key,
    write_new_key,
    write_ranges,
)
from support.system import PATIENCE, REPOSITORY, environment, eventually, require

sqlite_only = pytest.mark.parametrize("ledger", ["sqlite"], indirect=True)


@pytest.fixture(params=["sqlite", "postgres"])
def ledger(request, tmp_path):
    with new_ledger(request.param, tmp_path) as ledger:
        yield ledger


# Ledgers that were tampered with

SECOND_END = "(SELECT log_end FROM saved_checkpoints WHERE position = 2)"
LAST = "(SELECT max(position) FROM saved_checkpoints)"
CHANGES = {
    "change an entry": f"""UPDATE perpro_log SET body = replace(body, '"id":"', '"id":"0')
        WHERE position = {SECOND_END}""",
    "empty an entry": f"UPDATE perpro_log SET body = '' WHERE position = {SECOND_END}",
    "hide an entry in another": f"""UPDATE perpro_log SET body = body || '\n{made_up_entry()}'
        WHERE position = {SECOND_END}""",
    "remove an entry": f"DELETE FROM perpro_log WHERE position = {SECOND_END}",
    "swap two entries": f"""UPDATE perpro_log SET body = (SELECT body FROM saved_log
        WHERE saved_log.position = {SECOND_END} + 1 - perpro_log.position)
        WHERE position IN (1, {SECOND_END})""",
    "change a checkpoint": """UPDATE perpro_checkpoints
        SET body = replace(body, '"time":"2', '"time":"1') WHERE position = 2""",
    "garble a checkpoint": "UPDATE perpro_checkpoints SET body = 'x' WHERE position = 2",
    "remove a checkpoint": "DELETE FROM perpro_checkpoints WHERE position = 2",
    "swap two checkpoints": """UPDATE perpro_checkpoints SET body = (SELECT body
        FROM saved_checkpoints WHERE saved_checkpoints.position = 3 - perpro_checkpoints.position)
        WHERE position IN (1, 2)""",
    "renumber a checkpoint": "UPDATE perpro_checkpoints SET position = 0 WHERE position = 2",
    "end a range early": "UPDATE perpro_checkpoints SET log_end = log_end - 1 WHERE position = 2",
    "end a range late": "UPDATE perpro_checkpoints SET log_end = log_end + 1 WHERE position = 2",
    "end a range before the log": "UPDATE perpro_checkpoints SET log_end = -1 WHERE position = 2",
    "end a range after the log": "UPDATE perpro_checkpoints SET log_end = 9999 WHERE position = 2",
    "remove the first ranges": f"""DELETE FROM perpro_log WHERE position <= {SECOND_END};
        DELETE FROM perpro_checkpoints WHERE position <= 2""",
}
UNDO = """DELETE FROM perpro_log; DELETE FROM perpro_checkpoints;
    INSERT INTO perpro_log OVERRIDING SYSTEM VALUE SELECT * FROM saved_log;
    INSERT INTO perpro_checkpoints SELECT * FROM saved_checkpoints"""


def test_tampering_with_the_ledger_shows(perpro, ledger):
    changes = CHANGES | {
        "add an entry": f"""{ledger.insertion([made_up_entry()])}; UPDATE perpro_checkpoints
            SET log_end = (SELECT max(position) FROM perpro_log) WHERE position = {LAST}"""
    }
    if isinstance(ledger, Sqlite):
        for table in ["log", "checkpoints"]:
            changes[f"put bytes that are no text in {table}"] = (
                f"UPDATE perpro_{table} SET body = body || CAST(x'ff' AS TEXT) WHERE position = 2"
            )
    write_ranges(perpro, 2, PERPRO_LEDGER=ledger.url)
    with perpro.serving(PERPRO_LEDGER=ledger.url):
        sealed = add_range(perpro)
        kept = save(perpro, "kept.jsonl", sealed)
        ledger.change("""CREATE TABLE saved_log AS SELECT * FROM perpro_log;
            CREATE TABLE saved_checkpoints AS SELECT * FROM perpro_checkpoints""")
        for what, statements in changes.items():
            print(what)
            ledger.change(statements)
            lines = export(perpro)
            summary = verify_twice(perpro, lines)
            assert first_difference(lines, sealed) in named_lines(summary), what
            assert verify(perpro)["faults"] == summary["faults"], what
            ledger.change(UNDO)
        assert export(perpro) == sealed

        ledger.change("UPDATE perpro_checkpoints SET latest = 0, key_id = 'other'")
        assert export(perpro) == sealed

        # The server seals the changed tail anew, which only the kept checkpoint can show.
        ledger.change(f"""DELETE FROM perpro_checkpoints WHERE position = {LAST};
            UPDATE perpro_log SET body = replace(body, '"id":"', '"id":"0')
            WHERE position = (SELECT max(position) FROM saved_log)""")
        assert verify_twice(perpro, await_sealed(perpro))["ok"]
        [fault] = verify(perpro, "--checkpoint", kept)["faults"]
        assert "is not the one that was kept" in fault


def test_an_entry_that_sqlite_holds_twice_is_sealed_once(perpro):
    """As after a commit in doubt. The first copy may be sealed by then, or not."""
    ledger, entry = Sqlite(perpro.folder / "perpro.db"), made_up_entry()
    repeat_last = """INSERT INTO log (id, at, body)
        SELECT id, at, body FROM log ORDER BY position DESC LIMIT 1"""
    with perpro.serving():
        before = entries(add_range(perpro))
        ledger.change(f"{repeat_last}; {ledger.insertion([entry])}; {repeat_last}")
        assert entries(await_sealed(perpro)) == [*before, entry]
        ledger.change(repeat_last)
        lines = await_sealed(perpro)
    assert entries(lines) == [*before, entry]
    assert verify_twice(perpro, lines)["ok"]


# Retention


def test_retention_leaves_a_log_that_verifies(perpro, ledger):
    write_ranges(perpro, PERPRO_LEDGER=ledger.url)
    with perpro.serving(PERPRO_LEDGER=ledger.url):
        early = export(perpro, "--cursor-file", "behind")
        make_calls(perpro)
    with perpro.serving(PERPRO_LEDGER=ledger.url, PERPRO_LOG_RETENTION="1s"):
        eventually(lambda: not entries(export(perpro)), "every entry to expire")
    with perpro.serving(PERPRO_LEDGER=ledger.url):
        lines = add_range(perpro)
        first, entry = json.loads(checkpoints(lines)[0]), json.loads(entries(lines)[0])
        assert first["number"] > len(checkpoints(early)) + 1
        assert verify_twice(perpro, lines)["ok"]
        begins = f"begins at checkpoint {first['number']}, with the entry {entry['id']}"
        assert begins in perpro.run("log", "verify")
        said = perpro.run("log", "verify", "--checkpoint", save(perpro, "kept.jsonl", early))
        assert "from before the chain begins" in said
        assert "Retention has removed entries" in said

        behind = perpro.attempt("log", "export", "--cursor-file", "behind")
        assert (behind.returncode, behind.stdout.splitlines()) == (0, lines)
        assert "may have missed some" in behind.stderr
    assert not verify_twice(perpro, lines[len(ranges(lines)[0]) :])["ok"]


@pytest.fixture
def aged(perpro, ledger):
    """A ledger whose first range is two hours old, and whose others are new. Gives its export."""
    with without_key(perpro), perpro.serving(PERPRO_LEDGER=ledger.url):
        pass
    old = [made_up_entry(timedelta(hours=2)) for _ in range(RANGE_SIZE)]
    ledger.change(f"DELETE FROM perpro_log; {ledger.insertion(old)}")
    write_ranges(perpro, PERPRO_LEDGER=ledger.url)
    lines = read_sealed(perpro, PERPRO_LEDGER=ledger.url)
    assert ranges(lines)[0][:-1] == old
    save(perpro, "kept.jsonl", lines)
    return lines


@contextmanager
def keeping_an_hour(perpro, ledger):
    """A server that has had its chance to remove ranges: a clean stop waits for that."""
    with perpro.serving(PERPRO_LEDGER=ledger.url, PERPRO_LOG_RETENTION="1h"):
        pass
    with perpro.serving(PERPRO_LEDGER=ledger.url):
        yield export(perpro)


def test_retention_goes_by_what_was_signed(perpro, ledger, aged):
    ledger.change("UPDATE perpro_log SET at = 0")
    ledger.change("UPDATE perpro_checkpoints SET latest = 0 WHERE position > 1")
    with keeping_an_hour(perpro, ledger) as lines:
        rest = aged[RANGE_SIZE + 1 :]
        assert lines[: len(rest)] == rest
        assert verify(perpro, "--checkpoint", "kept.jsonl")["ok"]


@sqlite_only
def test_retention_believes_no_checkpoint_that_was_backdated(perpro, ledger, aged):
    ledger.change("""UPDATE perpro_checkpoints SET latest = 0,
        body = replace(body, '"latest":"2', '"latest":"1')""")
    with keeping_an_hour(perpro, ledger) as lines:
        assert set(entries(aged)) <= set(lines)
        assert not verify(perpro)["ok"]


@sqlite_only
def test_stretching_an_expired_range_over_new_ones_shows(perpro, ledger, aged):
    ledger.change("""UPDATE perpro_checkpoints
        SET log_end = (SELECT max(position) FROM perpro_log) WHERE position = 1""")
    with keeping_an_hour(perpro, ledger) as lines:
        assert set(entries(aged[RANGE_SIZE:])) <= set(lines) or not verify(perpro)["ok"]


def seal_backdated(perpro, ledger, statements, count):
    """Has the server seal `count` entries that claim to be old, straight after `statements`."""
    old = [made_up_entry(timedelta(hours=2)) for _ in range(count)]
    ledger.change(f"{statements}; {ledger.insertion(old)}")
    return keeping_an_hour(perpro, ledger)


@sqlite_only
def test_an_expired_checkpoint_under_a_later_number_signs_nothing_away(perpro, ledger, aged):
    renumber = """UPDATE perpro_checkpoints SET position = 50,
        log_end = (SELECT max(position) FROM perpro_log) WHERE position = 1"""
    with seal_backdated(perpro, ledger, renumber, RANGE_SIZE):
        assert not verify(perpro)["ok"]


@sqlite_only
def test_backdated_ranges_in_place_of_new_ones_show_against_a_kept_checkpoint(perpro, ledger, aged):
    empty = "DELETE FROM perpro_log; DELETE FROM perpro_checkpoints"
    with seal_backdated(perpro, ledger, empty, RANGE_SIZE * (len(checkpoints(aged)) + 1)):
        assert not verify(perpro, "--checkpoint", "kept.jsonl")["ok"]


# Keys, starts and stops


def test_a_changed_key_goes_on_with_the_chain(perpro):
    write_ranges(perpro)
    write_new_key(perpro, "new.pub")
    write_ranges(perpro)
    lines = read_sealed(perpro)
    old_id, new_id = (json.loads(checkpoints(lines)[at])["key_id"] for at in [0, -1])

    assert verify_twice(perpro, lines, ["new.pub", PUBLIC_KEY])["ok"]
    for key, lacking in [(PUBLIC_KEY, new_id), ("new.pub", old_id)]:
        fault = verify_twice(perpro, lines, [key])["faults"][0]
        assert re.search(f"names the key .{lacking}", fault)

    with perpro.serving(PERPRO_LOG_RETENTION="1s"):
        eventually(lambda: not entries(export(perpro)), "the ranges of both keys to expire")
        assert verify(perpro, "--key", "new.pub")["ok"]


@pytest.mark.parametrize(
    ("put_in_its_place", "cause"),
    [
        pytest.param(lambda key: None, "No such file", id="nothing"),
        # Permissions would not stop root.
        pytest.param(lambda key: key.mkdir(), "Is a directory", id="a folder"),
        pytest.param(lambda key: key.touch(), "private key", id="an empty file"),
        pytest.param(
            lambda key: shutil.copy(key.parents[1] / PUBLIC_KEY, key), "private key", id="public"
        ),
        pytest.param(
            lambda key: shutil.copy(key.with_name("dev-issuer.pem"), key), "Ed25519", id="P-256"
        ),
    ],
)
def test_a_key_that_cannot_be_used_stops_the_start(perpro, put_in_its_place, cause):
    (perpro.folder / KEY).unlink()
    put_in_its_place(perpro.folder / KEY)
    said = perpro.refusal("serve")
    assert KEY in said
    assert cause in said
    assert "is listening" not in said


def test_a_clean_stop_seals_what_is_left(perpro, ledger):
    with perpro.serving(PERPRO_LEDGER=ledger.url):
        decision_id = perpro.read_order(perpro.exchange())["decision_id"]
    assert ledger.count(f"""perpro_checkpoints WHERE body LIKE '%"last_id":"{decision_id}"%'""")


def test_a_server_without_a_key_exports_at_once_and_begins_again_when_it_gets_one(perpro):
    with without_key(perpro), perpro.serving():
        token = perpro.exchange()
        first = export(perpro, "--cursor-file", "cursor")
        decision_id = perpro.read_order(token)["decision_id"]
        [second] = export(perpro, "--cursor-file", "cursor")
        assert json.loads(second)["id"] == decision_id
        assert export(perpro) == [*entries(first), second]
        assert "no checkpoint" in perpro.refusal("log", "verify")
    with perpro.serving():
        lines = await_sealed(perpro)
        again = perpro.attempt("log", "export", "--cursor-file", "cursor")
    assert (again.returncode, again.stdout.splitlines()) == (0, lines)
    assert "begins again" in again.stderr
    summary = verify_twice(perpro, lines)
    assert (summary["ok"], summary["predating"]) == (True, len(first) + 1)


# Cursors, copies and backups


@pytest.mark.parametrize("before", ["", "{}\n", '{}\n{"id": "01'])
def test_an_export_to_a_file_goes_on_from_a_new_line(perpro, before):
    output = perpro.folder / "log.jsonl"
    output.write_text(before)
    command = [perpro.binary, "log", "export", "--cursor-file", "cursor"]
    with perpro.serving(), output.open("a") as file:
        lines = add_range(perpro)
        subprocess.run(command, cwd=perpro.folder, stdout=file, check=True, timeout=PATIENCE)

    assert output.read_text().splitlines() == before.splitlines() + lines


def test_a_damaged_cursor_never_skips_lines(perpro):
    cursor = perpro.folder / "cursor"
    with perpro.serving():
        lines = add_range(perpro)
        assert export(perpro, "--cursor-file", "cursor") == lines
        assert export(perpro, "--cursor-file", "cursor") == []
        good = cursor.read_bytes()

        for damaged in [b"", good[:-5], good.replace(b":", b":9", 1)]:
            cursor.write_bytes(damaged)
            assert export(perpro, "--cursor-file", "cursor") == lines
            assert cursor.read_bytes() == good

        for damaged in [good[:8], b"\0" * len(good), b"\xff\xfe\xfd", HOSTILE.encode()]:
            for options in [[], ["--follow"]]:
                (perpro.folder / "place.txt").write_bytes(damaged)
                done = perpro.attempt("log", "export", "--cursor-file", "place.txt", *options)
                assert (done.returncode, done.stdout) == (1, "")
                assert is_text(done.stderr)
                assert "place.txt" in done.stderr
                assert (perpro.folder / "place.txt").read_bytes() == damaged


def test_copies_keep_the_chain_and_the_cursor(perpro, tmp_path):
    with (
        new_ledger("sqlite", tmp_path) as first,
        new_ledger("postgres", tmp_path) as second,
        new_ledger("sqlite", tmp_path) as third,
    ):
        # Retention leaves a range without entries, and positions that a copy does not keep.
        with perpro.serving(PERPRO_LEDGER=first.url, PERPRO_LOG_RETENTION="1s"):
            perpro.exchange()
            eventually(lambda: not entries(export(perpro)), "every entry to expire")
        fed, source = [], None
        for ledger in [first, second, third]:
            count = len(fed)
            if source:
                if isinstance(source, Postgres):
                    others = "datname = current_database() AND pid <> pg_backend_pid()"
                    sessions = f"pg_stat_activity WHERE {others}"
                    eventually(lambda it=sessions: not second.count(it), "the sessions to end")
                perpro.run("ledger", "copy", source.url, ledger.url)
            with perpro.serving(PERPRO_LEDGER=ledger.url):
                fed += export(perpro, "--cursor-file", "cursor")
                assert len(fed) > count
                assert export(perpro)[: len(fed)] == fed
                make_calls(perpro)
            assert verify_twice(perpro, fed)["ok"]
            source = ledger


def test_a_backup_verifies_and_what_its_restore_lost_shows(perpro):
    write_ranges(perpro)
    with perpro.serving():
        backed_up = export(perpro, "--cursor-file", "before")
        perpro.run("backup", "backup.db")
        add_range(perpro)
        kept = save(perpro, "kept.jsonl", export(perpro, "--cursor-file", "after"))
    with perpro.serving(PERPRO_LEDGER="sqlite:backup.db"):
        lines = add_range(perpro)
        assert backed_up + export(perpro, "--cursor-file", "before") == lines
        assert verify_twice(perpro, lines)["ok"]
        assert not verify(perpro, "--checkpoint", kept)["ok"]
        again = perpro.attempt("log", "export", "--cursor-file", "after")
    assert (again.returncode, again.stdout.splitlines()) == (0, lines)
    assert "may have missed some" in again.stderr


# A model's text


def is_text(output):
    """Whether it has nothing that a terminal would act on, other than line ends."""
    categories = {unicodedata.category(character) for character in output.replace("\n", "")}
    return not categories & {"Cc", "Cf", "Zl", "Zp"}


def test_a_models_text_stays_text_in_an_export(perpro, ledger):
    text = f'{HOSTILE}\n{{"event":"checkpoint","time":"1999-01-01T00:00:00Z"}}'
    with perpro.serving(PERPRO_LEDGER=ledger.url):
        arguments = {"order_id": text, "amount": 1}
        reply = perpro.authorize(
            perpro.exchange(), "refund_order", arguments, key="key", tool_call_id=text
        )
    lines = read_sealed(perpro, PERPRO_LEDGER=ledger.url)
    assert re.fullmatch(b"[ -~\n]*", as_bytes(lines))
    [entry] = [it for it in map(json.loads, lines) if it.get("id") == reply["decision_id"]]
    assert entry["tool_call_id"] == entry["arguments"]["order_id"] == text
    assert verify_twice(perpro, lines)["ok"]


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_what_verify_quotes_stays_text(perpro, options):
    with without_key(perpro), perpro.serving():
        pass
    ledger = Sqlite(perpro.folder / "perpro.db")
    ledger.change(f"DELETE FROM log; {ledger.insertion([made_up_entry(id_=HOSTILE)])}")
    write_ranges(perpro)
    lines = read_sealed(perpro)
    key_id = f'"key_id":{json.dumps(HOSTILE, ensure_ascii=False)}'
    other_key = re.sub('"key_id":"[^"]*"', lambda _: key_id, lines[-1])
    for given, code in [(lines, 0), (lines[1:], 1), ([*lines[:-1], other_key], 1)]:
        done = perpro.attempt("log", "verify", save(perpro, "given.jsonl", given), *options)
        assert done.returncode == code
        assert "[2J" in done.stdout
        assert is_text(done.stdout + done.stderr), done.stdout


# The docs


def test_the_shell_lines_of_the_docs_work(perpro, tmp_path):
    page = (REPOSITORY / "docs/audit.md").read_text()
    section = page.partition("## A log that shows tampering")[2].partition("\n## ")[0]
    make_key, check, keep, feed = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    require("openssl")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/perpro").symlink_to(perpro.binary)
    path = f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": perpro.folder, "env": environment(PATH=path), "text": True}

    def shell(script):
        command = ["bash", "-euo", "pipefail", "-c", script]
        return subprocess.check_output(command, timeout=PATIENCE, **options)

    for name in [KEY, PUBLIC_KEY]:
        (perpro.folder / name).unlink()
    shell(make_key)
    file = perpro.folder / "log.jsonl"
    with perpro.serving():
        lines = add_range(perpro)
        assert shell(check).count("Verified") == 2
        assert "Verified" in shell(keep)
        assert (perpro.folder / "kept.jsonl").read_text() == f"{lines[-1]}\n"

        file.write_text("")
        with subprocess.Popen(["bash", "-c", f"exec {feed}"], **options) as feeder:
            try:
                lines = add_range(perpro)
                eventually(lambda: file.read_bytes() == as_bytes(lines), "the new range")
            finally:
                feeder.kill()
    assert verify_twice(perpro, lines)["ok"]
