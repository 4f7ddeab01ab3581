"""Takes the README's picture of the console. In tests/interop:

PERPRO_BIN=../../target/release/perpro python -m console.screenshot
"""

import os
import random
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from console import past
from console.office import Office, work
from console.people import OPERATOR, sign_in
from support.browser import chromium
from support.system import REPOSITORY, eventually

LEDGER = "sqlite:perpro.db"
WEIGHTS = {"reads": 30, "exposed": 12, "denied": 7, "in doubt": 1, "approved": 8, "waiting": 9}
TASKS_BY_HOUR = [
    *[14, 9, 7, 5, 6, 8, 15, 31, 58, 83, 97, 92],
    *[71, 80, 99, 104, 88, 66, 44, 33, 27, 22, 19, 16],
]


@contextmanager
def busy_office(binary, folder):
    """A server with a day's work behind it. Gives it with its newest tasks."""
    office = Office(binary, folder)
    chance, now = random.Random(1), time.time()
    starts = [
        (hour + chance.random()) * 3600
        for hour in range(int(now // 3600) - 24, int(now // 3600) + 1)
        for _ in range(TASKS_BY_HOUR[hour % 24])
    ]
    entries = past.repeat(
        past.record_tasks(office), [it for it in starts if it < now - 60], WEIGHTS
    )
    with office.serving():
        past.write(office, LEDGER, entries)
        eventually(
            lambda: past.indexed_segments(office, LEDGER) >= len(entries) // 1024, "the index"
        )
        yield office, work(office)


def main():
    binary = Path(os.environ["PERPRO_BIN"]).resolve()
    with (
        TemporaryDirectory() as folder,
        busy_office(binary, Path(folder) / "perpro") as (office, _),
        chromium() as browser,
    ):
        olga = sign_in(browser, office, OPERATOR, viewport={"width": 1100, "height": 900})
        olga.open("/console")
        heading = olga.page.get_by_role("heading", name="Latest calls").bounding_box()
        olga.page.screenshot(
            path=REPOSITORY / "docs/images/console.png",
            clip={"x": 0, "y": 0, "width": 1100, "height": heading["y"]},
        )


if __name__ == "__main__":
    main()
