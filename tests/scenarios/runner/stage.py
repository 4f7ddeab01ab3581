"""The processes and addresses that one case plays with."""

import asyncio
import contextlib
from dataclasses import dataclass
from pathlib import Path

from .clients import CLIENTS
from .driver import Driver
from .faults import Network
from .proxies import grpc_proxy, http_proxy
from .scenario import Case
from .server import Server, reserve_port


@dataclass(frozen=True)
class Shared:
    """What all cases use, unless they need their own. Starting processes is most of the work."""

    server: Server
    drivers: dict[tuple[str, str], Driver]
    """By role and client."""


class Stage:
    def __init__(
        self, case: Case, shared: Shared, folder: Path, cleanup: contextlib.AsyncExitStack
    ) -> None:
        self.network = Network()
        self.server = shared.server
        self.folder = folder
        self._scenario = case.scenario
        self._clients = {"runtime": CLIENTS[case.runtime], "backend": CLIENTS[case.backend]}
        self._shared = shared
        self._cleanup = cleanup
        self._own_drivers: dict[str, Driver] = {}
        self._proxies: dict[str, str] = {}
        self._starting = asyncio.Lock()

    async def set_up(self) -> None:
        self.folder.mkdir()
        if self._scenario.settings or self._scenario.kills("perpro"):
            server = Server(self.folder / "server", self._scenario.settings)
            self.server = await self._cleanup.enter_async_context(server)

    async def driver(self, role: str) -> Driver:
        """The process that plays `role`. After a kill, it is a new one."""
        if not self._scenario.kills(role):
            return self._shared.drivers[role, self._clients[role].name]
        async with self._starting:
            if role not in self._own_drivers:
                driver = await Driver.start(self._clients[role], self.folder / f"{role}.log")
                self._cleanup.push_async_callback(driver.kill)
                self._own_drivers[role] = driver
        return self._own_drivers[role]

    def other_backend(self) -> Driver:
        """A process with the backend's client that runs none of this case's tools."""
        return self._shared.drivers["runtime", self._clients["backend"].name]

    async def kill(self, role: str) -> None:
        await self._own_drivers.pop(role).kill()

    async def url(self, role: str, template: str) -> str:
        """Fills in `{perpro}`, an address of the server, and `{closed}`, where nothing listens."""
        closed = self._cleanup.enter_context(reserve_port()).getsockname()[1]
        return template.format(perpro=await self._address(role), closed=f"127.0.0.1:{closed}")

    async def _address(self, role: str) -> str:
        # With no proxy in between, it is the client's own connection that a kill breaks.
        if self._scenario.kills("perpro"):
            return self.server.address
        protocol = self._clients[role].protocol
        if protocol not in self._proxies:
            proxy = {"grpc": grpc_proxy, "http": http_proxy}[protocol]
            serving = proxy(self.server.address, self.network)
            self._proxies[protocol] = await self._cleanup.enter_async_context(serving)
        return self._proxies[protocol]
