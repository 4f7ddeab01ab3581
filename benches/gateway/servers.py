"""Starts the filesystem server, alone and behind each proxy."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import time
import tomllib
from asyncio.subprocess import Process
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from clients import BenchmarkError, Client, HttpClient, HttpError, StdioClient
from login import log_in

HOST = "127.0.0.1"
DIRECT = "direct, over stdio"
PERPRO = "perpro"
NPM_PROXY = "mcp-proxy (npm)"
TUNED_NPM_PROXY = "mcp-proxy (npm), tuned"
PYPI_PROXY = "mcp-proxy (PyPI)"
FASTMCP = "FastMCP"

START_SECONDS = 60
STOP_SECONDS = 3
FILE_TEXT = "A line of a small file, read by the benchmark.\n" * 20


@dataclass
class Row:
    """One way to reach the filesystem server, and the number of reads that it has served."""

    name: str
    client: Client
    file: Path
    proxy: Process | None = None
    reads: int = 0

    async def read(self) -> None:
        result = await self.client.read_text_file(str(self.file))
        texts = [block.get("text") for block in result["content"]]
        if result.get("isError") or texts != [FILE_TEXT]:
            raise BenchmarkError(f"{self.name} did not return the file: {result}")
        self.reads += 1

    def cpu_ns(self) -> int:
        """The proxy's user and system time, of all its threads and none of its children."""
        if self.proxy is None:
            return 0
        # What clock_getcpuclockid(3) returns. /proc counts only in ticks of 10 ms.
        return time.clock_gettime_ns((~self.proxy.pid << 3) | 2)


