"""What `perpro log verify` notices in an export, and what it forgives."""

import json
import random
import subprocess

import pytest

from support.perpro import Perpro
from support.sealed_log import (
    KEY,
    checkpoints,
    entries,
    first_difference,
    is_checkpoint,
    made_up_entry,
    named_lines,
    ranges,
    read_sealed,
    save,
    verify,
    verify_twice,
    write_ranges,
)
from support.system import PATIENCE, environment


@pytest.fixture(scope="module")
def auditor(binary, tmp_path_factory):
    """A folder in which no server runs while a test does."""
    return Perpro(binary, tmp_path_factory.mktemp("auditor") / "perpro")


@pytest.fixture(scope="module")
def sample(auditor):
    """A real export, of at least three ranges."""
    write_ranges(auditor, 3)
    return read_sealed(auditor)


@pytest.fixture(scope="module")
def other_sample(auditor):
    """The export of another ledger, which the same key sealed."""
    write_ranges(auditor, 2, PERPRO_LEDGER="sqlite:other.db")
    return read_sealed(auditor, PERPRO_LEDGER="sqlite:other.db")


# Exports that were tampered with


def tampered(lines, others, rng):
    """Yields what was done, and the result. Each way is tried on each line or range."""

    def changed(line):
        at = rng.randrange(len(line))
        character = rng.choice([it for it in '019afAZ"{}:,\\ é' if it != line[at]])
        return line[:at] + character + line[at + 1 :]

    def moved(items, index):
        rest = items[:index] + items[index + 1 :]
        to = rng.choice([it for it in range(len(items)) if it != index])
        return [*rest[:to], items[index], *rest[to:]]

    for index, line in enumerate(lines):
        before, after = lines[:index], lines[index + 1 :]
        for _ in range(6 if is_checkpoint(line) else 1):
            yield "change", [*before, changed(line), *after]
        yield "add an entry", [*before, made_up_entry(), line, *after]
        yield "add a checkpoint", [*before, line, rng.choice(checkpoints(others)), *after]
        yield "remove", before + after
        yield "move", moved(lines, index)
        yield "cut off the head", after
        yield "cut off the tail", before

    parts, other_parts = ranges(lines), ranges(others)
    for index in range(len(parts)):
        before, after = parts[:index], parts[index + 1 :]
        replacement = other_parts[min(index, len(other_parts) - 1)]
        for what, result in [
            ("remove a range", before + after),
            ("move a range", moved(parts, index)),
            ("replace a range", [*before, replacement, *after]),
        ]:
            yield what, [line for part in result for line in part]


def test_an_untouched_export_verifies(auditor, sample):
    summary = verify_twice(auditor, sample)
    counts = [summary[name] for name in ["sealed", "checkpoints", "not_yet_sealed", "predating"]]
    assert summary["ok"]
    assert counts == [len(entries(sample)), len(checkpoints(sample)), 0, 0]
    for *lines, checkpoint in ([json.loads(line) for line in part] for part in ranges(sample)):
        assert (checkpoint["first_id"], checkpoint["last_id"]) == (lines[0]["id"], lines[-1]["id"])


def test_both_verifiers_catch_each_tampering_and_perpro_names_its_place(
    auditor, sample, other_sample
):
    kept, lost_tails = save(auditor, "kept.jsonl", sample[-1:]), 0
    for what, lines in tampered(sample, other_sample, random.Random(1)):
        summary = verify_twice(auditor, lines)
        place = first_difference(lines, sample)
        if (what, place) == ("replace a range", 1):
            # It is a good first range. The chain breaks after it.
            place += len(ranges(other_sample)[0])
        case = what, place, summary["faults"]
        if lines != sample[: len(lines)]:
            assert place in named_lines(summary), case
        elif not checkpoints(lines):
            assert "no checkpoint" in summary["faults"][0], case
        else:
            lost_tails += 1
            assert summary["ok"], case
            [fault] = verify(auditor, "given.jsonl", "--checkpoint", kept)["faults"]
            assert f"checkpoint {len(checkpoints(sample))}, which was kept, is missing" in fault
    assert lost_tails


def test_only_the_range_that_was_changed_is_named(auditor, sample):
    first, second, *_ = ranges(sample)
    lines = [*first, second[0].replace('"id":"', '"id":"0'), *sample[len(first) + 1 :]]
    said = auditor.refusal("log", "verify", save(auditor, "given.jsonl", lines))
    assert said.startswith(f"lines {len(first) + 1} to {len(first) + len(second)}: ")
    assert "Not verified: 1 fault." in said


