"""The clients under test, and how each one's driver is started."""

import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

SUITE = Path(__file__).resolve().parents[1]
REPOSITORY = SUITE.parents[1]


@dataclass(frozen=True)
class Client:
    name: str
    protocol: Literal["grpc", "http"]
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)
    missing: str | None = None
    """Why its driver cannot run here, if it cannot."""


def _built(variable: str) -> str:
    path = os.environ.get(variable)
    return str(Path(path).resolve()) if path else ""


def _unless_set(variable: str) -> str | None:
    return None if os.environ.get(variable) else f"{variable} does not name a built driver"


CLIENTS = {
    client.name: client
    for client in [
        Client(
            "rust",
            "grpc",
            [_built("PERPRO_RUST_DRIVER")],
            missing=_unless_set("PERPRO_RUST_DRIVER"),
        ),
        Client(
            "python",
            "grpc",
            [sys.executable, str(SUITE / "drivers/python/main.py")],
            environment={"PYTHONPATH": str(REPOSITORY / "clients/python/src")},
        ),
        Client(
            "typescript",
            "http",
            ["node", _built("PERPRO_TYPESCRIPT_DRIVER")],
            missing=_unless_set("PERPRO_TYPESCRIPT_DRIVER"),
        ),
    ]
}
