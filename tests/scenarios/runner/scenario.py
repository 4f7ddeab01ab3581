"""The scenarios as they are read, and the pairs of clients that play each."""

import itertools
import tomllib
from dataclasses import dataclass, field
from typing import Any

from .clients import CLIENTS, SUITE


@dataclass(frozen=True, kw_only=True)
class Scenario:
    topic: str
    name: str
    effects: int
    """How many effects there must be in the end."""
    steps: list[dict[str, Any]]
    mixed: bool = False
    """Whether each client's runtime also plays it with each other's backend."""
    only_backends: list[str] = field(default_factory=list)
    not_for: list[str] = field(default_factory=list)
    """The clients that play no part in it."""
    because: str = ""
    """Why some clients are left out."""
    settings: dict[str, str] = field(default_factory=dict)
    """Top-level keys of `perpro.toml`, for a server of its own."""

    def __post_init__(self) -> None:
        named = {*self.only_backends, *self.not_for}
        assert named <= set(CLIENTS), f"{self.name}: no such client"
        assert bool(named) == bool(self.because), f"{self.name}: say why"

    def kills(self, process: str) -> bool:
        return any(step["do"] == "kill" and step["process"] == process for step in self.steps)


@dataclass(frozen=True, eq=False)
class Case:
    """A scenario, with the clients that play its runtime and its backend."""

    scenario: Scenario
    runtime: str
    backend: str

    @property
    def id(self) -> str:
        clients = self.runtime if self.runtime == self.backend else f"{self.runtime}-{self.backend}"
        return f"{self.scenario.topic}: {self.scenario.name} ({clients})"

    @property
    def missing(self) -> str | None:
        return CLIENTS[self.runtime].missing or CLIENTS[self.backend].missing


def load_cases() -> list[Case]:
    cases = []
    for path in sorted((SUITE / "data").glob("*.toml")):
        document = tomllib.loads(path.read_text(encoding="utf-8"))
        assert list(document) == ["scenario"], f"{path.name} must hold only [[scenario]] tables"
        for table in document["scenario"]:
            scenario = Scenario(topic=path.stem, **table)
            for runtime, backend in itertools.product(CLIENTS, scenario.only_backends or CLIENTS):
                is_left_out = runtime in scenario.not_for or backend in scenario.not_for
                if not is_left_out and (scenario.mixed or runtime == backend):
                    cases.append(Case(scenario, runtime, backend))
    return cases