def test_a_whole_other_log_shows_only_against_a_kept_checkpoint(auditor, sample, other_sample):
    assert verify_twice(auditor, other_sample)["ok"]
    kept = save(auditor, "kept.jsonl", ranges(sample)[0])
    [fault] = verify(auditor, "given.jsonl", "--checkpoint", kept)["faults"]
    assert "checkpoint 1 is not the one that was kept" in fault


def test_entries_after_the_last_checkpoint_are_counted_and_half_a_line_is_named(auditor, sample):
    summary = verify_twice(auditor, [*sample, made_up_entry(), made_up_entry()])
    assert (summary["ok"], summary["not_yet_sealed"]) == (True, 2)
    assert named_lines(verify_twice(auditor, [*sample, made_up_entry()[:40]])) == {len(sample) + 1}


# Exports that only travelled


def test_repeats_are_ignored(auditor, sample):
    rng = random.Random(1)
    for _ in range(10):
        start, end = sorted(rng.sample(range(len(sample) + 1), 2))
        summary = verify_twice(auditor, sample[:end] + sample[start:])
        assert (summary["ok"], summary["repeated_lines"]) == (True, end - start)
        assert summary["sealed"] == len(entries(sample))


@pytest.mark.parametrize("source", ["given.jsonl", "-"])
@pytest.mark.parametrize(
    ("start", "line_end", "encoding"),
    [
        ("", "\n", "ascii"),
        ("", "\r\n", "ascii"),
        ("", " \t\n\n  ", "ascii"),
        ("\ufeff", "\r\n", "utf-8"),
        ("\ufeff", "\r\n", "utf-16-le"),
        ("\ufeff", "\n", "utf-16-be"),
    ],
)
def test_line_ends_and_encodings_change_nothing(auditor, sample, source, start, line_end, encoding):
    def verify_encoded(lines):
        data = (start + line_end.join(lines)).encode(encoding)
        (auditor.folder / "given.jsonl").write_bytes(data if source != "-" else b"")
        return subprocess.run(
            [auditor.binary, "log", "verify", source, "--checkpoint", "kept.jsonl"],
            cwd=auditor.folder,
            env=environment(),
            input=data if source == "-" else b"",
            capture_output=True,
            timeout=PATIENCE,
        )

    (auditor.folder / "kept.jsonl").write_bytes((start + sample[-1] + line_end).encode(encoding))
    done = verify_encoded(sample)
    assert done.returncode == 0, done
    assert f"Verified {len(entries(sample))} entries".encode() in done.stdout
    assert verify_encoded(sample[1:]).returncode == 1


def test_a_rotated_file_verifies_by_the_checkpoint_that_it_follows(auditor, sample, other_sample):
    first, second, *_ = ranges(sample)
    later = sample[len(first + second) :]
    assert "checkpoints 1 to 2 are missing" in verify_twice(auditor, later)["faults"][0]

    def verify_after(earlier, lines=later):
        kept = save(auditor, "earlier.jsonl", earlier)
        return verify(auditor, save(auditor, "later.jsonl", lines), "--checkpoint", kept)

    summary = verify_after(first + second)
    assert (summary["ok"], summary["first_checkpoint"]) == (True, 3)
    assert not verify_after(first)["ok"]
    assert not verify_after(ranges(other_sample)[1])["ok"]
    assert not verify_after(first + second, later[1:])["ok"]


def test_verify_says_why_it_cannot_use_a_file(auditor, sample):
    given = save(auditor, "given.jsonl", sample)
    save(auditor, "entries.jsonl", entries(sample))
    save(auditor, "forged.jsonl", [sample[-1].replace('"number":', '"number":1')])
    for arguments, file, cause in [
        ([], "absent.jsonl", "No such file"),
        ([given, "--key"], "absent.pub", "No such file"),
        ([given, "--key"], KEY, "key"),
        ([given, "--checkpoint"], "entries.jsonl", "no checkpoint"),
        ([given, "--checkpoint"], "forged.jsonl", "signature is wrong"),
    ]:
        said = auditor.refusal("log", "verify", *arguments, file)
        assert file in said
        assert cause in said
