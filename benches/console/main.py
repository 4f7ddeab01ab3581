"""Times each page of the console over a long log and over a short one.

Exits with 1 if a page takes more than 5 times as long over the long one, or shows something wrong.
"""

import argparse
import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from calls import Models, leave_in_doubt, record_models
from history import History
from ledgers import Ledger, Postgres, Sqlite
from pages import IN_DOUBT, Expected, Page
from server import BenchmarkError, Json, Server, wait_for

MAX_RATIO = 5
SEGMENT = 1024
REQUESTS_PER_TURN = 5
CATCH_UP_SECONDS = 1800
ENGINES = {"sqlite": "SQLite", "postgres": "PostgreSQL"}


@dataclass
class Side:
    """A running server whose log is sealed and indexed."""

    server: Server
    pages: list[Page]
    entries: int
    sealing_seconds: float
    indexing_seconds: float
    bytes_before_index: int
    index_bytes: int


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/console/run", description=__doc__)
    parser.add_argument("--perpro", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--short", type=int, default=10_000, help="entries (default: %(default)s)")
    parser.add_argument("--long", type=int, default=10**6, help="entries (default: %(default)s)")
    parser.add_argument(
        "--tail",
        type=int,
        default=SEGMENT // 2,
        help="about how many entries follow the index's last segment. Pages read those one by one, "
        "so both logs get as many: the short one is cut, and the long one extended "
        "(default: %(default)s, the average)",
    )
    parser.add_argument("--rounds", type=int, default=9, help="default: %(default)s")
    parser.add_argument("--engine", choices=ENGINES, action="append", help="default: both")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not 2 * SEGMENT <= options.short <= options.long:
        parser.error(f"--short must be at least {2 * SEGMENT}, and at most --long")
    if not 0 <= options.tail <= 900:
        parser.error("--tail must be from 0 to 900")
    return options


def prepare(server: Server, ledger: Ledger, models: Models, size: int, cleanup: ExitStack) -> Side:
    expected = Expected()

    def entries() -> Iterator[tuple[int, Json]]:
        for at, entry in History(models, size, int(time.time() * 1000)).entries():
            expected.see(at, entry)
            yield at, entry

    def seconds_until(what: str, column: str, table: str, least: int) -> float:
        query, start = f"SELECT {column} FROM {ledger.prefix}{table}", time.monotonic()
        query += " ORDER BY position DESC LIMIT 1"
        wait_for(what, lambda: ledger.number(f"SELECT ({query})") >= least, CATCH_UP_SECONDS)
        return time.monotonic() - start

    # The first start makes the tables.
    with server.serving():
        pass
    ledger.append(entries())
    ledger.settle()
    with server.serving():
        sealing_seconds = seconds_until("the seals", "log_end", "checkpoints", size)
    before = ledger.bytes()

    server.turn_console_on()
    cleanup.enter_context(server.serving())
    indexing_seconds = seconds_until("the index", "position", "log_segments", size // SEGMENT)
    ledger.settle()
    index_bytes = ledger.bytes() - before

    for entry in leave_in_doubt(server, IN_DOUBT):
        expected.see(int(datetime.fromisoformat(entry["time"]).timestamp() * 1000), entry)
    server.sign_in()
    return Side(
        server, expected.pages(), size, sealing_seconds, indexing_seconds, before, index_bytes
    )


def take_turn(server: Server, page: Page) -> float:
    """The median of a few requests, in milliseconds."""
    times = []
    for _ in range(REQUESTS_PER_TURN):
        start = time.perf_counter()
        text = server.fetch(page.path)
        times.append((time.perf_counter() - start) * 1000)
    if not page.is_right(text) or "still being indexed" in text:
        raise BenchmarkError(f"{page.path} is wrong: {text.partition('<main>')[2][:3000]}")
    return median(times)


def compare(short: Side, long: Side, rounds: int) -> float:
    """Prints the table, and returns its greatest ratio."""
    turns: dict[tuple[str, bool], list[float]] = defaultdict(list)
    short.server.reconnect()
    # Round 0 warms up.
    for number in range(rounds + 1):
        for pages in zip(short.pages, long.pages, strict=True):
            pair = list(zip((short, long), pages, strict=True))
            for side, page in reversed(pair) if number % 2 else pair:
                turns[page.name, side is long].append(take_turn(side.server, page))

    print(f"| Page | {short.entries:,} entries, ms | {long.entries:,} entries, ms | Ratio |")
    print("|---|--:|--:|--:|")
    ratios = []
    for page in short.pages:
        few, many = (median(turns[page.name, is_long][1:]) for is_long in (False, True))
        ratios.append(many / few)
        mark = f", above {MAX_RATIO}" if many / few > MAX_RATIO else ""
        print(f"| {page.name} | {few:.2f} | {many:.2f} | {many / few:.1f}{mark} |")
    return max(ratios)


def measure(engine: str, options: argparse.Namespace) -> float:
    sizes = {
        "short": options.short - (options.short - options.tail) % SEGMENT,
        "long": options.long + (options.tail - options.long) % SEGMENT,
    }
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(TemporaryDirectory()))
        models = record_models(Server(options.perpro, folder / "models", "sqlite:perpro.db"))
        sides = []
        for name, size in sizes.items():
            print(f"Filling, sealing and indexing {size:,} entries", file=sys.stderr)
            ledger: Ledger = Sqlite(folder / f"{name}.db")
            if engine == "postgres":
                ledger = Postgres(os.environ["PERPRO_TEST_POSTGRES"], f"console_{name}")
            server = Server(options.perpro, folder / name, ledger.address)
            sides.append(prepare(server, ledger, models, size, cleanup))

        short, long = sides
        print(f"### {ENGINES[engine]}\n")
        ratio = compare(short, long, options.rounds)
        print(
            f"\nSealing {long.entries:,} entries took {long.sealing_seconds:.1f} s, and indexing "
            f"them {long.indexing_seconds:.1f} s. The index added {long.index_bytes / 1e6:,.1f} MB "
            f"to a ledger of {long.bytes_before_index / 1e6:,.1f} MB "
            f"({long.index_bytes / long.bytes_before_index:.1%}).\n",
            flush=True,
        )
        return ratio


def main() -> int:
    options = parse_options()
    try:
        ratios = [measure(engine, options) for engine in dict.fromkeys(options.engine or ENGINES)]
    except BenchmarkError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return int(max(ratios) > MAX_RATIO)


if __name__ == "__main__":
    sys.exit(main())
