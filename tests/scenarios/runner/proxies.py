"""Loopback proxies in front of perpro, one for each protocol. Each yields its address."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator
from typing import Any

import grpc

from .faults import LostError, Network

_METHODS_BY_PATH = {
    "/v1/authorize": "Authorize",
    "/v1/extend": "ExtendAttempt",
    "/v1/complete": "CompleteAttempt",
    "/v1/tools": "ListTools",
    "/v1/approvals/": "GetApproval",
    "/oauth/token": "ExchangeToken",
    "/oauth/revoke": "RevokeToken",
}
_GRPC_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.so_reuseport", 0),
]


@contextlib.asynccontextmanager
async def grpc_proxy(upstream: str, network: Network) -> AsyncIterator[str]:
    async with grpc.aio.insecure_channel(upstream, _GRPC_OPTIONS) as channel:
        server = grpc.aio.server(handlers=[_GrpcForwarder(channel, network)], options=_GRPC_OPTIONS)
        port = server.add_insecure_port("127.0.0.1:0")
        await server.start()
        try:
            yield f"127.0.0.1:{port}"
        finally:
            await server.stop(None)


class _GrpcForwarder(grpc.GenericRpcHandler):
    def __init__(self, channel: grpc.aio.Channel, network: Network) -> None:
        self._channel = channel
        self._network = network

    def service(self, details: Any) -> Any:
        metadata = [entry for entry in details.invocation_metadata if entry[0] != "user-agent"]

        async def forward(request: bytes, context: Any) -> bytes | None:
            async def deliver() -> bytes | grpc.aio.AioRpcError:
                stub: Any = self._channel.unary_unary(details.method)
                try:
                    return bytes(await stub(request, metadata=metadata))
                except grpc.aio.AioRpcError as refusal:
                    return refusal

            method = details.method.rpartition("/")[2]
            try:
                reply = await self._network.carry(method, request, deliver)
            except LostError:
                # What a client sees when its stream is reset: a status with no problem in it.
                await context.abort(grpc.StatusCode.UNAVAILABLE, "lost")
                return None
            if isinstance(reply, bytes):
                return reply
            trailers: Any = reply.trailing_metadata() or ()
            problem = tuple(entry for entry in trailers if entry[0].endswith("-bin"))
            await context.abort(reply.code(), reply.details(), problem)
            return None

        return grpc.unary_unary_rpc_method_handler(forward)


@contextlib.asynccontextmanager
async def http_proxy(upstream: str, network: Network) -> AsyncIterator[str]:
    connections: set[asyncio.Task[None]] = set()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connections.add(asyncio.create_task(_forward_http(reader, writer, upstream, network)))

    server = await asyncio.start_server(accept, "127.0.0.1", 0)
    try:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        server.close()
        for connection in connections:
            connection.cancel()


async def _forward_http(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, upstream: str, network: Network
) -> None:
    """Forwards a connection's requests, and closes it at the first one that is lost."""
    with (
        contextlib.closing(writer),
        contextlib.suppress(LostError, ConnectionError, asyncio.IncompleteReadError),
    ):
        while True:
            writer.write(await _carry_http(await _read_http(reader), upstream, network))


async def _carry_http(request: bytes, upstream: str, network: Network) -> bytes:
    async def deliver() -> bytes:
        host, _, port = upstream.rpartition(":")
        reader, writer = await asyncio.open_connection(host, int(port))
        with contextlib.closing(writer):
            writer.write(request)
            return await _read_http(reader)

    path = request.split(b" ", 2)[1].decode()
    methods = (method for start, method in _METHODS_BY_PATH.items() if path.startswith(start))
    return await network.carry(next(methods, path), request, deliver)


async def _read_http(reader: asyncio.StreamReader) -> bytes:
    """Reads one HTTP/1.1 message as it is. Neither side sends a body in chunks."""
    head = await reader.readuntil(b"\r\n\r\n")
    length = re.search(rb"(?i)\r\ncontent-length: *(\d+)", head)
    return head + await reader.readexactly(int(length[1]) if length else 0)
