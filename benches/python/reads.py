"""One allowed read, through the guard and by a bare gRPC call, each sync and async."""

import json
import secrets
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import grpc
import perpro
from perpro._proto import authorization_pb2 as pb
from server import AGENTS, BACKENDS, READS, SECRETS, BenchmarkError, Server

BACKEND = BACKENDS[0]
TOOL = READS[0]
ARGUMENTS_JSON = json.dumps({"id": "9917", "amount": 1200})
RESULT = {"id": "9917", "status": "shipped"}
TIMEOUT_SECONDS = 10


def get_token(server: Server) -> str:
    url = f"http://{server.address}"
    with perpro.Agent(url, AGENTS[0], secret=SECRETS[AGENTS[0]]) as agent:
        delegation = agent.delegate(server.run("dev-token", "alice"), backends=[BACKEND])
        return delegation.token(BACKEND)


class GuardedReads:
    def __init__(self, guard: perpro.Guard, token: str) -> None:
        def look_up(id: str, amount: int) -> dict[str, str]:
            return {"id": id, "status": "shipped"}

        async def look_up_async(id: str, amount: int) -> dict[str, str]:
            return {"id": id, "status": "shipped"}

        self._token = token
        self._tool = guard.tool(name=TOOL)(look_up)
        self._async_tool = guard.tool(name=TOOL)(look_up_async)

    def read(self) -> None:
        self._check(self._tool(perpro.Call(self._token, ARGUMENTS_JSON)))

    async def read_async(self) -> None:
        self._check(await self._async_tool(perpro.Call(self._token, ARGUMENTS_JSON)))

    @staticmethod
    def _check(result: object) -> None:
        if result != RESULT:
            raise BenchmarkError(f"the guarded tool returned {result!r}")


class BareReads:
    """Sends what the guard sends, through the stub that protoc generates."""

    def __init__(
        self, channel: grpc.Channel, async_channel: grpc.aio.Channel, basic: str, token: str
    ) -> None:
        stub_class = _generate_stub_class()
        self._stub = stub_class(channel)
        self._async_stub = stub_class(async_channel)
        self._metadata = (("authorization", basic),)
        self._token = token

    def read(self) -> None:
        self._check(self._authorize(self._stub))

    async def read_async(self) -> None:
        self._check(await self._authorize(self._async_stub))

    def _authorize(self, stub: Any) -> Any:
        request = pb.AuthorizeRequest(
            token=self._token,
            tool=TOOL,
            arguments_json=ARGUMENTS_JSON,
            attempt_id=secrets.token_hex(16),
            return_arguments=True,
        )
        return stub.Authorize(request, metadata=self._metadata, timeout=TIMEOUT_SECONDS)

    @staticmethod
    def _check(reply: pb.AuthorizeResponse) -> None:
        if reply.decision != pb.DECISION_ALLOW:
            raise BenchmarkError(f"the bare call was not allowed: {reply}")


def _generate_stub_class() -> Any:
    """The package has messages but no stubs, so this one is generated over its messages."""
    with TemporaryDirectory() as out:
        protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", f"--grpc_python_out={out}"]
        protos = Path(__file__).resolve().parents[2] / "proto"
        subprocess.run([*protoc, "perpro/v1/authorization.proto"], cwd=protos, check=True)
        source = Path(out, "perpro/v1/authorization_pb2_grpc.py").read_text()
    names: dict[str, Any] = {}
    exec(source.replace("from perpro.v1 import", "from perpro._proto import"), names)
    return names["AuthorizationServiceStub"]