class Servers:
    """Starts servers in a folder. They run until `cleanup` is closed."""

    def __init__(self, perpro: Path, peers: Path, folder: Path, cleanup: AsyncExitStack) -> None:
        self._perpro = perpro
        self._peers = peers
        self._folder = folder
        self._cleanup = cleanup
        self._perpro_port = _free_port()

        self._file = folder / "files/notes.txt"
        self._file.parent.mkdir()
        self._file.write_text(FILE_TEXT)
        server = peers / "filesystem/node_modules/.bin/mcp-server-filesystem"
        self._upstream = [str(server), str(self._file.parent)]

        # Nothing else is inherited, so that no setting or HTTP proxy of the caller's applies.
        self._environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "PERPRO_URL": f"http://{HOST}:{self._perpro_port}",
            "PERPRO_LISTEN": f"{HOST}:{self._perpro_port}",
            "FASTMCP_CHECK_FOR_UPDATES": "off",
        }

    async def start(self) -> list[Row]:
        rows = [
            await self._direct(),
            await self._gateway(),
            await self._npm_proxy(NPM_PROXY),
            await self._npm_proxy(TUNED_NPM_PROXY, "--server", "stream", "--no-eventStore"),
            await self._pypi_proxy(),
            await self._fastmcp(),
        ]
        for row in rows:
            await row.client.initialize()
        return rows

    async def check_gateway(self, row: Row) -> None:
        """Fails unless perpro's checks are on."""
        backend = tomllib.loads((self._folder / "policies/backends/fs.toml").read_text())
        if "upstream_sha256" not in backend["tools"]["read_text_file"]:
            raise BenchmarkError("perpro did not pin the tool")

        secret = self._file.with_name(".env")
        secret.write_text(FILE_TEXT)
        for path, problem in [(str(secret), "user-not-permitted"), (7, "invalid-arguments")]:
            result = await row.client.read_text_file(path)
            if not result.get("isError") or problem not in result["content"][0]["text"]:
                raise BenchmarkError(f"perpro did not answer {path} with {problem}: {result}")

        try:
            await self._client(self._perpro_port, "/mcp/fs", "wrong").initialize()
        except HttpError as error:
            if error.status != 401:
                raise
        else:
            raise BenchmarkError("perpro took a wrong token")

    def check_log(self, row: Row) -> None:
        """Fails unless perpro's log has an entry for every read."""
        filters = ["--event", "decision", "--tool", "fs/read_text_file", "--result", "allow"]
        logged = len(self._run_perpro("log", "--json", *filters).splitlines())
        if logged != row.reads:
            raise BenchmarkError(f"perpro logged {logged} of {row.reads} reads")

    async def _direct(self) -> Row:
        process = await self._spawn(DIRECT, self._upstream, stdout=subprocess.PIPE)
        assert process.stdout is not None
        assert process.stdin is not None
        return Row(DIRECT, StdioClient(process.stdout, process.stdin), self._file)

    async def _gateway(self) -> Row:
        self._run_perpro("init")
        self._run_perpro("add", "fs", "--profile", "filesystem", "--", *self._upstream)
        process = await self._serve(PERPRO, self._perpro_port, [str(self._perpro), "serve"])
        link = json.loads(self._run_perpro("login", "alice", "--no-browser", "--json"))["url"]
        url = self._environment["PERPRO_URL"]
        token = log_in(url, f"{url}/mcp/fs", link)
        return Row(PERPRO, self._client(self._perpro_port, "/mcp/fs", token), self._file, process)

    async def _npm_proxy(self, name: str, *tuning: str) -> Row:
        port = _free_port()
        program = self._peers / "npm-mcp-proxy/node_modules/.bin/mcp-proxy"
        options = ["--host", HOST, "--port", str(port), *tuning]
        return await self._peer(name, port, [str(program), *options, "--"])

    async def _pypi_proxy(self) -> Row:
        port = _free_port()
        program = self._peers / "pypi-mcp-proxy/bin/mcp-proxy"
        options = ["--host", HOST, "--port", str(port), "--log-level", "WARNING"]
        return await self._peer(PYPI_PROXY, port, [str(program), *options, "--"])

    async def _fastmcp(self) -> Row:
        port = _free_port()
        python = self._peers / "fastmcp/bin/python"
        script = Path(__file__).with_name("fastmcp_proxy.py")
        return await self._peer(FASTMCP, port, [str(python), str(script), str(port)])

    async def _peer(self, name: str, port: int, command: list[str]) -> Row:
        process = await self._serve(name, port, [*command, *self._upstream])
        return Row(name, self._client(port, "/mcp"), self._file, process)

    def _client(self, port: int, path: str, token: str | None = None) -> HttpClient:
        client = HttpClient(f"http://{HOST}:{port}{path}", token)
        self._cleanup.callback(client.close)
        return client

    def _run_perpro(self, *arguments: str) -> str:
        done = subprocess.run(
            [self._perpro, *arguments],
            cwd=self._folder,
            env=self._environment,
            capture_output=True,
            text=True,
            timeout=START_SECONDS,
            check=False,
        )
        if done.returncode != 0:
            raise BenchmarkError(f"perpro {arguments[0]} failed: {done.stderr}")
        return done.stdout

    async def _serve(self, name: str, port: int, command: list[str]) -> Process:
        process = await self._spawn(name, command, stdout=subprocess.DEVNULL)
        deadline = time.monotonic() + START_SECONDS
        while process.returncode is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex((HOST, port)) == 0:
                    return process
            await asyncio.sleep(0.05)
        raise BenchmarkError(f"{name} did not start: {self._stderr(name).read_text()}")

    async def _spawn(self, name: str, command: list[str], stdout: int) -> Process:
        with self._stderr(name).open("w") as stderr:
            process = await asyncio.create_subprocess_exec(
                *command,
                cwd=self._folder,
                env=self._environment,
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        self._cleanup.push_async_callback(_stop, process)
        return process

    def _stderr(self, name: str) -> Path:
        return self._folder / f"{name}.stderr"


async def _stop(process: Process) -> None:
    for request in (signal.SIGTERM, signal.SIGKILL):
        if process.returncode is None:
            with suppress(ProcessLookupError, TimeoutError):
                os.killpg(process.pid, request)
                await asyncio.wait_for(process.wait(), STOP_SECONDS)


def _free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])
