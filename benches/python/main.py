"""Measures the CPU that a read costs through the Python guard, and by a bare gRPC call.

Exits with 1 if, with one call in flight, the guard takes more than 1.5 times as much, or if an
answer is wrong.
"""

import argparse
import asyncio
import inspect
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import grpc
import perpro
from server import SECRETS, BenchmarkError, Server, wait_for

from reads import BACKEND, TOOL, BareReads, GuardedReads, get_token

MAX_RATIO = 1.5
MANY_IN_FLIGHT = 8
LOG_SECONDS = 30


@dataclass
class Side:
    """One way to read, and its microseconds of CPU for a call in each round."""

    read: Callable[[], object]
    in_flight: int = 1
    turns: list[float] = field(default_factory=list)

    async def take_turn(self, calls: int) -> float:
        """Counts the user and system time of all threads, so gRPC's own too."""
        start = time.process_time()
        left = iter(range(calls))
        await asyncio.gather(*(self._read_for_each(left) for _ in range(self.in_flight)))
        return (time.process_time() - start) / calls * 1e6

    async def _read_for_each(self, calls: Iterator[int]) -> None:
        if inspect.iscoroutinefunction(self.read):
            for _ in calls:
                await self.read()
        else:
            for _ in calls:
                self.read()


@dataclass
class Row:
    name: str
    bare: Side
    guarded: Side

    def ratio(self) -> float:
        pairs = zip(self.guarded.turns, self.bare.turns, strict=True)
        return median(guarded / bare for guarded, bare in pairs)

    def misses(self) -> bool:
        return self.guarded.in_flight == 1 and self.ratio() > MAX_RATIO


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/python/run", description=__doc__)
    parser.add_argument("--perpro", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--rounds", type=int, default=31, help="default: %(default)s")
    parser.add_argument("--calls", type=int, default=200, help="in a turn (default: %(default)s)")
    options = parser.parse_args()
    if min(options.rounds, options.calls) < 1:
        parser.error("--rounds and --calls must be at least 1")
    return options


async def connect(server: Server, cleanup: AsyncExitStack) -> list[Row]:
    token = get_token(server)
    guard = perpro.Guard(f"http://{server.address}", BACKEND, secret=SECRETS[BACKEND])
    guarded = GuardedReads(cleanup.enter_context(guard), token)

    no_proxy = [("grpc.enable_http_proxy", 0)]
    channel = cleanup.enter_context(grpc.insecure_channel(server.address, no_proxy))
    async_channel = grpc.aio.insecure_channel(server.address, no_proxy)
    await cleanup.enter_async_context(async_channel)
    bare = BareReads(channel, async_channel, server.basic(BACKEND), token)

    return [
        Row("Sync", Side(bare.read), Side(guarded.read)),
        Row("Async", Side(bare.read_async), Side(guarded.read_async)),
        Row(
            "Async", Side(bare.read_async, MANY_IN_FLIGHT), Side(guarded.read_async, MANY_IN_FLIGHT)
        ),
    ]


async def run_rounds(sides: list[Side], rounds: int, calls: int) -> int:
    """Returns the number of reads, those of the warm-up included."""
    for side in sides:
        await side.take_turn(calls)
    for number in range(rounds):
        # Every other round runs backwards, so that no side always follows the same one.
        for side in reversed(sides) if number % 2 else sides:
            side.turns.append(await side.take_turn(calls))
    return len(sides) * (rounds + 1) * calls


def check_log(server: Server, reads: int) -> None:
    """Fails unless every read reached perpro, and did so once."""
    filters = ["--event", "decision", "--tool", f"{BACKEND}/{TOOL}", "--result", "allow"]

    def is_complete() -> bool:
        return len(server.run("log", "--json", *filters).splitlines()) == reads

    wait_for(f"a log of exactly {reads:,} reads", is_complete, LOG_SECONDS)


async def measure(options: argparse.Namespace) -> list[Row]:
    async with AsyncExitStack() as cleanup:
        folder = Path(cleanup.enter_context(TemporaryDirectory()))
        server = Server(options.perpro, folder / "server", "sqlite:perpro.db")
        cleanup.enter_context(server.serving())
        rows = await connect(server, cleanup)
        sides = [side for row in rows for side in (row.bare, row.guarded)]
        reads = await run_rounds(sides, options.rounds, options.calls)
        check_log(server, reads)
        print(f"perpro logged all {reads:,} reads\n", file=sys.stderr)
        return rows


def print_table(rows: list[Row]) -> None:
    print("| Caller | In flight | Bare call, µs of CPU | Guarded read, µs of CPU | Ratio |")
    print("|---|--:|--:|--:|--:|")
    for row in rows:
        bare, guarded = median(row.bare.turns), median(row.guarded.turns)
        mark = f", above {MAX_RATIO}" if row.misses() else ""
        figures = f"{bare:.0f} | {guarded:.0f} | {row.ratio():.2f}{mark}"
        print(f"| {row.name} | {row.guarded.in_flight} | {figures} |")


def main() -> int:
    try:
        rows = asyncio.run(measure(parse_options()))
    except (BenchmarkError, perpro.ProblemError, grpc.RpcError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    print_table(rows)
    return int(any(row.misses() for row in rows))


if __name__ == "__main__":
    sys.exit(main())
