"""A real server in a temporary folder, and the people around it."""

import asyncio
import os
import socket
import time
import uuid
from pathlib import Path
from typing import Any, Self

import jwt

from .clients import SUITE

ISSUER = "urn:perpro:dev-issuer"
# Below the defaults, so that going beyond them does not hold up the cases that share a process.
RESULT_BYTES = 16 << 10
REQUEST_BYTES = 128 << 10


def reserve_port() -> socket.socket:
    """A loopback port that refuses connections, and that only a server told to will listen on."""
    reserved = socket.socket()
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reserved.bind(("127.0.0.1", 0))
    return reserved


def claims(token: str) -> dict[str, Any]:
    return jwt.decode(token, options={"verify_signature": False})


async def outlive(token: str) -> None:
    """Returns once the token has expired."""
    await asyncio.sleep(claims(token)["exp"] - time.time() + 0.1)


class Server:
    def __init__(self, folder: Path, settings: dict[str, str]) -> None:
        self._binary = str(Path(os.environ["PERPRO_BIN"]).resolve())
        self._folder = folder
        # Held throughout, so that the port is still free after a kill.
        self._port = reserve_port()
        self.address = f"127.0.0.1:{self._port.getsockname()[1]}"
        self._process: asyncio.subprocess.Process | None = None
        self._environment = {
            name: value for name, value in os.environ.items() if not name.startswith("PERPRO_")
        }
        self._environment["PERPRO_LIMITS_RESULT_BYTES"] = str(RESULT_BYTES)
        self._environment["PERPRO_LIMITS_REQUEST_BYTES"] = str(REQUEST_BYTES)
        for name, value in settings.items():
            self._environment[f"PERPRO_{name.upper()}"] = value

    async def __aenter__(self) -> Self:
        self._folder.mkdir()
        await self.run("init", ".", "--listen", self.address)
        self._add_to_bundle()
        await self.start()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.kill()
        self._port.close()

    async def start(self) -> None:
        log = self._folder / "server.log"
        with log.open("a") as errors:
            self._process = await asyncio.create_subprocess_exec(
                self._binary,
                "serve",
                cwd=self._folder,
                env=self._environment,
                stdout=asyncio.subprocess.PIPE,
                stderr=errors,
            )
        assert self._process.stdout
        assert b"listening" in await self._process.stdout.readline(), log.read_text()

    async def kill(self) -> None:
        if self._process and self._process.returncode is None:
            self._process.kill()
            await self._process.wait()

    async def run(self, *arguments: str, **environment: str) -> str:
        process = await asyncio.create_subprocess_exec(
            self._binary,
            *arguments,
            cwd=self._folder,
            env=self._environment | environment,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        output, errors = await process.communicate()
        assert process.returncode == 0, errors.decode()
        return output.decode()

    def secret(self, name: str) -> str:
        return (self._folder / "secrets" / name).read_text().strip()

    def user_token(
        self, user: str, *, ttl: int = 3600, group: str = "support", audience: str = "perpro"
    ) -> str:
        """A token like those of `perpro dev-token`, which cannot make one that has expired."""
        now = int(time.time())
        payload = {
            "iss": ISSUER,
            "aud": audience,
            "sub": user,
            "groups": [group],
            "scope": "orders:read orders:write mail:read mail:send",
            "iat": min(now, now + ttl - 1),
            "exp": now + ttl,
            "jti": uuid.uuid4().hex,
        }
        keys = jwt.PyJWKSet.from_json((self._folder / "dev-jwks.json").read_text()).keys
        header = {"typ": "at+jwt", "kid": keys[0].key_id}
        return jwt.encode(payload, self.secret("dev-issuer.pem"), "ES256", header)

    async def decide(self, verdict: str, approval_id: str, comment: str) -> None:
        token = self.user_token("sam", group="supervisors", audience="perpro-approvals")
        await self.run(
            "approvals", verdict, approval_id, "--comment", comment, PERPRO_APPROVER_TOKEN=token
        )

    def _add_to_bundle(self) -> None:
        with (self._folder / "policies/backends/orders.toml").open("a") as orders:
            orders.write("\n" + (SUITE / "tools.toml").read_text())
        agents = self._folder / "policies/agents.toml"
        heading = "[agents.support-bot]\n"
        agents.write_text(agents.read_text().replace(heading, heading + 'offline_ttl = "7d"\n'))
